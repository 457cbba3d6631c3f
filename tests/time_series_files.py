"""Time series as other programs write them."""

import nibabel
import numpy as np
import tifffile
import zarr

AFFINE = np.diag([1.5, 1.5, 8.0, 1.0])


def save_cine(path, array_xyzt, unit="msec", step=40.0):
    image = nibabel.Nifti1Image(array_xyzt, AFFINE)
    image.header.set_xyzt_units("mm", unit)
    image.header.set_zooms((1.5, 1.5, 8.0, step))
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def save_movie(path, array, axes="TYX", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.name.endswith(".ome.tif"):
        metadata = {"axes": axes, "TimeIncrement": 0.5, "TimeIncrementUnit": "min"}
        tifffile.imwrite(path, array, metadata=metadata, photometric="minisblack", **options)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, array, imagej=True, metadata={"axes": axes, "finterval": 30}, **options)
    else:
        kinds = {"T": {"type": "time", "unit": "minute"}, "C": {"type": "channel"}}
        described = [{"name": each.lower()} | kinds.get(each, {"type": "space"}) for each in axes]
        scale = {"type": "scale", "scale": [0.5] + [1.0] * (len(axes) - 1)}
        image = {"axes": described, "datasets": [{"path": "0", "coordinateTransformations": [scale]}]}
        group = zarr.open_group(
            path, mode="w", attributes={"ome": {"version": "0.5", "multiscales": [image]}}
        )
        group.create_array("0", data=array)
    return path


def beating_heart(count=10, shape=(20, 20, 6)):
    """Return the labels of two nested balls that shrink and grow again, with time last."""
    distance = np.linalg.norm(np.indices(shape).T - np.divide(shape, 2), axis=-1).T
    radii = [5 + abs(count // 2 - index) / 2 for index in range(count)]
    return np.stack([(distance < r).astype(np.uint8) + (distance < r - 2) for r in radii], axis=-1)
