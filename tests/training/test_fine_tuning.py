import pytest
import torch

from unetkit.training.fine_tuning import _with_old_rows


def test_a_class_that_stays_keeps_its_row_when_classes_are_added_and_reordered():
    old = torch.tensor([1.0, 2.0, 5.0])
    assert _with_old_rows(torch.zeros(4), old, [1, None, 0], was_softmax=True).tolist() == [1, 5, -2, 2]


def test_probabilities_survive_the_change_between_sigmoid_and_softmax():
    logit = torch.tensor([0.7])
    as_softmax = _with_old_rows(torch.zeros(3), logit, [0, None], was_softmax=False)
    assert as_softmax[:2].softmax(0)[1] == pytest.approx(logit.sigmoid().item())
    assert _with_old_rows(torch.zeros(1), as_softmax + 4, [0], was_softmax=True) == pytest.approx(0.7)
