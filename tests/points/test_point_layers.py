"""The fused routes, against the plain one in float64."""

import copy
import importlib

import pytest
import torch
from support.point_oracles import cloud
from torch import nn

from depthcontrast_hub.errors import DepthContrastError
from depthcontrast_hub.layers.feature_propagation import FeaturePropagation
from depthcontrast_hub.layers.set_abstraction import Scale, SetAbstraction
from depthcontrast_hub.layers.shared_mlp import plain_layers
from depthcontrast_hub.ops import dispatch
from depthcontrast_hub.structures import Stage


def norms(layer):
    return [module for module in layer.modules() if isinstance(module, nn.BatchNorm1d)]


def as_if_trained(layer):
    for norm in norms(layer):
        nn.init.normal_(norm.weight)  # Half are negative.
        nn.init.normal_(norm.bias, std=0.3)
        nn.init.normal_(norm.running_mean, std=0.3)
        nn.init.uniform_(norm.running_var, 0.5, 2)
    return layer


class Abstraction(nn.Module):
    """Balls from one point to full, a repeated centre, and widths that fit no tile."""

    def __init__(self, channels=5, kind="scattered", k=12, widths=(16, 70, 24), points=60, centres=18):
        super().__init__()
        self.layer = as_if_trained(SetAbstraction(channels, [Scale(0.8, k, widths)], divide_by_radius=True))
        self.features = nn.Parameter(torch.randn(2, points, channels))
        self.xyz = cloud(kind, 2, points).clone()
        self.xyz[:, 1] += 5
        self.centres = self.xyz[:, [*range(centres - 2), 0, 0]]

    def forward(self):
        device = self.features.device
        return self.layer(self.xyz.to(device), self.features, self.centres.to(device), 64)


class Propagation(nn.Module):
    def __init__(self, skip=3):
        super().__init__()
        self.layer = as_if_trained(FeaturePropagation(7, skip, (20, 9)))
        self.coarse, self.skip = nn.Parameter(torch.randn(2, 6, 7)), nn.Parameter(torch.randn(2, 270, skip))

    def forward(self):
        xyz = cloud("scattered", 2, 270).to(self.skip.device)
        return self.layer(Stage(xyz[:, :6], self.coarse), Stage(xyz, self.skip))


CASES = {
    "abstraction": Abstraction,
    "xyz_only": lambda: Abstraction(0, k=32, widths=(40, 16, 16), points=30, centres=4),
    "propagation": Propagation,
    "intensity_skip": lambda: Propagation(1),
}


def with_oracle(case, device="cpu"):
    return case.to(device), copy.deepcopy(case).to("cpu", torch.float64)


def assert_matches(found, expected, tolerance=2e-5):
    """To `tolerance` of the largest value."""
    torch.testing.assert_close(
        found.cpu().double(), expected.double(), rtol=0, atol=tolerance * expected.abs().max().item()
    )


def assert_same_step(case, oracle):
    found, expected = case(), oracle()
    assert_matches(found, expected)
    upstream = torch.randn_like(expected)
    found.backward(upstream.to(found))
    expected.backward(upstream)
    for ours, theirs in zip(case.parameters(), oracle.parameters(), strict=True):
        if theirs.requires_grad and theirs.numel():
            assert_matches(ours.grad, theirs.grad)
    for ours, theirs in zip(case.buffers(), oracle.buffers(), strict=True):
        assert_matches(ours, theirs)


@pytest.mark.parametrize("name", CASES)
def test_training(device, name):
    assert_same_step(*with_oracle(CASES[name](), device))


@pytest.mark.parametrize("name", CASES)
def test_inference(device, name):
    case, oracle = with_oracle(CASES[name]().eval(), device)
    with torch.no_grad():
        assert_matches(case(), oracle())


@pytest.mark.parametrize("name", ["abstraction", "propagation"])
@pytest.mark.parametrize("change", ["eval", "one_frozen_norm", "cumulative", "frozen_weights"])
def test_batch_norm_settings(name, change):
    case = CASES[name]()
    if change == "eval":
        case.eval()
    elif change == "one_frozen_norm":
        norms(case)[1].eval().requires_grad_(False)
    elif change == "frozen_weights":
        case.layer.requires_grad_(False)
    else:
        for norm in norms(case):
            norm.momentum = None
    case, oracle = with_oracle(case)
    with torch.no_grad():
        case(), oracle()
    assert_same_step(case, oracle)


@pytest.mark.parametrize("training", [False, True])
def test_far_points_keep_their_geometry_in_16_bits(device, training):
    # The interpreter has no bfloat16 arithmetic, and the numba kernels no float16.
    dtype = torch.float16 if dispatch.uses_triton(torch.empty(0, device=device)) else torch.bfloat16
    case, oracle = with_oracle(Abstraction(kind="far").train(training), device)
    with torch.no_grad(), torch.autocast(device, dtype):
        found = case()
    assert found.dtype == dtype
    assert torch.cosine_similarity(found.cpu().double().flatten(), oracle().flatten(), 0) > 0.9999


@pytest.mark.parametrize("name", ["abstraction", "propagation"])
def test_bfloat16_gradients_follow_float64(name):
    case, oracle = with_oracle(CASES[name]())
    with torch.autocast("cpu", torch.bfloat16):
        case().float().square().sum().backward()
    oracle().square().sum().backward()
    for ours, theirs in zip(case.parameters(), oracle.parameters(), strict=True):
        # Rounding hands a few maxima to other neighbours, so only the direction is comparable.
        assert torch.cosine_similarity(ours.grad.double().flatten(), theirs.grad.flatten(), 0) > 0.98


def test_cpu_inference_in_several_chunks(two_threads):
    case, oracle = with_oracle(Abstraction(k=64, points=600, centres=150).eval())
    with torch.no_grad():
        assert_matches(case(), oracle())


def test_gpu_inference_in_several_chunks(device, monkeypatch):
    if not dispatch.uses_triton(torch.empty(0, device=device)):
        pytest.skip("only the Triton kernels chunk this way")
    kernels = importlib.import_module("depthcontrast_hub.ops.mlp_inference.gpu")
    monkeypatch.setattr(kernels, "_MAX_HIDDEN_ELEMENTS", 1)
    case, oracle = with_oracle(Abstraction(widths=(16, 16, 16)).eval(), device)
    with torch.no_grad():
        assert_matches(case(), oracle())


def test_without_onednn(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    case, oracle = with_oracle(Abstraction())
    assert_same_step(case, oracle)
    with torch.no_grad():
        assert_matches(case.eval()(), oracle.eval()())


def test_inference_follows_every_edit_of_the_weights():
    case = Abstraction().eval().requires_grad_(False)
    unit = case.layer.mlps[0][1]
    for tensor in (unit.linear.weight, unit.norm.weight, unit.norm.running_mean, unit.norm.running_var):
        before = case()
        tensor.data.mul_(1.5)
        assert not torch.allclose(case(), before)
        assert_matches(case(), copy.deepcopy(case).double()())


def test_hooks_and_replaced_modules_are_honoured():
    case = Abstraction().eval().requires_grad_(False)
    before, calls = case(), []
    handle = case.layer.mlps[0][1].norm.register_forward_hook(lambda *_: calls.append(1))
    assert_matches(case(), before)
    assert calls == [1]
    handle.remove()
    assert_matches(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(case))(), before)
    case.layer.mlps[0][2].norm = nn.Identity()
    assert not torch.allclose(case(), before)


def test_gradients_reach_the_positions():
    case = Abstraction()
    case.xyz.requires_grad_()
    case().sum().backward()
    assert case.xyz.grad.abs().sum() > 0


def test_second_derivatives_need_the_plain_layers():
    case = Abstraction()

    def penalise():
        (slope,) = torch.autograd.grad(case().square().sum(), case.features, create_graph=True)
        slope.square().sum().backward()

    with pytest.raises(DepthContrastError, match="plain_layers"):
        penalise()
    with plain_layers():
        penalise()
    assert case.features.grad.abs().sum() > 0


def test_training_keeps_under_a_third_of_the_plain_activations():
    def saved_bytes():
        storages = {}

        def pack(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            case()
        return sum(storage.nbytes() for storage in storages.values())

    case = Abstraction(64, k=32, widths=(64, 64, 128), points=600, centres=100)
    with torch.autocast("cpu", torch.bfloat16):
        fused = saved_bytes()
    with plain_layers():
        assert fused < saved_bytes() / 3
