from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.runs import finish, smoke, start, tensors

from training.pretrain import main
from training.progress import read_metrics


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Two ranks with workers and accumulation take 3 of 4 one-epoch steps on a folder with a bad file."""
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "scans").mkdir()
    for index in range(7):
        np.save(folder / "scans" / f"{index}.npy", np.random.default_rng(0).random((400, 3)))
    (folder / "scans" / "broken.ply").write_text("ply\nformat ascii 1.0\nelement vertex 9")
    arguments = smoke(folder / "run", "--data", folder / "scans", "--batch-size", 8, "--micro-batch", 2)
    program = ("tests/support/report_ranks.py", str(folder))
    messages = finish(start([*arguments, "--stop-at", "3", "--workers", "1"], ranks=2, program=program))
    reports = [torch.load(folder / f"rank{rank}.pt") for rank in (0, 1)]
    return SimpleNamespace(output=folder / "run", arguments=arguments, messages=messages, reports=reports)


def test_ranks_hold_equal_weights_and_queues(run):
    first, second = (tensors(report["state"]) for report in run.reports)
    shared = [key for key in first if "running_" not in key]
    assert all(torch.equal(first[key], second[key]) for key in shared)
    assert first["/objective.point.queue.position"] == first["/objective.voxel.queue.position"] == 3 * 8


def test_several_ranks_raise_no_warning(run):
    assert "Warning: " not in run.messages


def test_views_differ_by_rank_and_epoch(run):
    views = [view.numpy().tobytes() for report in run.reports for batch in report["views"] for view in batch]
    assert len(set(views)) == len(views) == 3 * 8


def test_keys_are_shuffled_across_ranks_and_return_home(run):
    for rank, report in enumerate(run.reports):
        own, share_of_second_rank = report["shuffled"]
        assert torch.equal(own, torch.arange(8.0) + 8 * rank)
        assert ((share_of_second_rank > 0) & (share_of_second_rank < 1)).all()


def test_a_bad_file_is_named_and_both_ranks_go_on(run):
    assert "broken.ply" in run.messages
    assert "Step 3 of 4" in run.messages


def test_a_refused_folder_is_explained_rather_than_a_lost_connection(run):
    process = start([*run.arguments, "--seed", "1"], ranks=2)
    messages = process.communicate(timeout=300)[1]
    assert process.returncode != 0
    assert "holds a different run" in messages
    assert "RuntimeError" not in messages


def test_one_process_resumes_what_two_began(run):
    main(run.arguments)
    assert [(row["step"], row["skipped"]) for row in read_metrics(run.output)] == [
        (s, 0) for s in (1, 2, 3, 4)
    ]
