"""What every entry of the table of label kinds must do."""

from typing import get_args

import numpy as np
import pytest

from unetkit.evaluation.case_score import score_case
from unetkit.labels.kinds import LABEL_KINDS, LabelKindName
from unetkit.labels.scheme import LabelScheme

pytestmark = pytest.mark.parametrize("kind", LABEL_KINDS.values(), ids=list(LABEL_KINDS))


def example(kind):
    """Return a scheme of the kind, and a label array with two touching squares."""
    scheme = LabelScheme(kind=kind.name, names=("cell",) if kind.stores_object_numbers else ("left", "right"))
    labels = np.zeros((12, 16), kind.dtype)
    labels[2:8, 2:8], labels[2:8, 8:14] = 1, 2
    if kind.has_planes:
        labels = np.stack([labels > 0, labels == 2], axis=-1).astype(kind.dtype)
    return scheme, labels * 257 if kind.has_types else labels  # object n has the class n


def test_the_name_is_stored_and_finds_the_entry(kind):
    assert set(get_args(LabelKindName)) == set(LABEL_KINDS)
    assert LabelScheme.model_validate_json(example(kind)[0].model_dump_json()).label_kind is kind


def test_a_label_array_is_encoded_as_it_is(kind):
    scheme, labels = example(kind)
    annotation = kind.annotation(labels)
    assert kind.spatial_shape(annotation) == (12, 16)
    assert sum(labels.shape[2:]) == kind.plane_count(len(scheme.names))
    assert (annotation.instances is not None) == kind.has_objects
    written = np.stack([labels // 256, labels % 256], axis=-1) if kind.has_types else labels
    np.testing.assert_array_equal(scheme.encode(annotation), written)
    assert kind.labelling_bytes_per_voxel(len(scheme.names)) >= labels.nbytes / (12 * 16)


def test_the_main_metric_tells_a_perfect_prediction_from_an_empty_one(kind):
    scheme, labels = example(kind)
    truth, empty = kind.annotation(labels), kind.annotation(np.zeros_like(labels))
    assert score_case("a", truth, truth, scheme, None).mean[kind.main_metric] == 1
    assert score_case("a", empty, truth, scheme, None).mean[kind.main_metric] == 0
