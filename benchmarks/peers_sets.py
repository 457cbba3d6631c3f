"""What the peers share: each set's files, the step from classes to a finished mask, and the clock."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image
from scipy import ndimage

# MONAI can load ONNX Runtime, timm the hub's client, and nnU-Net Weights & Biases.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "nnUNet_wandb_enabled": "0"}
os.environ.update(NO_TELEMETRY)

INTERIOR, BORDER = 1, 2
SMALLEST_SEED, SMALLEST_OBJECT = 3, 10  # pixels


@dataclass(frozen=True)
class Set:
    images: str  # a glob below train/ or test/
    label: str  # likewise, given the case's name
    classes: int = 2  # with the background
    modality: str = "RGB"
    instances: bool = False  # learned as interior and border, as in Caicedo et al. 2019
    one_object: bool = False

    @property
    def volumes(self) -> bool:
        return self.modality != "RGB"

    def image_files(self, folder: Path) -> dict[str, Path]:
        files = {file.name.split(".")[0]: file for file in sorted(folder.glob(self.images))}
        if not files:
            raise SystemExit(f"{folder} holds no {self.images}.")
        return files

    def label_file(self, folder: Path, case: str) -> Path:
        (file,) = folder.glob(self.label.format(case))
        return file

    def read_image(self, file: Path) -> np.ndarray:
        """Channels come first."""
        if self.volumes:
            return nibabel.load(file).get_fdata(dtype=np.float32)[None]
        return np.moveaxis(np.array(Image.open(file).convert("RGB")), -1, 0)

    def read_classes(self, file: Path) -> np.ndarray:
        if self.volumes:
            return np.asarray(nibabel.load(file).dataobj).astype(np.uint8)
        if self.instances:
            return interiors_and_borders(np.array(Image.open(file)))
        return (np.array(Image.open(file).convert("L")) > 127).astype(np.uint8)

    def write_mask(self, classes: np.ndarray, image: Path, masks: Path) -> None:
        masks.mkdir(parents=True, exist_ok=True)
        classes = classes.astype(np.uint8)
        if self.one_object:
            classes = classes * largest_part(classes > 0)
        if self.volumes:
            nibabel.save(nibabel.Nifti1Image(classes, nibabel.load(image).affine), masks / image.name)
        else:
            mask = objects(classes) if self.instances else classes * 255
            Image.fromarray(mask).save(masks / f"{image.stem}.png")


SETS = {
    "chase": Set("*.jpg", "{}_1stHO.png"),
    "nuclei": Set("images/*.png", "labels/{}.png", classes=3, instances=True),
    "isic": Set("Data/*.jpg", "GroundTruth/{}_Segmentation.png", one_object=True),
    "kvasir": Set("images/*.jpg", "masks/{}.jpg"),
    "hippocampus": Set("images*/*.nii.gz", "labels*/{}.nii.gz", classes=3, modality="MRI", one_object=True),
    "liver": Set("images*/*.nii.gz", "labels*/{}.nii.gz", classes=3, modality="CT", one_object=True),
}


def interiors_and_borders(instances: np.ndarray) -> np.ndarray:
    """An object's border is its outer two pixels."""
    disc = ndimage.iterate_structure(ndimage.generate_binary_structure(2, 1), 2)
    low, high = (rank(instances, footprint=disc) for rank in (ndimage.minimum_filter, ndimage.maximum_filter))
    return (np.where(low == high, INTERIOR, BORDER) * (instances > 0)).astype(np.uint8)


def objects(classes: np.ndarray) -> np.ndarray:
    """Each interior grows through the border. What none of them reaches is an object of its own."""
    from skimage.segmentation import relabel_sequential, watershed

    seeds = without_small(ndimage.label(classes == INTERIOR)[0], SMALLEST_SEED)
    grown = watershed(ndimage.distance_transform_edt(seeds == 0), seeds, mask=classes > 0)
    unreached = ndimage.label((classes > 0) & (grown == 0))[0]
    labels = np.where(unreached > 0, unreached + grown.max(), grown)
    return relabel_sequential(without_small(labels, SMALLEST_OBJECT))[0].astype(np.uint16)


def without_small(labels: np.ndarray, smallest: int) -> np.ndarray:
    return labels * (np.bincount(labels.ravel()) >= smallest)[labels]


def largest_part(mask: np.ndarray) -> np.ndarray:
    parts, count = ndimage.label(mask)
    return parts == np.bincount(parts[mask]).argmax() if count else mask


def shares_spent(deadline: float) -> Iterator[float]:
    """The share of the time that is spent before each step: one at least, the last ending nearest to it."""
    began, steps = time.time(), 1
    yield 0.0
    while (now := time.time()) + (now - began) / steps / 2 < deadline:
        yield (now - began) / (deadline - began)
        steps += 1


def call(command: list[object], run: Path, environment: dict[str, str]) -> None:
    """Run a peer's command. Its chatter goes to `run/log.txt`, and the end of that is shown if it fails."""
    run.mkdir(parents=True, exist_ok=True)
    log = run / "log.txt"
    with log.open("a") as file:
        words = [str(word) for word in command]
        done = subprocess.run(words, env=os.environ | environment, stdout=file, stderr=subprocess.STDOUT)
    if done.returncode:
        print(log.read_text(errors="replace")[-3000:], file=sys.stderr)
    done.check_returncode()


def timed_training(
    script: str, name: str, folder: Path, run: Path, seconds: float, seed: int, environment: dict[str, str]
) -> float:
    """The wall clock of a new process, in which `script` hands these to its `fit`: see `fit_arguments`."""
    began = time.time()
    call([sys.executable, script, name, folder, run, began + seconds, seed], run, environment)
    return time.time() - began


def fit_arguments() -> tuple[str, Path, Path, float, int]:
    name, folder, run, deadline, seed = sys.argv[1:]
    return name, Path(folder), Path(run), float(deadline), int(seed)
