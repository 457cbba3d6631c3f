"""Sizes, distances and cut edges follow the true positions of the slices."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from data_files import save_seg, save_series

import unetkit
from unetkit.evaluation.case_score import score_case
from unetkit.geometry.image import Header, Image
from unetkit.geometry.spacing import uneven_gaps
from unetkit.labels.kinds import LABEL_KINDS
from unetkit.labels.scheme import Annotation

ONE_CLASS = SimpleNamespace(names=("lesion",), label_kind=LABEL_KINDS["classes"])


def grid_at(depths):
    header = Header(path=Path("ct"), mask_suffix=".dcm", slice_origins=np.outer(depths, [1.0, 0, 0]))
    affine = np.diag([np.diff(depths).mean(), 1, 1, 1])
    return Image(np.zeros((len(depths), 12, 12), np.uint8), "zyx", affine, source=header)


@pytest.mark.parametrize("memory_order", "CF")
def test_volumes_and_distances_use_each_slices_own_gap(memory_order):
    grid = grid_at([0, 1, 2, 3, 4, 9, 14, 19])
    truth, predicted = (np.zeros(grid.spatial_shape, np.uint8, memory_order) for _ in range(2))
    truth[2, 1:11, 1:11] = predicted[5, 1:11, 1:11] = 1
    scores = score_case("a", Annotation(predicted), Annotation(truth), ONE_CLASS, grid).mean
    assert (scores["truth_volume_ml"], scores["predicted_volume_ml"]) == pytest.approx((0.1, 0.5))
    assert (scores["hd95_mm"], scores["assd_mm"]) == pytest.approx((7, 7))


def test_a_missing_slice_is_told_from_gaps_that_change():
    missing, changing = uneven_gaps(grid_at([0, 2, 4, 10, 12])), uneven_gaps(grid_at([0, 1, 2, 7, 12]))
    assert missing.kind == "missing_slices"
    assert "2 missing slices: the gap after slice 3 of 5 is 6 mm, where the usual gap is 2 mm" in missing
    assert changing.kind == "uneven_gaps" and "from 1 to 5 mm" in changing
    assert uneven_gaps(Image(np.zeros((3, 4, 4)), "zyx", np.eye(4))) is None


def test_the_ends_of_a_seg_without_empty_frames_are_not_the_ends_of_the_scan(tmp_path):
    lesions = np.zeros((12, 12, 12), np.uint8)
    lesions[2, 3:5, 3:5] = lesions[5, 6:8, 6:8] = lesions[8, :2, 3:5] = 1
    save_seg(tmp_path / "seg.dcm", save_series(tmp_path / "ct", lesions), {"lesion": lesions})
    alone = unetkit.measure(tmp_path / "seg.dcm")
    assert [row["cut_by_edge"] for row in alone.objects] == [None, False, True]
    assert alone.classes[0]["cut_by_edge"] is None
    assert alone.classes[0]["mean_uncut_volume_ml"] == pytest.approx(0.008)
    on_scan = unetkit.measure(tmp_path / "seg.dcm", images=tmp_path / "ct")
    assert [row["cut_by_edge"] for row in on_scan.objects] == [False, False, True]
