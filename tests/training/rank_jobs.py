"""Run by torchrun: several trainings in one launch, since starting the ranks costs more than they do."""

import json
import os
import signal
import sys
from pathlib import Path

import torch

import unetkit
from unetkit.training import loop
from unetkit.training.step.supervised import SupervisedStep

data, folder, jobs = Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3])
rank = int(os.environ["RANK"])
plain_step, seen = SupervisedStep.step, {}


def watched_step(recipe, batch):
    loss = plain_step(recipe, batch)
    seen["steps"] += 1
    seen.setdefault("first_batch", batch.images.clone())
    seen["weights"] = torch.cat([p.detach().flatten() for p in recipe.modules.parameters()])
    if rank == 1 and seen["steps"] == seen["signal_at"][0]:
        os.kill(os.getpid(), signal.Signals[seen["signal_at"][1]])
    return loss


SupervisedStep.step = watched_step
loop.CHECKPOINT_SECONDS = 1000
for name, options in jobs.items():
    seen.clear()
    seen.update(steps=0, signal_at=options.pop("signal_at", (0, "")))
    try:
        seen["digest"] = unetkit.train(data, folder / name, **options).digest()
    except KeyboardInterrupt:
        seen["digest"] = None
    except unetkit.UnetkitError:
        signal.raise_signal(signal.SIGTERM)  # the launcher's own comes at no fixed moment
        raise
    torch.save(seen, folder / f"{name}.{rank}.pt")
