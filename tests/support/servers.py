"""Loopback stand-ins for the authors' file server and for the Hugging Face Hub."""

import base64
import hashlib
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        self.route = unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.app.requests.append((self.command, self.route, self.headers))
        with suppress(ConnectionError):
            self.server.app.answer(self)

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def reply(self, status, body=b"", headers=(), *, send_only=None, with_length=True):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        if with_length:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:send_only])

    def log_message(self, *args):
        pass


@contextmanager
def serve(app):
    """Runs `app` on a free loopback port, which it learns as `app.url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.app, app.url, app.requests = app, f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield app
        finally:
            server.shutdown()


class FileServer:
    """Serves `files` by path. Each request takes the next of `faults`: a status, or a word below."""

    def __init__(self):
        self.files, self.faults, self.takes_ranges = {}, [], True
        self.release = threading.Event()

    def answer(self, request):
        fault = self.faults.pop(0) if self.faults else None
        data = self.files.get(request.route.lstrip("/"))
        if data is None or isinstance(fault, int):
            return request.reply(fault or 404)
        if fault == "wait":
            self.release.wait(60)
        status, headers = 200, {"ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        if self.takes_ranges and (wanted := request.headers.get("Range")):
            start = int(re.fullmatch(r"bytes=(\d+)-", wanted)[1])
            if start >= len(data):
                return request.reply(416)
            status, headers["Content-Range"] = 206, f"bytes {start}-{len(data) - 1}/{len(data)}"
            data = data[start:]
        send_only = len(data) // 2 if fault in ("cut", "cut without length", "stall") else None
        request.reply(status, data, headers, send_only=send_only, with_length=fault != "cut without length")
        if fault == "stall":
            self.release.wait(60)


class Hub:
    """The part of the Hub's HTTP interface that downloading and committing use."""

    TOKEN = "hf_loopback"

    def __init__(self):
        self.refs, self.commits, self.private, self.blobs = defaultdict(dict), {}, set(), {}
        self.before_download = lambda name, data: data

    def commit(self, repo, files, branch="main"):
        parent = self.refs[repo].get(branch)
        sha = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[sha] = self.commits.get(parent, {}) | files
        self.refs[repo][branch] = sha
        return sha

    def files(self, repo, branch="main"):
        return self.commits[self.refs[repo][branch]]

    def answer(self, request):
        request.signed_in = request.headers.get("Authorization") == f"Bearer {self.TOKEN}"
        for pattern, action in (
            (r"/(.+?/.+?)/resolve/(.+?)/(.+)", self._resolve),
            (r"/api/validate-yaml", lambda request: request.reply(200, {})),
            (r"/upload/(\w+)", self._store),
            (r"/api/repos/create", self._create),
            (r"/api/models/(.+?/.+?)/preupload/.+", self._preupload),
            (r"/api/models/(.+?/.+?)/branch/(.+)", self._branch),
            (r"/api/models/(.+?/.+?)/commit/(.+)", self._commit),
            (r"/api/models/([^/]+/[^/]+)(?:/revision/.+)?", self._describe),
            (r"/(.+?/.+?)\.git/info/lfs/objects/batch", self._batch),
        ):
            if match := re.fullmatch(pattern, request.route):
                if request.route.startswith("/api/") and not request.signed_in:
                    return request.reply(401, {"error": "Invalid credentials"})
                return action(request, *match.groups())
        request.reply(404)

    def _resolve(self, request, repo, revision, name):
        if repo not in self.refs or (repo in self.private and not request.signed_in):
            return request.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        sha = self.refs[repo].get(revision, revision)
        if sha not in self.commits:
            return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if name not in self.commits[sha]:
            return request.reply(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha})
        data = self.commits[sha][name]
        headers = {"X-Repo-Commit": sha, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        request.reply(200, self.before_download(name, data) if request.command == "GET" else data, headers)

    def _create(self, request):
        wanted = json.loads(request.body)
        repo = f"{wanted.get('organization') or 'me'}/{wanted['name']}"
        status = 409 if repo in self.refs else 200
        if status == 200:
            self.commit(repo, {})
            if wanted.get("private") or wanted.get("visibility") == "private":
                self.private.add(repo)
        request.reply(status, {"url": f"{self.url}/{repo}"})

    def _describe(self, request, repo):
        request.reply(200, {"id": repo, "private": repo in self.private, "sha": self.refs[repo]["main"]})

    def _branch(self, request, repo, branch):
        self.refs[repo].setdefault(branch, self.refs[repo]["main"])
        request.reply(200, {})

    def _preupload(self, request, repo):
        paths = [file["path"] for file in json.loads(request.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        files = [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]
        request.reply(200, {"files": files})

    def _batch(self, request, repo):
        objects = [
            blob | {"actions": {"upload": {"href": f"{self.url}/upload/{blob['oid']}"}}}
            for blob in json.loads(request.body)["objects"]
        ]
        request.reply(200, {"transfer": "basic", "objects": objects})

    def _store(self, request, oid):
        self.blobs[oid] = request.body
        request.reply(200)

    def _commit(self, request, repo, branch):
        files = {}
        for line in map(json.loads, request.body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "lfsFile":
                files[line["value"]["path"]] = self.blobs[line["value"]["oid"]]
        sha = self.commit(repo, files, branch)
        request.reply(200, {"commitUrl": f"{self.url}/{repo}/commit/{sha}", "commitOid": sha})
