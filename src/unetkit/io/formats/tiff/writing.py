"""Writing TIFF so that ImageJ and OME readers find its axes, spacing and channel names."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from unetkit.geometry.image import Image
from unetkit.io import statement
from unetkit.io.formats.tiff.metadata import statement_line
from unetkit.io.names import suffix


def write_tiff(path: Path, image: Image) -> None:
    """Write an ImageJ stack or OME-TIFF. Unusual axis orders fit only tifffile's own metadata."""
    array, axes = image.array, image.axes.upper()
    if "C" in axes:
        array, axes = np.moveaxis(array, -1, -3), axes[:-3] + "C" + axes[-3:-1]
    spacing_mm = dict(zip(image.spatial_axes, image.spacing, strict=True)) if image.spacing else {}
    stated, names = statement.encode(image), list(image.channel_names or ())
    metadata: dict[str, Any] = {"axes": axes}
    options: dict[str, Any] = {"ome": False}
    if image.spatial_axes not in ("yx", "zyx"):
        metadata |= {"spacing_mm": spacing_mm, statement.KEY: stated}
    elif ".ome" in suffix(path) or array.dtype == np.uint32 or array.nbytes >= 2**31:
        options = {"ome": True, "bigtiff": array.nbytes >= 2**31}
        metadata |= {f"PhysicalSize{axis.upper()}": size * 1000 for axis, size in spacing_mm.items()}
        if stated:
            metadata["Description"] = statement_line(stated)
        if names:
            metadata["Channel"] = {"Name": [ascii(name)[1:-1] for name in names]}
    else:
        options = {"imagej": True}
        if spacing_mm:
            options["resolution"] = (1e-3 / spacing_mm["x"], 1e-3 / spacing_mm["y"])
            metadata |= {"unit": "um", "spacing": spacing_mm.get("z", 1e-3) * 1000}
        if stated:  # ImageJ keeps its Info text when a user corrects the mask and saves it.
            metadata["Info"] = statement_line(stated)
        if len(names) > 1:
            labels = [name.encode(errors="replace").decode() for name in names]
            metadata["Labels"] = labels * (len(array) if "Z" in axes else 1)
    tifffile.imwrite(
        path,
        array,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        metadata=metadata,
        **options,
    )
