"""Time and peak memory of reading, checking and preprocessing, at one size and at ten times that.

python benchmarks/check_scale.py     needs Linux and 1 GB of temporary space
"""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import PIL.Image
import read_series
import runs

import unetkit
from unetkit import io
from unetkit.dataset.loading import load_dataset
from unetkit.dataset.source import as_source
from unetkit.errors import raise_faults
from unetkit.preprocessing.normalisation import Window, ZScore
from unetkit.preprocessing.preprocess import Preprocessing
from unetkit.preprocessing.targets import Targets
from unetkit.training.store import PreprocessedCases
from unetkit.util.spill_cache import SpillCache

SIDE = 128
PICTURES = Preprocessing(image_dims=2, normalisation=(ZScore(),) * 3)
CT = Preprocessing(
    image_dims=3,
    normalisation=(Window(low=-200, high=200, mean=0, std=200),),
    spacing_mm=(2, 2, 2),
    assumed_spacing_mm=(0.5, 0.7, 0.7),
)


def write_pictures(root: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    y, x = np.ogrid[:SIDE, :SIDE]
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for number in range(count):
        row, column, radius = rng.integers(20, SIDE // 2, 3)
        mask = (y - row) ** 2 + (x - column) ** 2 < radius**2
        image = rng.integers(0, 128, (SIDE, SIDE, 3), dtype=np.uint8) + np.uint8(100) * mask[..., None]
        PIL.Image.fromarray(image).save(root / "images" / f"{number}.jpg")
        PIL.Image.fromarray(mask).save(root / "masks" / f"{number}_mask.png", compress_level=1)


def write_scan(root: Path, slices: int) -> None:
    series = root / "images" / "scan"
    series.mkdir(parents=True)
    read_series.write_series(series, slices)
    image = io.read(series)
    mask = np.zeros(image.spatial_shape, np.uint8)
    mask[slices // 4 : slices // 2, 100:300, 150:400] = 1
    io.write_mask(root / "labels" / "scan.nii.gz", image.with_array(mask))


def measure(root: Path, settings: Preprocessing, memory_bytes: int) -> dict:
    began = time.perf_counter()
    found = load_dataset(as_source(root), memory_bytes)
    raise_faults(found.faults)
    checked = time.perf_counter()
    with tempfile.TemporaryDirectory() as cache:
        PreprocessedCases(settings, Targets(found.scheme), SpillCache(Path(cache), memory_bytes)).fill(
            found, ["axial"]
        )
        prepared = time.perf_counter()
    return {
        "Read and check": f"{checked - began:.1f} s",
        "Preprocess": f"{prepared - checked:.1f} s",
        "Peak memory": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024:,} MB",
    }


def write_record(root: Path) -> None:
    unetkit.check(root, root / "checked")


def time_check(data: Path) -> dict:
    began, began_cpu = time.perf_counter(), time.process_time()
    raise_faults(unetkit.check(data).to_dict()["faults"])
    return {
        "Time": f"{time.perf_counter() - began:.1f} s",
        "CPU time": f"{time.process_time() - began_cpu:.1f} s",
    }


def compare_with_record(count: int = 20_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        runs.in_fresh_process(write_pictures, root, count)
        runs.in_fresh_process(write_record, root)
        sources = {"the folder": root, "its record": root / "checked/dataset.yaml"}
        rows = [{"From": name} | runs.in_fresh_process(time_check, data) for name, data in sources.items()]
    runs.table(f"Checking {count:,} pictures of {SIDE}×{SIDE}", rows)


def main() -> None:
    compare_with_record()
    rows = []
    jobs = [
        (f"{count:,} pictures of {SIDE}×{SIDE}", write_pictures, count, PICTURES) for count in (1000, 10_000)
    ]
    jobs += [(f"a DICOM series of 512×512×{count}", write_scan, count, CT) for count in (100, 1000)]
    for name, write, count, settings in jobs:
        with tempfile.TemporaryDirectory() as folder:
            runs.in_fresh_process(write, Path(folder), count)
            for kept, memory_bytes in {"in memory": 2**31, "on disk": 0}.items():
                found = runs.in_fresh_process(measure, Path(folder), settings, memory_bytes)
                rows.append({"Data": name, "Kept": kept} | found)
    runs.table("Reading, checking and preprocessing", rows)


if __name__ == "__main__":
    main()
