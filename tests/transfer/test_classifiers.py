import pytest
import torch
from torch.nn import functional

from training.evaluation.classifiers import FeatureSpace, neighbour_votes, softmax_path
from training.evaluation.metrics import confusion_matrix, scores


@pytest.mark.parametrize(("rows", "channels"), [(600, 24), (20, 50)])
def test_the_fit_reaches_the_optimum_on_correlated_unbalanced_features(rows, channels):
    generator = torch.Generator().manual_seed(0)
    hidden = torch.randn(rows, channels, generator=generator)
    labels = (hidden[:, :4] + torch.tensor([2.0, 0.5, 0, -0.5])).argmax(1)
    mixing = torch.logspace(0, -1.5, channels)[:, None] * torch.randn(channels, channels, generator=generator)
    features = hidden @ mixing * torch.logspace(-1, 1, channels) + 3
    space = FeatureSpace(features)
    *_, (weight, bias) = softmax_path(space, features, labels, 4, (1, 0.1, 0.01), passes=40)

    def objective(weight, bias):
        return functional.cross_entropy(standardised @ weight + bias, labels) + 0.005 * weight.square().sum()

    standardised = ((features - features.mean(0)) / features.std(0, correction=0)).double()
    exact = [torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in ((channels, 4), (4,))]
    optimiser = torch.optim.LBFGS(exact, max_iter=500, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        (loss := objective(*exact)).backward()
        return loss.detach()

    optimiser.step(closure)
    found = objective((weight * space.spread[:, None]).double(), (bias + space.mean @ weight).double())
    assert found.item() == pytest.approx(objective(*exact).item(), rel=1e-3)


def test_constant_channels_and_absent_classes_are_harmless():
    features = torch.tensor([[0.0, 5, 0], [1, 5, 0]]).repeat(4, 1)
    labels = torch.tensor([0, 2]).repeat(4)
    with torch.no_grad():
        ((weight, bias),) = softmax_path(FeatureSpace(features), features, labels, 3, (0.01,), passes=12)
    assert torch.equal((features @ weight + bias).argmax(1), labels)


def test_closer_neighbours_weigh_more():
    angles = torch.tensor([0.0, 0.1, 0.12, 1.0, 1.1, 1.2])
    bank = torch.stack([angles.cos(), angles.sin()], 1)
    votes = neighbour_votes(bank, torch.tensor([0, 1, 1, 2, 2, 2]), bank[:1], 3, (1, 3, 50))
    assert {k: found.item() for k, found in votes.items()} == {1: 0, 3: 1, 50: 1}


def test_scores_skip_unlabelled_points_and_count_unseen_ones_as_errors():
    labels, predictions = torch.tensor([[0, 0, 0, 1, 1, -1], [0, 0, 1, 1, -1, 2]])
    found = scores(confusion_matrix(labels, predictions, 3), ("a", "b", "absent"))
    assert found.pop("iou") == pytest.approx({"a": 200 / 3, "b": 100 / 3})
    assert found == pytest.approx({"accuracy": 60, "class_accuracy": 175 / 3, "miou": 50})
