"""Tiny stand-ins for the files and folders that the manual's examples name."""

import json
import shutil

import numpy as np
import PIL.Image
import samples
import tifffile
import yaml
from data_files import save_seg, save_series

import unetkit
from unetkit import io


def lay_out(folder, run):
    """Every name leads to the same kind of scans, which the model in `run` has learned."""
    data = samples.write_scans(folder / "data")
    test = samples.write_scans(data / "test", count=2, seed=1)
    copies = {
        run: ("run", "run_3d", "run_biplane"),
        test: ("held",),
        test / "images": ("scans", "new_scans", "Task03_Liver/imagesTs"),
        test / "labels": ("truth", "masks"),
        data / "images": ("Task03_Liver/imagesTr",),
        data / "labels": ("Task03_Liver/labelsTr",),
    }
    for source, names in copies.items():
        for name in names:
            shutil.copytree(source, folder / name)
    shutil.copy(test / "images" / "scan_0.nii.gz", folder / "scan.nii.gz")
    (folder / "mine.yaml").write_text(yaml.safe_dump(samples.TINY_3D))
    _other_formats(folder)
    _retinas(folder)
    _structure_sets(folder)
    _microscopy(folder)


def _other_formats(folder):
    values, labels, _ = samples.scan(np.random.default_rng(2))
    tifffile.imwrite(folder / "slide.ome.tif", values, metadata={"axes": "ZYX"})
    io.write_probabilities(folder / "volume.ome.zarr", unetkit.Image(values, "zyx"))
    save_seg(folder / "seg.dcm", save_series(folder / "ct_series", values + 1000), {"organ": labels})
    for number in (1, 2):
        save_series(folder / "exam", values[:3] + 1000, number=number, name=f"{number}_{{}}.dcm")


def _structure_sets(folder):
    """Two hospitals have different names for the left lung."""
    for number in range(6):
        values, labels, _ = samples.scan(np.random.default_rng(number))
        patient = folder / ("plans" if number < 4 else "held_plans") / f"patient{number}"
        save_series(patient / "CT", values + 1000, patient=f"P{number}")
        names = {1: "Lung_L" if number % 2 else "Left lung", 2: "GTV"}
        io.write_mask(patient / "RS.rtstruct.dcm", io.read(patient / "CT").with_array(labels), names)


def _microscopy(folder):
    """Two-channel pictures with numbered nuclei, a time-lapse, and a slide with one outlined region."""
    rng, names = np.random.default_rng(3), {"Channel": {"Name": ["DAPI", "GFP"]}}
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    for number in range(4):
        picture, objects = samples.discs(rng)
        samples.save(folder / "nuclei" / "masks" / f"well{number}.png", objects)
        (folder / "nuclei" / "images").mkdir(exist_ok=True)
        path = folder / "nuclei" / "images" / f"well{number}.ome.tif"
        tifffile.imwrite(path, np.stack([picture, picture // 2]), metadata={"axes": "CYX"} | names | sizes)
    movie = np.stack([[samples.discs(rng)[0]] * 2 for _ in range(3)])
    tifffile.imwrite(
        folder / "movie.ome.tif", movie, metadata={"axes": "TCYX", "TimeIncrement": 30} | names | sizes
    )
    (folder / "slides").mkdir()
    tissue, header = rng.integers(0, 255, (320, 320, 3), np.uint8), "Aperio Image Library|MPP = 0.5"
    for path in (folder / "slides" / "a.svs", folder / "new.svs"):
        tifffile.imwrite(path, tissue, tile=(64, 64), description=header, metadata=None)
    ring = {"type": "Polygon", "coordinates": [[[90, 90], [200, 100], [150, 220], [90, 90]]]}
    tumour = {"type": "Feature", "geometry": ring, "properties": {"classification": {"name": "Tumor"}}}
    (folder / "slides" / "a.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": [tumour]})
    )


def _retinas(folder):
    """Laid out as DRIVE and CHASE_DB1 are."""
    inside = np.pad(np.full((40, 48), 255, np.uint8), 4)
    for number, part in enumerate(["test"] * 3 + ["training"] * 4, start=1):
        rng, drive, name = np.random.default_rng(number), folder / "DRIVE" / part, f"{number:02}"
        lines = np.zeros(inside.shape, np.uint8)
        lines[rng.integers(6, 42, 2)] = lines[:, rng.integers(6, 50, 2)] = 255
        lines &= inside
        levels = inside[..., None] * 0.7 - lines[..., None] * 0.4 + rng.uniform(0, 40, (48, 56, 3))
        picture = levels.astype(np.uint8)
        samples.save(drive / "images" / f"{name}_{part}.tif", picture)
        samples.save(drive / "1st_manual" / f"{name}_manual1.gif", lines)
        samples.save(drive / "mask" / f"{name}_{part}_mask.gif", inside)
        if part == "test":
            second = PIL.Image.fromarray(lines // 255)
            second.putpalette([4, 2, 4, 252, 254, 252])
            (drive / "2nd_manual").mkdir(exist_ok=True)
            second.save(drive / "2nd_manual" / f"{name}_manual2.gif")
        samples.save(folder / "CHASEDB1" / f"Image_{name}L.jpg", picture)
        for observer in ("1stHO", "2ndHO"):
            samples.save(folder / "CHASEDB1" / f"Image_{name}L_{observer}.png", lines > 0)
