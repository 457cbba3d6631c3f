"""A run of format 1 or 2 recognises its data, although patients and parts are now found in other ways."""

import hashlib
import json
from types import SimpleNamespace

import pytest
from data_files import lay_out, surveyed

from unetkit.dataset.loading import load_dataset
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError
from unetkit.training.prepare import splits
from unetkit.training.storage.resume import _check_same_data
from unetkit.training.storage.run_folder import RunFolder

# Those releases joined left and right, but not visits. They learned from the patients of the test part.
EARLIER_GROUPS = {"1L": "1L", "1R": "1L", "2L": "2L", "P7_V1": "P7_V1", "P7_V2": "P7_V2"}
FOLD = {"training": ["1L", "1R", "2L", "P7_V1"], "validation": ["P7_V2"]}


def test_the_run_keeps_its_split_and_notices_a_new_case(tmp_path):
    data, folder = tmp_path / "data", RunFolder(tmp_path)
    for part, ids in {"train": EARLIER_GROUPS, "val": ["8L"], "test": ["2R"]}.items():
        lay_out(data, [f"{part}/images/{{}}.png"], [f"{part}/masks/{{}}.png"], ids)
    dataset = surveyed(data)
    cases = {case.name: case for case in (*dataset.cases, *dataset.withheld)}
    facts = [(n, group, cases[n].digest, None, cases[n].class_voxels) for n, group in EARLIER_GROUPS.items()]
    state = SimpleNamespace(class_names=None, data_digest=hashlib.sha256(repr(facts).encode()).hexdigest())
    folder.split.write_text(json.dumps({"folds": [FOLD]}))
    _check_same_data(folder, state, dataset)
    assert [[case.name for case in part] for part in splits(dataset, state)[0]] == list(FOLD.values())
    lay_out(data, ["train/images/{}.png"], ["train/masks/{}.png"], ["9L"])
    with pytest.raises(UnetkitError, match="not what this run began with"):
        _check_same_data(folder, state, surveyed(data))


@pytest.mark.parametrize(
    ("held_out", "names"),
    [("34", ["3", "4", "1", "2"]), ("12", ["holdout_1", "holdout_2", "own_1", "own_2"])],
)
def test_the_run_keeps_cases_that_now_count_as_a_test_part(tmp_path, held_out, names):
    for folder, ids in (("own", "12"), ("holdout", held_out)):
        lay_out(tmp_path, [f"{folder}/images/{{}}.png"], [f"{folder}/masks/{{}}.png"], ids)
    assert len(surveyed(tmp_path).cases) == 2
    dataset = load_dataset(DataSource(path=tmp_path), learned=set(names))
    assert [(case.name, case.part) for case in dataset.cases] == [(name, "train") for name in names]
