from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import samples
import torch
from hypothesis import given
from hypothesis import strategies as st

from unetkit import DataSource, UnetkitError
from unetkit.config.plan_file import read_plan, write_plan
from unetkit.dataset.loading import load_dataset
from unetkit.networks import MODEL_NAMES
from unetkit.planning.compute import ComputeBudget
from unetkit.planning.fingerprint import Fingerprint
from unetkit.planning.overrides import Overrides
from unetkit.planning.planner import Planner, Request
from unetkit.planning.time_budget import TimeBudget, parse_seconds
from unetkit.util.hardware import Machine


class Roomy(Machine):
    memory_bytes = 2**36


class Small(Machine):
    memory_bytes = 2**30


def plan(data, model="auto", preset=None, config=None, compute_minutes=1, online=True, machine=Roomy):
    request = Request(model, preset, [Overrides(config or {}, "given")])
    cpu = machine(torch.device("cpu"), torch.float32)
    return Planner(data, ComputeBudget(compute_minutes, "a test"), cpu, request, lambda name: online).plan()


def sized(data, shape, spacing=None, **facts):
    return replace(
        data,
        shapes=np.array([shape] * 5),
        spacings=np.array([spacing or (1,) * len(shape)] * 5, float),
        spacing_mm=spacing,
        **{"small_diameter": 5 * facts.get("finest_thickness", data.finest_thickness)} | facts,
    )


@pytest.fixture(scope="module")
def flat(pictures):
    return Fingerprint.of(load_dataset(DataSource(path=pictures)))


@pytest.fixture(scope="module")
def ct(scans):
    return Fingerprint.of(load_dataset(DataSource(path=scans)))


def test_the_fingerprint_measures_shapes_and_recognises_ct(flat, ct):
    assert flat.thickness == pytest.approx(81 / 44, rel=0.1)  # a disc's pixels over their outer edges
    assert ct.thickness == pytest.approx(9 / 4.5, rel=0.1)  # the same ratio for a ball is r / 4.5
    assert ct.is_ct
    assert not flat.is_ct
    window = plan(ct).preprocessing.normalisation[0]
    assert -1000 < window.low < 20 < 120 < window.high


def test_only_symmetric_axes_are_flipped(tmp_path, ct):
    for number in range(6):
        mask = np.zeros((40, 40), np.uint8)
        mask[2 : 9 + number, 10:30] = 255
        samples.save(tmp_path / "masks" / f"{number}.png", mask)
        samples.save(tmp_path / "images" / f"{number}.png", mask // 2 + number)
    assert Fingerprint.of(load_dataset(DataSource(path=tmp_path))).mirror_axes == (1,)
    twins = replace(ct, mirror_axes=(0, 1, 2), mirrored_class_axes=(2,))
    assert plan(twins).training.augmentation.flip_axes == (0, 1)
    assert plan(twins, "u3+gan").training.augmentation.flip_axes == (0,)


def test_thin_structures_keep_their_resolution_and_large_ones_do_not(flat):
    vessels = plan(sized(flat, (1000, 1000), thickness=3, finest_thickness=3))
    assert vessels.preprocessing.scale == (1, 1)
    assert not vessels.training.pretrained
    lesions = plan(sized(flat, (1000, 1000), thickness=90, finest_thickness=90))
    assert (lesions.preprocessing.size, lesions.network.output_level) == ((224, 224), 2)
    assert lesions.training.pretrained and lesions.training.frozen


def test_the_decoder_keeps_its_finest_levels_for_a_fine_class_or_a_given_encoder(flat):
    for made in (
        plan(sized(flat, (1000, 1000), thickness=90, finest_thickness=8)),
        plan(sized(flat, (1000, 1000), thickness=3), config={"network": {"encoder": "resnet34.a1_in1k"}}),
    ):
        assert made.training.pretrained
        assert made.network.output_level == 0


def test_hours_on_a_gpu_buy_the_resolution_and_capacity_of_nnunet(ct):
    liver = sized(ct, (430, 512, 512), (1, 0.77, 0.77), thickness=12, finest_thickness=4)
    made = plan(liver, compute_minutes=15_000)
    assert made.preprocessing.spacing_mm == (1, 0.77, 0.77)
    assert (made.network.architecture, made.network.widths) == ("unet", (32, 64, 128, 256, 320, 320))
    assert np.prod(made.training.patch) >= 128**3


def test_a_plan_that_names_the_plain_unet_keeps_it_under_auto(flat):
    assert plan(flat).network.architecture == "lean-unet"
    for network in ({"architecture": "unet"}, {"padding": "valid"}):
        assert plan(flat, config={"network": network}).network.architecture == "unet"


def test_offline_it_says_so_and_plans_without_weights(flat, caplog):
    lesions = sized(flat, (1000, 1000), thickness=90, finest_thickness=90)
    offline = plan(lesions, online=False)
    assert offline.network.encoder is None
    assert "cannot be downloaded" in offline.reasons["network.encoder"]
    assert "does without them" in caplog.text
    with pytest.raises(UnetkitError, match="Go online"):
        plan(lesions, "vgg-unet", online=False)


def test_thick_slices_get_a_2d_network_and_more_time_a_finer_grid(ct):
    assert plan(sized(ct, (20, 256, 256), (8, 0.7, 0.7), thickness=2, finest_thickness=2)).slice_wise
    organ = sized(ct, (300, 512, 512), (1, 0.7, 0.7), thickness=14, finest_thickness=14)
    short, long = plan(organ), plan(organ, compute_minutes=3000)
    assert short.network.spatial_dims == 3
    assert long.preprocessing.spacing_mm[1] < short.preprocessing.spacing_mm[1] / 3
    assert long.network.widths[0] > short.network.widths[0]
    assert plan(replace(organ, finest_thickness=1.5)).preprocessing.spacing_mm[1] < 2


@given(st.tuples(*[st.integers(2, 600)] * 3), st.floats(0.3, 8), st.floats(0.5, 30), st.floats(0.25, 5000))
def test_any_volume_gets_a_legal_plan(ct, shape, gap, thickness, compute_minutes):
    made = plan(
        sized(ct, shape, (gap, 0.8, 0.8), thickness=thickness, finest_thickness=thickness),
        compute_minutes=compute_minutes,
    )
    assert made.network.valid_input(made.training.patch) == made.training.patch


@pytest.mark.parametrize(("model", "preset"), [("auto", None), *product(MODEL_NAMES, [None, "paper"])])
def test_a_written_plan_comes_back_unchanged(flat, ct, tmp_path, model, preset):
    for data in (flat, ct, sized(flat, (600, 600), thickness=60, finest_thickness=60)):
        first = plan(data, model, preset)
        write_plan(tmp_path / "plan.yaml", first)
        again = plan(data, model, preset, read_plan(tmp_path / "plan.yaml"), compute_minutes=500)
        assert again.model_dump(exclude={"reasons"}) == first.model_dump(exclude={"reasons"})


def test_later_choices_build_on_an_edit(ct):
    edited = plan(ct, config={"network": {"spatial_dims": 2}, "training": {"optimiser": {"rate": "1e-3"}}})
    assert len(edited.training.patch) == 2
    assert (edited.training.optimiser.kind, edited.training.optimiser.rate) == ("muon", 0.001)
    assert edited.reasons["training.optimiser"] == "given"


def test_paper_presets_hold_the_published_numbers(ct):
    biplane, gan = plan(ct, "dra-unet", "paper"), plan(ct, "u3+gan", "paper")
    assert biplane.prediction.planes == {"axial": 0.52, "coronal": 0.48}
    assert (biplane.training.planes, biplane.prediction.fit_planes) == (("axial",), False)
    assert (gan.training.patch, gan.training.origin_step, gan.prediction.window_step) == ((128, 128), 32, 32)


@pytest.mark.parametrize(
    ("message", "model", "config"),
    [
        ("deep supervision", "unet++", {"network": {"deep_supervision": False}, "prediction": {"level": 2}}),
        ("2D only", "fcn8s", {"network": {"spatial_dims": 3}}),
        ("unknown setting `training.bach`", "unet", {"training": {"bach": 2}}),
        ("training.batch", "unet", {"training": {"batch": 0}}),
        ("needs 3 values", "unet", {"training": {"patch": [8, 8]}}),
        ("last at 1", "unet", {"training": {"stages": [{"until": 0.5, "parts": ["heads"]}]}}),
        ("one for each head", "unet++", {"training": {"head_weights": [1] * 9}}),
        ("needs a network.encoder", "unet", {"training": {"pretrained": True}}),
        ("random weights", "unet", {"training": {"frozen": ["*"]}}),
        ("belongs to lean-unet", "unet", {"network": {"output_level": 1}}),
        ("instance labels", "unet", {"training": {"separation": "gap"}}),
    ],
)
def test_impossible_requests_are_refused(ct, message, model, config):
    with pytest.raises(UnetkitError, match=message):
        plan(ct, model, config=config)


def test_a_paper_size_beyond_the_memory_and_planes_without_orientation_are_refused(ct):
    with pytest.raises(UnetkitError, match="GiB"):
        plan(ct, "vnet", "paper", machine=Small)
    with pytest.raises(UnetkitError, match="no orientation"):
        plan(replace(ct, oriented=False), "dra-unet")


def test_steps_ask_nothing_of_the_machine():
    assert ComputeBudget.of(TimeBudget(steps=1000), machine=None).compute_minutes == 1


def test_times_need_a_unit():
    assert [parse_seconds(text) for text in ("90s", "1.5 min", "1h30m", "2H", 45)] == [90, 90, 5400, 7200, 45]
    for text in ("10", "", "-5m", "0s", "5 moons"):
        with pytest.raises(UnetkitError, match="with a unit"):
            parse_seconds(text)


def test_a_fine_class_or_crowded_objects_are_not_planned_away(flat, tmp_path):
    assert plan(sized(flat, (1000, 1000), thickness=90, finest_thickness=1)).preprocessing.scale[0] > 0.7
    for number in range(3):
        sheet = np.pad(np.arange(1, 257 - 16 * number).reshape(-1, 16).repeat(16, 0).repeat(16, 1), 60)
        samples.save(tmp_path / "masks" / f"{number}.png", sheet.astype(np.uint16))
        samples.save(tmp_path / "images" / f"{number}.png", (sheet % 200).astype(np.uint8))
    assert plan(Fingerprint.of(load_dataset(DataSource(path=tmp_path)))).preprocessing.scale == (1, 1)


def test_small_objects_set_the_grid_and_lost_ones_are_counted(flat, caplog):
    lesions = sized(flat, (768, 768), thickness=70, finest_thickness=70, small_diameter=3)
    assert plan(lesions).preprocessing.scale == (1, 1)
    assert "too small" not in caplog.text
    plan(replace(lesions, small_diameter=300, diameters=np.array([300] * 8 + [3] * 2)))
    assert "2 of the 10 true objects that were measured are too small" in caplog.text


def test_classes_in_air_and_bone_get_windows_of_their_own(ct):
    assert plan(ct).preprocessing.extra_windows == ()
    made = plan(replace(ct, class_intensities=np.array([[-990, 100], [-10, 40], [50, 1400]])))
    soft, air, bone = (window for _, window in made.preprocessing.working_normalisation)
    assert soft.high - soft.low < 500 and air.low <= -990 and bone.high >= 1400
    assert made.network.in_channels == 3


def test_rare_classes_are_weighed_but_not_in_a_paper(flat):
    rare = replace(flat, rarest_class_fraction=0.001)
    assert plan(rare).training.weigh_rare_classes
    assert not plan(replace(flat, rarest_class_fraction=0.2)).training.weigh_rare_classes
    paper = plan(rare, "unet", "paper").training
    assert (paper.weigh_rare_classes, paper.replicas) == (False, 1)
    assert paper.augmentation.gamma == paper.augmentation.empty_share == 0


def test_long_objects_get_flows_and_round_ones_cores(flat):
    discs = replace(flat, scheme=flat.scheme.model_copy(update={"kind": "instances"}))
    assert discs.elongation == pytest.approx(1, abs=0.2)
    assert plan(discs).training.separation == "core"
    assert plan(replace(discs, diameters=2 * discs.diameters)).training.separation == "flow"
