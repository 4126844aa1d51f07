"""Pretrains under torchrun, and has each rank save its state and its views after every step."""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[2]))

from training import ranks
from training.contrast.momentum import shuffled_forward
from training.contrast.task import Pretraining
from training.pretrain import main

report, arguments = Path(sys.argv[1]), sys.argv[2:]
views = []


def watch(module, inputs):
    if isinstance(module, Pretraining) and not views:
        views.append(None)
        module.objective.point.query.network.register_forward_pre_hook(lambda _, view: views.append(view[0]))


def finish_step(task, applied, finish=Pretraining.finish_step):
    finish(task, applied)
    own = torch.arange(8.0) + 8 * ranks.rank()
    shuffled = shuffled_forward(lambda group: [group, (group >= 8).float().mean().expand(8)], [own])
    state = {"state": task.state_dict(), "views": views[1:], "shuffled": shuffled}
    torch.save(state, report / f"rank{ranks.rank()}.pt")


if __name__ == "__main__":
    Pretraining.finish_step = finish_step
    torch.nn.modules.module.register_module_forward_pre_hook(watch)
    main(arguments)
