import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from samples import TINY, with_settings

import unetkit

STAGES = [
    {"until": 0.5, "parts": ["decoder", "heads"]},
    {"until": 1, "parts": ["encoder", "decoder", "heads"]},
]
JOBS = {
    "plain": {"model": "unet", "steps": 80, "config": TINY},
    "gan": {"model": "u3+gan", "steps": 6, "config": TINY},
    "stages": {"model": "unet3+", "steps": 6, "config": with_settings(TINY, training={"stages": STAGES})},
    "folds": {"model": "unet++", "steps": 6, "folds": 2, "config": TINY},
    "clock": {"time": "3s", "config": TINY},
}
STOPPED = {"model": "unet", "steps": 12, "config": TINY}


def torchrun(*words):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *map(str, words)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=200,
    )


@pytest.fixture(scope="module")
def launch(pictures, tmp_path_factory):
    """The jobs, then one whose second rank is told to stop, then one whose second rank is killed."""
    folder = tmp_path_factory.mktemp("ranks")
    jobs = JOBS | {
        "whole": STOPPED,
        "stopped": STOPPED | {"signal_at": (5, "SIGTERM")},
        "killed": STOPPED | {"signal_at": (5, "SIGKILL")},
    }
    result = torchrun(Path(__file__).with_name("rank_jobs.py"), pictures, folder, json.dumps(jobs))
    assert (folder / "stopped.1.pt").exists(), result.stderr
    return folder, result


def seen(folder, name):
    return [torch.load(folder / f"{name}.{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("name", JOBS)
def test_ranks_learn_from_other_patches_and_keep_equal_weights(launch, name):
    first, second = seen(launch[0], name)
    assert not torch.equal(first["first_batch"], second["first_batch"])
    assert torch.equal(first["weights"], second["weights"])
    model = unetkit.load(launch[0] / name)
    assert first["steps"] == second["steps"] == model.card.steps
    assert first["digest"] == second["digest"] == model.digest()
    assert not list((launch[0] / name).glob("checkpoint*"))


def test_two_ranks_reach_the_dice_of_one(launch, picture_run):
    two, one = (
        json.loads((run / "validation.json").read_text()) for run in (launch[0] / "plain", picture_run)
    )
    assert two["mean"]["dice"] > max(one["mean"]["dice"] - 0.01, 0.9)


def test_a_stop_on_one_rank_stops_all_and_the_command_resumes_exactly(launch, pictures):
    folder = launch[0]
    assert [(each["steps"], each["digest"]) for each in seen(folder, "stopped")] == [(5, None)] * 2
    result = torchrun("-m", "unetkit", "train", pictures, "--out", folder / "stopped", "--resume")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Resuming at step 5") == result.stdout.count("Model:") == 1
    assert unetkit.load(folder / "stopped").digest() == unetkit.load(folder / "whole").digest()


@pytest.mark.skipif(sys.platform != "linux", reason="lists the threads in /proc")
def test_no_thread_that_carried_tensors_outlives_python(pictures, tmp_path):
    command = ["train", pictures, "--out", tmp_path / "run", "--steps", 2]
    result = torchrun(Path(__file__).with_name("rank_threads.py"), tmp_path, *command)
    assert result.returncode == 0, result.stderr
    for rank in (0, 1):
        counts = json.loads((tmp_path / f"{rank}.json").read_text())
        assert counts["at exit"] == 0 < counts["after the command"]


def test_a_lost_rank_ends_the_job_and_one_rank_can_finish_it(launch, pictures):
    folder, result = launch
    assert result.returncode != 0 and "lost another rank" in result.stderr
    assert unetkit.load(folder / "killed").card.steps in (4, 5)
    assert unetkit.train(pictures, folder / "killed", resume=True).card.steps == 12
    assert "on each of up to 2 devices" in (folder / "killed" / "report.html").read_text()
