"""A GPU is stood in for by what torch reports of it."""

import pytest
import torch

from unetkit import UnetkitError, notes
from unetkit.util import hardware
from unetkit.util.hardware import Machine

PYPI = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"


@pytest.fixture
def cards(monkeypatch):
    def install(built_for, *capabilities):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", built_for.split)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Test card")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda card: capabilities[card.index or 0])

    return install


@pytest.mark.parametrize(
    ("built_for", "capabilities", "chosen"),
    [
        (PYPI, [(6, 1)], "cpu"),
        (PYPI, [(7, 0)], "cpu"),
        (PYPI, [(8, 9)], "cuda"),
        (PYPI, [(6, 1), (8, 6)], "cuda:1"),
        ("sm_80 sm_90", [(12, 0)], "cpu"),
        ("sm_80 compute_90", [(12, 0)], "cuda"),
        ("sm_100a compute_100a", [(10, 3)], "cpu"),
        ("gfx90a gfx942", [(9, 4)], "cuda"),
    ],
)
def test_the_default_device_is_one_with_kernels(cards, built_for, capabilities, chosen):
    cards(built_for, *capabilities)
    with notes.collected() as told:
        assert str(Machine.find().device) == chosen
    assert [note.kind for note in told] == ["gpu_without_kernels"] * (chosen != "cuda")


def test_a_named_card_without_kernels_is_refused(cards):
    cards(PYPI, (6, 1))
    with pytest.raises(UnetkitError, match=r"no kernels for the Test card .*6\.1.*--device cpu"):
        Machine.find("cuda")


@pytest.mark.parametrize(("variable", "expected"), [(None, [4]), ("64", [])])
def test_torch_keeps_to_a_core_quota_unless_the_user_chose(monkeypatch, variable, expected):
    counts = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if variable:
        monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(hardware, "core_quota", lambda: 4)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    hardware._keep_to_core_quota.cache_clear()
    Machine.find("cpu")
    assert counts == expected
