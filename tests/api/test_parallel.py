"""Several scans are prepared at once, and each gets what it gets alone."""

import threading
import warnings
import weakref

import numpy as np
import pytest
import torch
from support.encoders import assert_same, calibrated, room

from depthcontrast_hub import DepthContrastError
from depthcontrast_hub.cli import main
from depthcontrast_hub.feature_file import load_features
from depthcontrast_hub.parallel import ALONE, map_in_parallel

pytestmark = pytest.mark.usefixtures("two_threads")

ROOMS = [room(900 + 100 * number, (2 + number, 3, 2)) for number in range(5)]


def test_small_items_share_the_threads_and_a_large_one_has_the_callers():
    both = threading.Barrier(2, timeout=20)

    def work(item):
        if item in "ab":
            both.wait()
        return item, threading.get_ident()

    done = list(map_in_parallel(work, "abcXd", lambda item: ALONE if item.isupper() else 1))
    assert [item for item, _ in done] == list("abcXd")
    assert {thread for _, thread in done[2:]} == {threading.get_ident()}


def test_a_large_item_is_let_go_before_the_next_is_made():
    made = []

    def make(_):
        assert all(earlier() is None for earlier in made)
        made.append(weakref.ref(item := np.zeros(3)))
        return item

    assert list(map_in_parallel(len, map(make, range(3)), lambda _: ALONE)) == [3, 3, 3]


@pytest.mark.parametrize("on_disk", [False, True])
def test_an_iterator_may_refill_one_array_or_file(tmp_path, on_disk):
    encoder, buffer, path = calibrated("sparse_unet_small"), np.empty((900, 3)), tmp_path / "scan.npy"

    def refilled():
        for xyz in ROOMS:
            buffer[:] = xyz[:900]
            np.save(path, buffer)
            yield path if on_disk else buffer

    assert_same(encoder.embed(refilled()), torch.cat([encoder.embed([xyz[:900]]) for xyz in ROOMS]))


def test_the_first_bad_scan_is_the_one_named():
    with pytest.raises(DepthContrastError, match="scan 2 "):
        calibrated("sparse_unet_small").embed([*ROOMS[:2], np.empty((0, 3)), np.empty((0, 3))])


def test_a_folder_with_a_bad_file(tmp_path, capsys):
    encoder = calibrated("sparse_unet_small")
    model, scans, out = encoder.save_pretrained(tmp_path / "model"), tmp_path / "scans", tmp_path / "out"
    scans.mkdir()
    paths = [scans / f"{number}.xyz" for number in range(5)]
    for path, xyz in zip(paths, ROOMS, strict=True):
        np.savetxt(path, xyz)
    (scans / "1.ply").write_text("ply\nformat ascii 1.0\nelement vertex 9")
    expected, filters = torch.cat([encoder.embed([path]) for path in paths]), list(warnings.filters)
    assert_same(encoder.embed(paths), expected)
    assert warnings.filters == filters
    with pytest.raises(SystemExit, match="1 of 6 scans failed"):
        main(["extract", str(scans), "--model", str(model), "--output", str(out)])
    assert "1.ply" in capsys.readouterr().err
    written = [load_features(out / f"{path.name}.npz")["embedding"] for path in paths]
    assert_same(torch.from_numpy(np.stack(written)), expected)
