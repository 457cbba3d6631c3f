"""Peak memory and time of the whole `predict` command, against the size of a generated input.

    python benchmarks/memory.py ct [--slices 100 1000] [--only coarse]
    python benchmarks/memory.py slide [--sides 7500 15000 30000]

The weights are random, scaled so that every class wins somewhere. On the scan's own grid and for the slide,
the network is tiny, so that two cores finish in minutes and the rest of the pipeline is what is measured.
Each model is compiled before it is timed. Needs Linux, the `dev` extra and 2 GB of temporary space.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import tifffile
from read_series import SIDE, write_series
from runs import table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import models
import peaks

import unetkit

SPACING_MM, TILE = (0.5, 0.7, 0.7), 512
CT = {"normalisation": [{"kind": "window", "low": -200, "high": 300, "mean": 40, "std": 100}]}
COARSE = {"spacing_mm": (3, 3, 3), "assumed_spacing_mm": SPACING_MM}
USUAL, TINY = {"widths": (16, 32, 64, 128)}, {"widths": (4, 4)}
BIPLANE = {"planes": {"axial": 0.5, "coronal": 0.5}}
LARGEST = {"clean_up": {"largest_component": True}}
CT_MODELS = {
    "3D, coarse": USUAL | {"patch": 48, "grid": CT | COARSE, "prediction": LARGEST},
    "biplane, coarse": USUAL | {"network_dims": 2, "grid": CT | COARSE, "prediction": BIPLANE},
    "3D, native": TINY | {"patch": 48, "grid": CT},
    "slice-wise, native": TINY | {"network_dims": 2, "grid": CT | {"neighbour_slices": 1}},
    "biplane, native": TINY | {"network_dims": 2, "grid": CT, "prediction": BIPLANE},
}


def ct_slice(index: int) -> np.ndarray:
    """Air around a body of smoothly changing tissue, in Hounsfield units."""
    y, x = np.ogrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    tissue = 40 + 150 * np.sin(7 * x + index / 40) * np.cos(5 * y - index / 55)
    return np.where(x**2 + 1.6 * y**2 < 0.8, tissue, -1000).astype(np.int16)


def write_scans(folder: Path, slices: int) -> dict[str, Path]:
    series, nifti = folder / f"series_{slices}", folder / f"scan_{slices}.nii.gz"
    series.mkdir()
    write_series(series, slices, lambda index: (ct_slice(index) + 1024).astype(np.uint16))
    volume = np.stack([ct_slice(index) for index in range(slices)])
    nibabel.save(nibabel.Nifti1Image(volume.T, np.diag([*SPACING_MM[::-1], 1])), nifti)
    return {"NIfTI": nifti, "DICOM": series}


def write_slide(path: Path, side: int) -> Path:
    """A tiled RGB TIFF with JPEG compression, as slide scanners write."""
    kinds = [np.dstack([models.blobs((TILE, TILE), seed + c) for c in range(3)]) for seed in range(7)]
    tiles = (kinds[number % len(kinds)] for number in range((-(-side // TILE)) ** 2))
    options = {"tile": (TILE, TILE), "compression": "jpeg", "photometric": "rgb", "bigtiff": True}
    tifffile.imwrite(path, tiles, shape=(side, side, 3), dtype=np.uint8, **options)
    return path


def ready(model: unetkit.Model, folder: Path) -> Path:
    model.predictor()
    model.save(folder / "model.safetensors")
    return folder / "model.safetensors"


def predicted(model: Path, source: Path, *options: str) -> peaks.Run:
    run = peaks.measured("predict", model, source, "--out", model.parent / "masks", *options)
    if run.status:
        sys.exit(run.errors)
    shutil.rmtree(model.parent / "masks")
    return run


def ct_rows(folder: Path, counts: list[int], only: str) -> list[dict]:
    scans, rows = {count: write_scans(folder, count) for count in counts}, []
    for number, (name, settings) in enumerate(CT_MODELS.items()):
        for turn, classes in enumerate((3, 30) if only in name else (), start=number):
            model = ready(models.untrained(dims=3, classes=classes - 1, **settings), folder)
            kind = ("NIfTI", "DICOM")[turn % 2]
            rows.append({"Model": name, "Classes": classes, "Input": kind})
            for count in counts:
                run = predicted(model, scans[count][kind])
                rows[-1][f"{count} slices"] = f"{run.seconds:.1f} s, {run.peak_mib:.0f} MiB"
            print(rows[-1], file=sys.stderr)
    return rows


def slide_rows(folder: Path, sides: list[int]) -> list[dict]:
    model, rows = ready(models.untrained(grid={"normalisation": [{"kind": "zscore"}] * 3}), folder), []
    for side in sides:
        run = predicted(model, write_slide(folder / "slide.tif", side), "--format", "ome-zarr")
        speed = f"{1e9 * run.seconds / side**2:.0f}"
        rows.append(
            {
                "Side": side,
                "Time": f"{run.seconds:.1f} s",
                "ms a megapixel": speed,
                "Peak": f"{run.peak_mib:.0f} MiB",
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["ct", "slide"])
    parser.add_argument("--slices", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--sides", type=int, nargs="+", default=[7500, 15000, 30000])
    parser.add_argument("--only", default="", help="the CT models whose name holds this")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = (
            ct_rows(folder, given.slices, given.only)
            if given.part == "ct"
            else slide_rows(folder, given.sides)
        )
    table(given.part, rows)


if __name__ == "__main__":
    main()
