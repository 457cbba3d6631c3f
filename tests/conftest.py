from pathlib import Path

import numpy as np
import pytest
import samples
from hypothesis import settings

import unetkit
from unetkit.deploy import trials
from unetkit.networks.cost import cost
from unetkit.runtime.compiling import has_fast_int8
from unetkit.runtime.int8_weights import input_ranges

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNETKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return samples.write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    return samples.write_scans(tmp_path_factory.mktemp("scans"))


@pytest.fixture(scope="session")
def picture_run(pictures, tmp_path_factory):
    run = tmp_path_factory.mktemp("picture_run")
    unetkit.train(pictures, run, model="unet", steps=80, config=samples.TINY)
    return run


@pytest.fixture(scope="session")
def scan_run(scans, tmp_path_factory):
    run = tmp_path_factory.mktemp("scan_run")
    unetkit.train(scans, run, steps=100, config=samples.TINY_3D)
    return run


@pytest.fixture
def counted_time(monkeypatch):
    """Operations stand in for seconds, so that no test depends on a clock."""
    if not has_fast_int8():
        pytest.skip("int8 runs on x86 only")

    def trial(self, name, model):
        found = timed(self, name, model)
        flops = cost(model.card.network, model.card.patch).flops
        seconds = flops / (1 + 0.1 * len(input_ranges(model.members[0])))
        return trials.Trial(name, model, found.scores, seconds)

    timed = trials.Bench.trial
    monkeypatch.setattr(trials.Bench, "trial", trial)
    monkeypatch.setattr(trials.Bench, "_seconds", lambda self, runtime: 1.0)


@pytest.fixture
def volume():
    return np.random.default_rng(0).integers(0, 3000, (5, 7, 11)).astype(np.uint16)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Escape file names that are not UTF-8 in the captured log, because pytest-xdist cannot send them."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report
