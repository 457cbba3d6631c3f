"""Time reading and writing each outline format, beside the usual library where there is one.

    python benchmarks/outlines.py [--objects 1000 10000 100000] [--memory]

Times are CPU seconds from file to label array, or back. Peers that are not installed are left out: they are
pycocotools, roifile with scikit-image, shapely with scikit-image, and rt-utils. A peer runs only up to
`--peer-limit` objects, because pycocotools takes a whole picture for each object.
"""

import argparse
import contextlib
import json
import math
import tempfile
import time
import tracemalloc
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
import pydicom
from scipy import ndimage
from skimage import draw, measure

from unetkit import io

CELL = 16
ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)


def nuclei(count):
    """Return a picture of numbered discs, and a polygon of 24 corners for each."""
    side = math.ceil(count**0.5)
    disc = np.hypot(*np.indices((CELL, CELL)) - 7.5) < 6
    numbers = np.arange(1, side**2 + 1, dtype=np.uint32).reshape(side, side)
    centres = np.column_stack(np.divmod(np.arange(count), side))[:, None, ::-1] * CELL + 8
    polygons = (centres + 6 * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])).round(2)
    array = np.kron(numbers * (numbers <= count), disc)
    return io.Image(array, "yx", stated_labels=io.StatedLabels("instances", (), 0)), polygons.tolist()


def write_other_formats(folder, mask, polygons):
    """Write the formats that unetkit only reads."""
    shapes = [{"label": "nucleus", "points": each, "shape_type": "polygon"} for each in polygons]
    (folder / "labelme.json").write_text(json.dumps({"shapes": shapes, "imagePath": "a.png"}))
    regions = ("".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in each) for each in polygons)
    text = "".join(f"<Region><Vertices>{each}</Vertices></Region>" for each in regions)
    (folder / "aperio.xml").write_text(f"<Annotations><Annotation>{text}</Annotation></Annotations>")
    rows, width = ["id,rle rows"], mask.array.shape[1]
    for ys, xs in ndimage.find_objects(mask.array):
        inside = mask.array[ys, xs] > 0
        firsts = np.arange(ys.start, ys.stop) * width + xs.start + inside.argmax(axis=1) + 1
        rows.append("a," + " ".join(map(str, np.column_stack([firsts, inside.sum(axis=1)]).ravel().tolist())))
    (folder / "kaggle.csv").write_text("\n".join(rows))


def write_series(folder, shape):
    folder.mkdir()
    uids = {
        key: pydicom.uid.generate_uid()
        for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    for depth in range(shape[0]):
        dataset = pydicom.Dataset()
        dataset.set_pixel_data(np.zeros(shape[1:], np.int16), "MONOCHROME2", 16)
        dataset.update(uids | {"SOPClassUID": pydicom.uid.CTImageStorage, "Modality": "CT", "PatientID": "1"})
        dataset.update(
            {"StudyDate": "20200101", "StudyTime": "120000", "StudyID": "1", "PixelSpacing": [1, 1]}
        )
        dataset.update({"ImagePositionPatient": [0, 0, depth], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]})
        dataset.save_as(folder / f"{depth}.dcm", enforce_file_format=True)
    return io.read(folder)


def contours(array):
    for number, box in enumerate(ndimage.find_objects(array), start=1):
        ring = measure.find_contours(np.pad(array[box] == number, 1), 0.5)[0]
        yield (ring + np.array([box[0].start, box[1].start]) - 0.5)[:, ::-1]


def filled(rings, shape):
    out = np.zeros(shape, np.uint32)
    for number, ring in enumerate(rings, start=1):
        out[draw.polygon(ring[:, 1] - 0.5, ring[:, 0] - 0.5, shape)] = number
    return out


def roifile_write(path, array):
    import roifile

    roifile.roiwrite(path, map(roifile.ImagejRoi.frompoints, contours(array)), mode="w")


def roifile_read(path, shape):
    import roifile

    return filled((roi.coordinates() for roi in roifile.roiread(path)), shape)


def shapely_write(path, array):
    import shapely

    shapes = (shapely.geometry.mapping(shapely.Polygon(ring)) for ring in contours(array))
    path.write_text(json.dumps([{"type": "Feature", "geometry": each} for each in shapes]))


def shapely_read(path, shape):
    import shapely

    return filled(map(shapely.get_coordinates, shapely.from_geojson(path.read_text()).geoms), shape)


def pycocotools_write(path, array):
    from pycocotools.mask import encode

    plane, found = np.zeros(array.shape, np.uint8, order="F"), []
    for number, box in enumerate(ndimage.find_objects(array), start=1):
        plane[box] = array[box] == number
        found.append(encode(plane)["counts"].decode())
        plane[box] = 0
    path.write_text(json.dumps(found))


def pycocotools_read(path, shape):
    from pycocotools.coco import COCO

    with contextlib.redirect_stdout(StringIO()):
        coco, out = COCO(path), np.zeros(shape, np.uint32)
    for number, annotation in coco.anns.items():
        x, y, width, height = annotation["bbox"]
        box = np.s_[y : y + height, x : x + width]
        out[box][coco.annToMask(annotation)[box] > 0] = number
    return out


def rt_utils_write(path, series, array):
    from rt_utils import RTStructBuilder

    structures = RTStructBuilder.create_new(str(series))
    structures.add_roi(mask=np.moveaxis(array, 0, -1) > 0, name="a")
    with contextlib.redirect_stdout(StringIO()):
        structures.save(str(path))


def rt_utils_read(path, series):
    from rt_utils import RTStructBuilder

    return RTStructBuilder.create_from(str(series), str(path)).get_roi_mask_by_name("a")


def jobs(folder, count):
    """Yield the name of each job, our call, and the peer's name and call if there is a peer."""
    mask, polygons = nuclei(count)
    array, other = mask.array, folder / "peer.zip"
    for name, suffix, peer, write, read in [
        ("GeoJSON", ".geojson", "shapely", shapely_write, shapely_read),
        ("ImageJ", ".zip", "roifile", roifile_write, roifile_read),
        ("COCO", ".coco.json", "pycocotools", pycocotools_write, pycocotools_read),
    ]:
        path = folder / f"a{suffix}"
        yield f"write {name}", partial(io.write_mask, path, mask), peer, partial(write, other, array)
        yield f"read {name}", partial(io.read_mask, path, mask), peer, partial(read, path, array.shape)
    write_other_formats(folder, mask, polygons)
    for name in ("labelme.json", "aperio.xml", "kaggle.csv"):
        yield f"read {Path(name).stem}", partial(io.read_mask, folder / name, mask), "", None

    # A structure of 100 slices with `count` contours in all. Both sides read the series, as rt-utils must.
    plane = (nuclei(count // 100)[0].array > 0).astype(np.uint8)
    volume = np.stack([np.pad(plane, (0, max(512 - len(plane), 0)))] * 100)
    series, path = folder / "ct", folder / "a.rtstruct.dcm"
    scan = write_series(series, volume.shape).with_array(volume)

    def write_ours():
        io.write_mask(path, io.read(series).with_array(volume), {1: "a"})

    yield (
        "write RTSTRUCT",
        write_ours,
        "rt-utils",
        partial(rt_utils_write, folder / "peer.dcm", series, volume),
    )
    yield (
        "read RTSTRUCT",
        lambda: io.read_mask(path, io.read(series)),
        "rt-utils",
        partial(rt_utils_read, path, series),
    )
    if count <= 10_000:  # Each contour takes about 100 triangles.
        yield "write STL", partial(io.write_mask, folder / "a.stl", scan), "", None
        yield "read STL", partial(io.read_mask, folder / "a.stl", scan), "", None


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--peer-limit", type=int, default=10_000)
    parser.add_argument("--memory", action="store_true", help="report the peak of allocations, and no times")
    arguments = parser.parse_args()
    for at, count in enumerate([100, *arguments.objects]):  # The first round only imports everything.
        with tempfile.TemporaryDirectory() as folder:
            for name, ours, peer, theirs in jobs(Path(folder), count):
                if arguments.memory:
                    tracemalloc.start()
                    ours()
                    result = f"{tracemalloc.get_traced_memory()[1] / 2**20:8.0f} MiB"
                    tracemalloc.stop()
                else:
                    result = f"{(own := seconds(ours)):8.3f} s"
                    if theirs and count <= arguments.peer_limit:
                        with contextlib.suppress(ImportError):
                            result += f"  {peer} {(taken := seconds(theirs)):.3f} s, {taken / own:.1f}x"
                if at:
                    print(f"{count:>8,} {name:<16}{result}", flush=True)


if __name__ == "__main__":
    main()
