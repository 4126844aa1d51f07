"""The reader of torch's pre-1.6 format, on files that torch writes and on malformed ones."""

import collections
import io
import pickle
import random
import struct

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checkpoints import pickled

from depthcontrast_hub.errors import ModelError
from depthcontrast_hub.hub.checkpoint_file import load_checkpoint

DTYPES = [
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.complex64, torch.float8_e5m2),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.uint16, torch.bool),
]
HEADER = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("legacy") / "checkpoint.pth.tar"

    def load(content):
        path.write_bytes(content)
        return load_checkpoint(path, "the file")

    return load


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 4), max_size=4))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    tensor = (torch.rand(shape, generator=generator) * 100).to(draw(st.sampled_from(DTYPES)))
    tensor = tensor.permute(draw(st.permutations(range(len(shape)))))
    if shape and draw(st.booleans()):
        tensor = tensor[draw(st.integers(0, 2)) :: draw(st.integers(1, 2))]
    if draw(st.booleans()):
        tensor = tensor.expand(2, *tensor.shape)
    return torch.nn.Parameter(tensor, requires_grad=False) if draw(st.booleans()) else tensor


KEYS = st.text(max_size=5) | st.integers() | st.tuples(st.integers(), st.text(max_size=2))
PLAIN_VALUES = st.one_of(
    KEYS,
    st.none(),
    st.booleans(),
    st.floats(allow_nan=False),
    st.complex_numbers(allow_nan=False),
    st.binary(),
    st.binary().map(bytearray),
    st.sets(KEYS, max_size=3),
    st.lists(st.integers(0, 9)).map(collections.Counter),
    st.floats(allow_nan=False, width=32).map(np.float32),
    st.integers(-99, 99).map(np.int64),
    st.sampled_from([*DTYPES, torch.Size([2, 3]), torch.device("cpu"), torch.device("cuda", 1)]),
)
OBJECTS = st.recursive(
    tensors() | PLAIN_VALUES,
    lambda children: st.one_of(
        st.lists(children, max_size=4),
        st.lists(children, max_size=5).map(tuple),
        st.dictionaries(KEYS, children, max_size=4),
        st.dictionaries(KEYS, children, max_size=4).map(collections.OrderedDict),
    ),
    max_leaves=10,
)


def to_comparable(value):
    match value:
        case torch.Tensor():
            return value.dtype, value.shape, value.stride(), value.storage_offset(), value.tolist()
        case dict():
            return [(key, to_comparable(item)) for key, item in value.items()]
        case list() | tuple():
            return type(value)(map(to_comparable, value))
    return value


@settings(max_examples=300)
@given(OBJECTS, st.integers(2, 5))
def test_load_checkpoint_returns_what_torch_saved(load, expected, protocol):
    buffer = io.BytesIO()
    torch.save(expected, buffer, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    assert to_comparable(load(buffer.getvalue())) == to_comparable(expected)


def build_training_state():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.SGD(network.parameters(), np.float64(0.1), momentum=0.9)
    network(torch.rand(4, 2)).sum().backward()
    optimizer.step()
    return {"model": network.state_dict(), "optimizer": optimizer.state_dict(), "seen": {1, 2}}


def test_a_training_state_loads(load):
    state = build_training_state()
    assert to_comparable(load(pickled(state))) == to_comparable(state)


def test_views_of_one_storage_still_share_it(load):
    base = torch.arange(6.0)
    whole, part = load(pickled([base, base[2:]]))
    whole[2] = -1
    assert part.tolist() == [-1, 3, 4, 5]


def test_every_truncation_is_refused(load):
    content = pickled(build_training_state())
    for length in range(len(content)):
        with pytest.raises(ModelError, match=r"cut short|unsafe"):
            load(content[:length])


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pickletools")
def test_fuzzed_files_load_or_raise_model_error(load):
    content, rng, outcomes = pickled(build_training_state()), random.Random(0), collections.Counter()
    for _ in range(3000):
        mutant = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            target, source = rng.randrange(len(mutant)), rng.randrange(len(content))
            inserted = rng.choice(
                [rng.randbytes(1), b"\xff\xff\xff\x7f", content[source:][: rng.randint(0, 30)]]
            )
            mutant[target : target + rng.choice([len(inserted), 0, 1])] = inserted
        try:
            load(mutant)
            outcomes["loaded"] += 1
        except ModelError:
            outcomes["refused"] += 1
    assert outcomes["refused"] > outcomes["loaded"] > 0


def build_file(*opcodes, keys=(), storages=b""):
    return HEADER + b"\x80\x02" + b"".join(opcodes) + b"." + pickle.dumps(list(keys), 2) + storages


def encode_value(value):
    return pickle.dumps(value, 2)[2:-1]


def encode_storage(count):
    fields = b"".join(map(encode_value, ("0", "cuda:0", count, None)))
    return b"(" + encode_value("storage") + b"ctorch\nFloatStorage\n" + fields + b"tQ"


def encode_tensor(storage_count, offset, length):
    view = b"".join(map(encode_value, (offset, (length,), (1,), False, None)))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + encode_storage(storage_count) + view + b"tR"


TWO_FLOATS = {"keys": ["0"], "storages": struct.pack("<q2f", 2, 1.5, 2.5)}


def test_a_hand_built_cuda_tensor_loads_on_the_cpu(load):
    assert load(build_file(encode_tensor(2, 1, 1), **TWO_FLOATS)).tolist() == [2.5]


MALFORMED_FILES = {
    "huge storage": (
        build_file(encode_storage(2**40), **TWO_FLOATS),
        "storages claim 4,398,046,511,112 bytes",
    ),
    "negative count": (build_file(encode_storage(-1), **TWO_FLOATS), "not a storage"),
    "stored count": (
        build_file(encode_storage(2), keys=["0"], storages=struct.pack("<q2f", 2**40, 0, 0)),
        "claims 1,099,511,627,776 elements",
    ),
    "unwritten storage": (build_file(encode_storage(2), storages=bytes(16)), "stored keys differs"),
    "two sizes": (build_file(encode_storage(2), encode_storage(1), b"\x86", **TWO_FLOATS), "two different"),
    "view past the end": (build_file(encode_tensor(2, 1, 2), **TWO_FLOATS), "malformed"),
    "negative offset": (build_file(encode_tensor(2, -1, 2), **TWO_FLOATS), "malformed"),
    "huge string": (build_file(b"\x8e", struct.pack("<Q", 2**50)), "remain"),
    "deeply nested key": (build_file(b"})", b"\x85" * 200_000, b"Ns"), "nests more than"),
    "exponential key": (build_file(b"})", b"q\x00h\x00\x86" * 60, b"Ns"), "nests more than"),
    "attribute of a constructor": (build_file(b"ccollections\nOrderedDict\n}b"), "BUILD target"),
    "called dtype": (build_file(b"ctorch\nFloatStorage\n)R"), "invalid pickle call"),
    "extension code": (build_file(b"\x82\x01"), "opcode EXT1"),
    "object dtype": (build_file(encode_value(np.dtype(object))), "dtype other than"),
}


@pytest.mark.parametrize(("content", "message"), MALFORMED_FILES.values(), ids=MALFORMED_FILES)
def test_a_malformed_file_is_refused_with_its_cause(load, content, message):
    with pytest.raises(ModelError, match=f"corrupt.*{message}"):
        load(content)


@pytest.mark.parametrize(
    ("module", "name"),
    [("os", "mkdir"), ("builtins", "getattr"), ("torch", "load"), ("torch.storage", "_load_from_bytes")],
)
@pytest.mark.parametrize("opcode", ["GLOBAL", "STACK_GLOBAL", "INST"])
def test_any_other_global_is_refused_by_name(load, tmp_path, module, name, opcode):
    argument, lines = encode_value(str(tmp_path / "created")), f"{module}\n{name}\n".encode()
    call = {
        "GLOBAL": b"c" + lines + argument + b"\x85R",
        "STACK_GLOBAL": encode_value(module) + encode_value(name) + b"\x93" + argument + b"\x85R",
        "INST": b"(" + argument + b"i" + lines,
    }[opcode]
    with pytest.raises(ModelError, match=f"unsafe.*{module}.{name}"):
        load(build_file(call))
    assert not (tmp_path / "created").exists()
