import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import samples
import torch
from any_network import NETWORKS, model_of, noise, plain_probabilities

import unetkit
from unetkit.runtime import compile_cache, compiling, select, torch_runtime
from unetkit.runtime.graph import convert, nodes, rewrites
from unetkit.runtime.select import open_runtimes
from unetkit.runtime.telemetry import import_openvino
from unetkit.util.hardware import Machine

STORED = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UNETKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "compiled"


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr(compiling, "precision", lambda: "f32")


def opened(model, **options):
    return open_runtimes(model.card, model.members, "cpu", 2**30, **options)[0]


def python(code, *arguments, **environment):
    kept = {name: value for name, value in os.environ.items() if name != "CI"}
    call = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(call, env=kept | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_gives_pytorchs_probabilities_at_any_size(name, float32, caplog):
    model = model_of(*NETWORKS[name])
    compiled, spec = opened(model, cached=False), model.card.network
    assert not caplog.records
    for batch, size in [(1, (1, 1, 1)), (2, (11, 37, 50))]:
        images = noise(batch, 1, *np.add(size[-spec.spatial_dims :], np.multiply(spec.margin, 2)))
        expected = plain_probabilities(model, images)
        np.testing.assert_allclose(compiled(images), expected, atol=2e-4)
    assert expected.std() > 0.01


def operators_before_and_after(name, operator):
    model = model_of(*NETWORKS[name])
    plain = convert.network_graph(model.network, nodes.op("Input", channels=1), model.card.softmax)
    return [[n.op for n in nodes.in_order(each)].count(operator) for each in (plain, rewrites.faster(plain))]


def test_the_networks_above_meet_each_rewrite():
    before, after = operators_before_and_after("unet3+", "Resize")
    assert after > before
    before, after = operators_before_and_after("convnext-v1", "Transpose")
    assert before > after == 0


def test_the_classifier_empties_an_image_that_it_finds_nothing_in():
    model = model_of(*NETWORKS["unet3+"])
    model.members[0]["heads.classifier.conv.bias"][1] -= 100
    assert not opened(model, cached=False)(noise(1, 1, 16, 16)).any()


def test_default_masks_are_those_of_float32(picture_run):
    model, picture = unetkit.load(picture_run), samples.discs(np.random.default_rng(1), (200, 210), 40)[0]
    exact = plain_probabilities(model, np.float32((picture - picture.mean()) / picture.std())[None, None])
    assert np.mean((np.asarray(model.predict(picture)) > 0) != (exact[0, 0] > 0.5)) < 0.001


def test_a_network_with_layer_norms_stays_in_float32_also_from_the_cache():
    model, images = model_of(*NETWORKS["convnext"]), noise(1, 1, 32, 32)
    for _ in ("cold", "warm"):
        np.testing.assert_allclose(opened(model)(images), plain_probabilities(model, images), atol=2e-4)


@pytest.mark.parametrize(("own_choice", "ours"), [("f16", "f32"), ("f32", "f32"), ("bf16", "bf16")])
def test_float16_is_never_chosen(own_choice, ours, monkeypatch):
    default = getattr(import_openvino().Type, own_choice)
    monkeypatch.setattr(compiling, "_core", lambda: SimpleNamespace(get_property=lambda *_: default))
    assert compiling.precision() == ours


def test_threads_may_share_a_runtime():
    compiled = opened(model_of(*NETWORKS["unet"]))
    batches = [noise(1, 1, 40 + 4 * index, 60) for index in range(12)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(compiled, batches))
    for images, scores in zip(batches, together, strict=True):
        np.testing.assert_array_equal(scores, compiled(images))


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (lambda self, x: torch.special.i0e(x), "PyTorch cannot export it to ONNX"),
        (lambda self, x: x * (1 if x.shape[-2] > 2 else 0.5), "its operations depend on the size"),
    ],
)
def test_a_network_that_cannot_be_converted_runs_in_pytorch(layer, cause, monkeypatch, caplog, folder):
    monkeypatch.setattr(torch.nn.PReLU, "forward", layer)
    monkeypatch.setattr(convert, "_graphs", {})
    model, images = model_of(*NETWORKS["vnet"]), noise(1, 1, 8, 8, 8)
    np.testing.assert_allclose(opened(model)(images), plain_probabilities(model, images), atol=0.05)
    (message,) = caplog.messages
    assert message.startswith(f"This network runs in PyTorch, which is slower, because {cause}")


def test_a_driver_without_a_gpu_leaves_the_work_to_openvino(monkeypatch):
    monkeypatch.setattr(select, "_may_have_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    model = model_of(*NETWORKS["unet"])
    assert type(open_runtimes(model.card, model.members, None, 2**30)[0]).__name__ == "OpenVinoRuntime"


def test_a_batch_that_does_not_fit_the_device_is_halved(monkeypatch):
    model = model_of(*NETWORKS["unet"])
    machine = Machine(torch.device("cpu"), torch.float32)
    plain = torch_runtime.TorchRuntime(model.card, model.network, machine, 2**30)
    scores, images = plain._scores, noise(5, 1, 8, 8)

    def cramped(batch):
        if batch.size > 2 * 64:
            raise torch.OutOfMemoryError
        return scores(batch)

    monkeypatch.setattr(plain, "_scores", cramped)
    np.testing.assert_allclose(plain(images), plain_probabilities(model, images), atol=1e-5)
    with pytest.raises(unetkit.UnetkitError, match="out of memory"):
        plain(noise(1, 1, 16, 16))


def test_validation_compiles_nothing(pictures, folder, tmp_path):
    unetkit.train(pictures, tmp_path / "run", steps=1, config=samples.TINY)
    assert not folder.exists()


PREDICT = """
import sys, unetkit
from unetkit.runtime.compiling import cached_program
model = unetkit.load(sys.argv[1])
program = cached_program(model.card, model.members[0]).compiled
print(model.predict(sys.argv[2], device="cpu").array.sum(), program.get_property("INFERENCE_NUM_THREADS"))
assert not {"torch", "onnx"} & sys.modules.keys()
"""


def test_a_warm_cache_needs_no_torch_and_follows_the_threads_that_it_is_given(folder):
    picture = STORED / "data" / "images" / "case_0.png"
    total = unetkit.load(STORED / "run").predict(picture, device="cpu").array.sum()
    assert python(PREDICT, STORED / "run", picture, OMP_NUM_THREADS="1").split() == [str(total), "1"]
    if hasattr(os, "sched_setaffinity"):
        one_core = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
        assert python(one_core + PREDICT, STORED / "run", picture, OMP_NUM_THREADS="").split()[1] == "1"


@pytest.mark.parametrize("name", ["unet3+", "resnet"])
def test_the_key_holds_all_of_our_code_that_makes_a_program(name, monkeypatch):
    model, package, ran = model_of(*NETWORKS[name]), Path(unetkit.__file__).parent, set()
    monkeypatch.setattr(convert, "_graphs", {})
    sys.setprofile(lambda frame, *_: ran.add(frame.f_code.co_filename))
    try:
        compiling.fresh_program(model.card, model.members[0])
    finally:
        sys.setprofile(None)
    ours = {Path(file) for file in ran if Path(file).is_relative_to(package)}
    assert Path(convert.__file__) in ours
    # These only check settings or count the outputs, and the key holds the settings and the count.
    only_read_settings = ("config", "labels", "preprocessing", "errors.py", "settings.py")
    unhashed = [path.relative_to(package) for path in ours - set(compiling.source_files())]
    assert [path for path in unhashed if path.parts[0] not in only_read_settings] == []


def test_changed_code_gets_a_new_entry(folder, tmp_path, monkeypatch):
    model, code = model_of(*NETWORKS["unet"]), tmp_path / "moved.py"
    monkeypatch.setattr(compiling, "source_files", lambda: [code])
    monkeypatch.setattr(compiling, "_platform", compiling._platform.__wrapped__)
    for text, entries in [("a = 1", 1), ("a = 1", 1), ("a = 2", 2)]:
        code.write_text(text)
        opened(model)
        assert len(list(folder.iterdir())) == entries


def test_other_weights_and_levels_get_entries_of_their_own(folder):
    first, second = (model_of(*NETWORKS["unet++"], seed=seed) for seed in (0, 1))
    low = first.with_prediction(first.card.prediction.model_copy(update={"level": 1}))
    cold, warm = ([opened(each)(noise(1, 1, 8, 8)).tobytes() for each in (first, second, low)] for _ in "12")
    assert cold == warm
    assert len(set(cold)) == len(list(folder.iterdir())) == 3
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-99], lambda b: b[:-9] + bytes(9)[::-1] + b"x"]
)
def test_a_damaged_entry_is_made_again(folder, damage):
    model, images = model_of(*NETWORKS["unet"]), noise(1, 1, 8, 8)
    expected = opened(model)(images)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compile_cache.read(entry.stem) is None
    np.testing.assert_array_equal(opened(model)(images), expected)
    assert compile_cache.read(entry.stem)


def test_prediction_works_where_the_cache_cannot_be_written(folder):
    folder.parent.write_text("a file in the folder's place stops even root")
    assert opened(model_of(*NETWORKS["unet"]))(noise(1, 1, 8, 8)).shape == (1, 1, 8, 8)


def test_a_folder_that_others_can_open_is_not_used(folder):
    compile_cache.write("old", b"weights")
    folder.chmod(0o777)
    compile_cache.write("new", b"weights")
    assert compile_cache.read("old") is None
    assert len(list(folder.iterdir())) == 1


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(compile_cache, "MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        compile_cache.write(key, bytes(1000))
        os.utime(folder / f"{key}.compiled", (age, age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    compile_cache.read("a")
    compile_cache.write("d", bytes(1000))
    compile_cache.write("huge", bytes(4000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_a_reader_among_writers_sees_whole_entries(folder):
    contents = [bytes([number]) * 300_000 for number in range(40)]

    def write_and_read(content):
        compile_cache.write("key", content)
        return compile_cache.read("key")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, contents)) <= set(contents)
    assert len(list(folder.iterdir())) == 1


def test_nothing_reports_to_openvinos_makers(tmp_path):
    """A stand-in for the reporter, which sends nothing, leaves a file if it is so much as imported."""
    (tmp_path / "openvino_telemetry").mkdir()
    (tmp_path / "openvino_telemetry" / "__init__.py").write_text(
        "import pathlib; pathlib.Path(__file__).with_name('touched').touch(); raise ImportError"
    )
    touched, with_stand_in = tmp_path / "openvino_telemetry" / "touched", {"PYTHONPATH": str(tmp_path)}
    code = """
import sys, unetkit
run, data, out = sys.argv[1:]
unetkit.load(run).predict(f"{data}/images/case_0.png", device="cpu")
unetkit.export(run, f"{out}/model.onnx")
unetkit.optimize(run, data, f"{out}/small.safetensors", tolerance=0.5)
assert not {"onnxruntime", "nncf", "openvino_telemetry"} & sys.modules.keys()
import openvino
assert "CPU" in openvino.Core().available_devices and openvino.convert_model(f"{out}/model.onnx")
"""
    python(code, STORED / "run", STORED / "data", tmp_path, UNETKIT_CACHE=str(tmp_path), **with_stand_in)
    assert not touched.exists()
    python("import openvino", **with_stand_in)
    assert touched.exists()


def test_a_strip_one_stride_wide_is_right_at_the_default_precision(pictures, tmp_path):
    config = {"network": {"widths": [16, 32, 64, 128]}, "training": {"patch": [32, 32], "batch": 4}}
    model = unetkit.train(pictures, tmp_path, model="unet", steps=20, config=config)
    for width in (5, 8, 16):
        images = noise(1, 1, 500, width)
        np.testing.assert_allclose(opened(model)(images), plain_probabilities(model, images), atol=0.05)
