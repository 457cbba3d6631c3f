"""nnU-Net v2 on the CPU, with its polynomial schedule fitted to a wall clock.

The fingerprint, plan, preprocessing, augmentation, network, loss, optimiser and predictor are its own, in
float32 as it runs on a CPU. It learns from all cases and spends no time on validation. Putting the files
into its layout is not timed.

    train("chase", data / "train", run, seconds=1)  # a model of one step, in run/results
    inputs = write_inputs("chase", data / "test", run / "inputs")
    nnunetv2_predict("chase", run, inputs, run / "predicted", "--disable_tta")
"""

import json
import os
import shutil
import sys
from pathlib import Path

import nibabel
import numpy as np
import peers_sets
from peers_sets import SETS
from PIL import Image

LIBRARIES = ("nnunetv2", "torch")
DATASET_ID, DATASET = 1, "Dataset001_Benchmark"
UNMIRRORED = {"kvasir", "liver"}  # 4 or 8 passes over their test/ would take two cores many minutes
SAVING_SECONDS = 2


def train(name: str, folder: Path, run: Path, seconds: float, seed: int = 0) -> float:
    """Train on `folder`, for one step at least, and give the wall clock."""
    raw = run / "raw" / DATASET
    write_raw(name, folder, raw)
    return peers_sets.timed_training(__file__, name, raw, run, seconds, seed, environment(run))


def predict(name: str, folder: Path, run: Path, masks: Path) -> None:
    data, predicted = SETS[name], run / "predicted"
    options = ["-npp", 0, "-nps", 0, *(["--disable_tta"] if name in UNMIRRORED else [])]
    nnunetv2_predict(name, run, write_inputs(name, folder, run / "inputs"), predicted, *options)
    for case, image in data.image_files(folder).items():
        file = predicted / f"{case}{ending(name)}"
        data.write_mask(
            np.array(nibabel.load(file).dataobj if data.volumes else Image.open(file)), image, masks
        )


def nnunetv2_predict(name: str, run: Path, inputs: Path, out: Path, *options: object) -> None:
    """The installed command, with its defaults but for `options`."""
    model = ["-d", DATASET_ID, "-c", configuration(name), "-f", "all", "-device", "cpu"]
    command = Path(sys.executable).with_name("nnUNetv2_predict")
    peers_sets.call([command, "-i", inputs, "-o", out, *model, *options], run, environment(run))


def configuration(name: str) -> str:
    return "3d_fullres" if SETS[name].volumes else "2d"


def ending(name: str) -> str:
    return ".nii.gz" if SETS[name].volumes else ".png"


def environment(run: Path) -> dict[str, str]:
    import torch

    folders = {f"nnUNet_{part}": str((run / part).resolve()) for part in ("raw", "preprocessed", "results")}
    return folders | {"nnUNet_def_n_proc": str(torch.get_num_threads())}


def write_inputs(name: str, folder: Path, inputs: Path) -> Path:
    """The images of `folder`, named and encoded as nnU-Net wants them."""
    inputs.mkdir(parents=True, exist_ok=True)
    for case, image in SETS[name].image_files(folder).items():
        target = inputs / f"{case}_0000{ending(name)}"
        if SETS[name].volumes:
            shutil.copyfile(image, target)
        else:
            Image.open(image).convert("RGB").save(target, compress_level=1)
    return inputs


def write_raw(name: str, folder: Path, raw: Path) -> None:
    data, labels = SETS[name], raw / "labelsTr"
    write_inputs(name, folder, raw / "imagesTr")
    labels.mkdir(exist_ok=True)
    cases = data.image_files(folder)
    for case in cases:
        label, target = data.label_file(folder, case), labels / f"{case}{ending(name)}"
        if data.volumes:
            shutil.copyfile(label, target)
        else:
            Image.fromarray(data.read_classes(label)).save(target)
    description = {
        "channel_names": dict(enumerate([data.modality] if data.volumes else "RGB")),
        "labels": {"background": 0} | {f"class {value}": value for value in range(1, data.classes)},
        "numTraining": len(cases),
        "file_ending": ending(name),
    }
    (raw / "dataset.json").write_text(json.dumps(description))


def fit(name: str, _raw: Path, run: Path, deadline: float, seed: int) -> None:
    import torch
    from nnunetv2.experiment_planning import plan_and_preprocess_api as stages
    from nnunetv2.run.run_training import get_trainer_from_args

    cores = torch.get_num_threads()
    stages.extract_fingerprint_dataset(DATASET_ID, num_processes=cores, verbose=False)
    stages.plan_experiment_dataset(DATASET_ID)
    stages.preprocess_dataset(DATASET_ID, configurations=[configuration(name)], num_processes=[cores])

    # Workers that augment would fight the network for its cores. The planner cannot take this value.
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    torch.set_num_threads(cores)
    torch.manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002 (the generator that nnU-Net draws from)
    trainer = get_trainer_from_args(DATASET, configuration(name), "all", device=torch.device("cpu"))
    trainer.on_train_start()
    trainer.network.train()
    steps = 0
    for spent in peers_sets.shares_spent(deadline - SAVING_SECONDS):
        trainer.lr_scheduler.step(spent * trainer.num_epochs)
        loss = trainer.train_step(next(trainer.dataloader_train))["loss"]
        steps += 1
        print(f"step {steps}, {spent:.0%} of the time, loss {loss:.3f}", flush=True)
    trainer.on_train_end()

    patch = "×".join(map(str, trainer.configuration_manager.patch_size))
    mirroring = "no mirroring" if name in UNMIRRORED else "mirroring"
    settings = f"{configuration(name)}, {trainer.batch_size} patches of {patch}, float32, {mirroring}"
    (run / "training.json").write_text(json.dumps({"steps": steps, "settings": settings}))


if __name__ == "__main__":
    fit(*peers_sets.fit_arguments())
