"""Every entry of the table of methods is whole. test_contract.py runs each entry's network."""

import subprocess
import sys
from pathlib import Path

import pytest

from unetkit import networks
from unetkit.config.plan import PredictionSettings, Training
from unetkit.networks.base import Network
from unetkit.networks.methods import ARCHITECTURES, METHODS
from unetkit.planning.papers import DATA_KINDS
from unetkit.preprocessing.preprocess import Preprocessing

SECTIONS = {"preprocessing": Preprocessing, "training": Training, "prediction": PredictionSettings}
PUBLISHED = [METHODS[name] for name in networks.MODEL_NAMES]


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_an_entry_names_a_network_class_and_settings_that_exist(method):
    assert ARCHITECTURES[method.architecture.name] == method.architecture
    for dims in (2,) if method.architecture.encoders == "vgg16" else (2, 3):
        spec = networks.sized_spec(method.name, 1, 2, dims, 4, networks.halvings(2, dims))
        assert issubclass(spec.network_class(), Network)
        assert all(getattr(spec, key) == value for key, value in method.settings.items())
    assert method.volumes == "slice_wise" or method.architecture.encoders != "vgg16"


@pytest.mark.parametrize("method", PUBLISHED, ids=networks.MODEL_NAMES)
def test_a_paper_s_recipe_has_only_keys_that_a_plan_has(method):
    paper = method.paper
    assert networks.paper_spec(method.name, 1, 1, 2).widths == paper.network["widths"]
    assert paper.only_for.keys() <= DATA_KINDS.keys()
    for sections in ({"training": paper.training, "prediction": paper.prediction}, *paper.only_for.values()):
        for section, values in sections.items():
            assert values.keys() <= SECTIONS[section].model_fields.keys()


def test_the_manual_lists_every_method():
    page = (Path(__file__).parents[2] / "docs/methods/README.md").read_text(encoding="utf-8")
    assert [name for name in METHODS if f"`{name}`" not in page] == []


def test_the_table_needs_neither_torch_nor_pydantic():
    code = "import sys, unetkit.networks.methods; assert not {'torch', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
