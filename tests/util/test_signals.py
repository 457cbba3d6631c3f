import signal

import pytest

from unetkit.util.signals import stop_requests

NAMES = [name for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGXCPU", "SIGBREAK") if hasattr(signal, name)]


@pytest.fixture
def handled():
    earlier = {name: signal.signal(getattr(signal, name), print) for name in NAMES}
    yield
    for name, handler in earlier.items():
        signal.signal(getattr(signal, name), handler)


@pytest.mark.parametrize("name", NAMES)
def test_the_first_signal_asks_and_ctrl_c_then_stops(handled, name):
    with stop_requests() as stop:
        signal.raise_signal(getattr(signal, name))
        assert stop.is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(getattr(signal, name)) is print


@pytest.mark.skipif("SIGHUP" not in NAMES, reason="Windows has no SIGHUP")
def test_a_job_under_nohup_outlives_its_terminal(handled):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with stop_requests() as stop:
        signal.raise_signal(signal.SIGHUP)
    assert not stop.is_set()
