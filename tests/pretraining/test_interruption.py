import os
import signal

import pytest
from support.processes import kill_process_group, list_process_group, wait_until
from support.runs import finish, outcome, smoke, start, wait_for_step

from training.pretrain import main
from training.progress import read_metrics
from training.run_folder import load_checkpoint

STEPS = 8


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    main(smoke(output, steps=STEPS))
    return outcome(output)


def test_stopping_and_resuming_equals_an_unbroken_run(tmp_path, unbroken):
    main(smoke(tmp_path, "--stop-at", 2, steps=STEPS))
    assert len(read_metrics(tmp_path)) == 2
    main(smoke(tmp_path, "--minutes", 1e-6, steps=STEPS))
    assert len(read_metrics(tmp_path)) == 3
    main(smoke(tmp_path, steps=STEPS))
    assert outcome(tmp_path) == unbroken


@pytest.mark.parametrize("checkpoint_minutes", [1e-6, 60], ids=["amid checkpoints", "before the first"])
def test_a_killed_run_resumes_bit_for_bit(tmp_path, unbroken, checkpoint_minutes):
    process = start(smoke(tmp_path, "--checkpoint-minutes", checkpoint_minutes, steps=STEPS))
    wait_for_step(process, tmp_path, 2)
    process.kill()
    process.communicate()
    assert (tmp_path / "checkpoint.pt").exists() == (checkpoint_minutes < 1)
    with (tmp_path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 9, "lo')
    main(smoke(tmp_path, steps=STEPS))
    assert outcome(tmp_path) == unbroken
    assert not list(tmp_path.glob(".partial*.pt"))


def test_sigterm_to_a_job_with_workers_saves_the_current_step(tmp_path, unbroken):
    process = start(smoke(tmp_path, "--workers", 2, steps=STEPS))
    wait_for_step(process, tmp_path, 2)
    os.killpg(process.pid, signal.SIGTERM)
    assert "run the same command" in finish(process)
    assert load_checkpoint(tmp_path)["record"]["steps"] == len(read_metrics(tmp_path)) < STEPS
    main(smoke(tmp_path, steps=STEPS))
    assert outcome(tmp_path) == unbroken


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_while_workers_start_saves_a_step_of_many_micro_batches(tmp_path, signal_number):
    process = start(smoke(tmp_path, "--workers", 1, "--batch-size", 16, "--micro-batch", 2, steps=100))
    try:
        wait_until(lambda: count_workers(process))
        os.killpg(process.pid, signal_number)
        assert "run the same command" in finish(process)
        assert load_checkpoint(tmp_path)["record"]["steps"] == 1
        wait_until(lambda: not list_process_group(process))
    finally:
        kill_process_group(process)


@pytest.mark.parametrize("finished_steps", [0, 1])
def test_a_killed_run_leaves_no_process(tmp_path, finished_steps):
    process = start(smoke(tmp_path, "--workers", 1, steps=10_000))
    try:
        wait_until(lambda: count_workers(process))
        wait_for_step(process, tmp_path, finished_steps)
        process.kill()
        wait_until(lambda: not list_process_group(process))
    finally:
        kill_process_group(process)


def count_workers(process):
    return sum("--multiprocessing-fork" in command for command in list_process_group(process))


def test_a_folder_in_use_is_refused(tmp_path):
    process = start(smoke(tmp_path, steps=10_000))
    try:
        wait_for_step(process, tmp_path, 1)
        with pytest.raises(SystemExit, match="another process"):
            main(smoke(tmp_path, steps=10_000))
    finally:
        process.kill()
        process.communicate()
