"""Real Dask clusters, on loopback."""

import os
import signal
import subprocess
import sys

import distributed
import models
import numpy as np
import psutil
import pytest
import tifffile

import unetkit
from unetkit import UnetkitError
from unetkit.inference.batch.cluster import joined
from unetkit.inference.memory.estimate import MemoryEstimate, MemoryPlan
from unetkit.inference.pipeline import Pipeline


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **settings) as cluster, cluster.get_client() as client:
        yield client


def same_masks(first, second):
    assert first.masks.keys() == second.masks.keys()
    for name, path in first.masks.items():
        assert np.mean(unetkit.read(path).array != unetkit.read(second.masks[name]).array) < 1e-3


def test_a_killed_worker_loses_no_case(client, picture_run, pictures, tmp_path):
    def watch():
        """Count the models that a worker opens, and kill the first that is about to finish a mask."""
        from unetkit.inference.batch import job
        from unetkit.inference.model import Model

        write_mask_files, predictor = job.write_mask_files, Model.predictor

        def counted(*arguments):
            with (tmp_path / "opened").open("a") as file:
                file.write(f"{os.getpid()}\n")
            return predictor(*arguments)

        def fatal(paths, *arguments):
            if paths[0].stem == "case_4" and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            write_mask_files(paths, *arguments)

        job.write_mask_files, Model.predictor = fatal, counted

    client.run(watch)
    images, address = pictures / "images", client.scheduler.address
    plain = unetkit.predict(picture_run, images, tmp_path / "plain")
    spread = unetkit.predict(picture_run, images, tmp_path / "spread", scheduler=address)
    assert (tmp_path / "killed").exists()
    client.wait_for_workers(2, timeout=120)  # or the new worker would open its ports during a later test
    same_masks(plain, spread)
    opened = (tmp_path / "opened").read_text().split()
    assert len(opened) == len(set(opened))
    assert len(unetkit.predict(picture_run, images, tmp_path / "spread").skipped) == 8
    assert len(unetkit.predict(picture_run, images, tmp_path / "plain", scheduler=address).skipped) == 8


def test_the_blocks_of_a_large_image_are_spread_and_a_bad_case_is_named(client, tmp_path, monkeypatch):
    monkeypatch.setattr(
        MemoryEstimate, "fastest_within", lambda *_: MemoryPlan((128, 128), False, 1, 1, 1, 1)
    )
    model = models.untrained(prediction={"clean_up": {"min_voxels": 9}})
    tifffile.imwrite(tmp_path / "slide.tif", models.blobs((300, 260)), tile=(64, 64))
    plain = unetkit.predict(model, tmp_path / "slide.tif", tmp_path / "plain", format="ome-zarr")
    monkeypatch.setattr(Pipeline, "label_block", None)  # only workers may label
    options = {"format": "ome-zarr", "scheduler": client.scheduler.address}
    same_masks(plain, unetkit.predict(model, tmp_path / "slide.tif", tmp_path / "spread", **options))
    (tmp_path / "bad.png").write_bytes(b"no picture")
    with pytest.raises(UnetkitError, match=r"1 of 2 cases failed(.|\n)*bad\.png"):
        unetkit.predict(model, [tmp_path / "slide.tif", tmp_path / "bad.png"], tmp_path / "spread", **options)


def test_a_local_cluster_listens_only_on_loopback_and_only_for_itself():
    def listening():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return {each.laddr for p in processes for each in p.net_connections() if each.status == "LISTEN"}

    before = listening()
    with joined(None, 1, job=None) as cluster:
        (worker,) = cluster._client.scheduler_info()["workers"].values()
        own = [cluster._client.scheduler.address, worker["nanny"], *cluster._client.nthreads()]
        assert {f"tls://{host}:{port}" for host, port in listening() - before} == set(own)
        assert all(address.startswith("tls://127.0.0.1:") for address in own)


def test_the_command_starts_workers_of_its_own(picture_run, pictures, tmp_path):
    words = ["predict", picture_run, "images", "--out", tmp_path / "out", "--workers", "2"]
    done = subprocess.run([sys.executable, "-m", "unetkit", *words], cwd=pictures, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(unetkit.predict(picture_run, pictures / "images", tmp_path / "out").skipped) == 8
