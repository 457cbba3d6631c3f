"""Binary STL: the closed surface of one class, in the patient's LPS+ millimetres, as 3D Slicer expects."""

from pathlib import Path

import numpy as np

from unetkit.geometry.image import Image, StatedLabels
from unetkit.io import limits
from unetkit.io.annotations.fit import image_needed, other_image
from unetkit.io.annotations.origin import INSTANCES, StatedOrigin
from unetkit.io.annotations.outlines import UNNAMED, OutlineBuilder, Outlines
from unetkit.io.annotations.placement import to_indices, to_patient
from unetkit.io.annotations.runs import Runs, counting, paint
from unetkit.io.annotations.traced_mask import MaskRuns

_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("object", "<u2")])
_HEADER_BYTES = 80
_LEVEL = 0.501
"""Just above a half, so that no surface touches itself or that of a neighbour."""


def write_stl(path: Path, mask: MaskRuns) -> None:
    """Write the surface of the mask's one class. Numbered objects each get a surface of their own."""
    if len(mask.class_names) > 1:
        remedy = "Write each class to a file of its own."
        raise limits.unsupported(
            Path(mask.grid.name), "has several classes, but an STL file holds one", remedy
        )
    (value, name), labels = next(iter(mask.class_names.items())), mask.origin.labels
    runs = mask.planes[0].take(np.argsort(mask.planes[0].owners, kind="stable"))
    firsts = np.flatnonzero(np.diff(runs.owners, prepend=-1)).tolist()
    space = "LPS" if mask.grid.affine is not None else "XYZ"
    header = f"unetkit SPACE={space} {labels.kind} {int(labels.by_model)} {value} ".encode()
    header += name.encode() if len(header + name.encode()) <= _HEADER_BYTES else b""
    with path.open("wb") as file:
        file.write(header.ljust(_HEADER_BYTES + 4))
        for first, end in zip(firsts, [*firsts[1:], None], strict=False):
            triangles = _surface(runs.take(slice(first, end)), mask.grid)
            triangles["object"] = runs.owners[first] if mask.has_objects else 0
            triangles.tofile(file)
        count = (file.tell() - _HEADER_BYTES - 4) // _TRIANGLE.itemsize
        file.seek(_HEADER_BYTES)
        file.write(count.to_bytes(4, "little"))


def read_stl(path: Path, like: Image | None) -> Outlines:
    """Read a mesh that unetkit wrote, by cutting it in the plane of each slice of `like`."""
    if like is None:
        raise image_needed(path)
    data = path.read_bytes()
    _, space, kind, by_model, value, name = data[:_HEADER_BYTES].decode().split(" ", 5)
    if like.spatial_dims == 2 or (space == "SPACE=LPS") != (like.affine is not None):
        raise other_image(path, like, "the mesh was made from a volume with another position")
    count = int.from_bytes(data[_HEADER_BYTES : _HEADER_BYTES + 4], "little")
    triangles = np.frombuffer(data, _TRIANGLE, count, _HEADER_BYTES + 4)
    corners = to_indices(like, triangles["corners"].reshape(-1, 3).astype(float))
    if not (np.abs(corners - np.array(like.spatial_shape) / 2) <= np.array(like.spatial_shape) / 2 + 1).all():
        raise other_image(path, like, "the mesh reaches beyond the image")
    corners = corners[:, [like.axes.index(axis) for axis in "xyz"]].reshape(-1, 3, 3) + np.array(
        [0.5, 0.5, 0]
    )
    cut, depths, edges = _cross_sections(path, corners)
    builder, name = OutlineBuilder(path), name.strip() or UNNAMED
    places, parts = np.unique(triangles["object"][cut].astype(int) << 32 | depths, return_inverse=True)
    objects = {
        each: builder.add_object(name, each or int(value)) for each in np.unique(places >> 32).tolist()
    }
    for place in places.tolist():
        builder.add_part(objects[place >> 32], depth=place & 0xFFFFFFFF)
    builder.add_edges(edges, parts)
    names = () if kind == INSTANCES and name == UNNAMED else ((int(value), name),)
    return builder.finished(
        has_slices=True, origin=StatedOrigin(StatedLabels(kind, names, 0, by_model == "1"))
    )


def _surface(runs: Runs, grid: Image) -> np.ndarray:
    from skimage.measure import marching_cubes

    depths, rows = np.divmod(runs.rows, grid.spatial_shape[grid.axes.index("y")])
    corner = np.array([depths.min(), rows.min(), runs.starts.min()]) - 1  # A margin closes the surface.
    shape = np.array([depths.max(), rows.max(), runs.stops.max() - 1]) + 2 - corner
    rows = (depths - corner[0]) * shape[1] + rows - corner[1]
    volume = paint(
        Runs(runs.owners, rows, runs.starts - corner[2], runs.stops - corner[2]), 1, np.zeros(shape, "f4")
    )
    vertices, faces, _, _ = marching_cubes(volume, _LEVEL)
    points = to_patient(grid, (vertices + corner)[:, ["zyx".index(axis) for axis in grid.spatial_axes]])
    corners = points[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    if np.vdot(normals, corners[:, 0] - points[0]) < 0:  # The volume is negative, so it is inside out.
        corners, normals = corners[:, ::-1], -normals
    triangles = np.zeros(len(faces), _TRIANGLE)
    triangles["corners"], triangles["normal"] = (
        corners,
        normals / np.linalg.norm(normals, axis=1, keepdims=True),
    )
    return triangles


def _cross_sections(path: Path, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the triangle, the slice and the edge of each cut. A corner in a plane counts as below it."""
    corners = np.take_along_axis(corners, np.argsort(corners[..., 2], axis=1)[..., None], axis=1)
    firsts, ends = (np.ceil(corners[:, at, 2]).astype(int).clip(0) for at in (0, 2))
    limits.check_outline_length(path, int((ends - firsts).sum()))
    cut, depths = np.repeat(np.arange(len(corners)), ends - firsts), counting(ends - firsts, firsts)
    low, middle, high = (corners[cut, at] for at in range(3))
    is_above: np.ndarray = (middle[:, 2] > depths)[:, None]

    def crossing(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return (start + (end - start) * ((depths - start[:, 2]) / (end - start)[:, 2])[:, None])[:, :2]

    second = crossing(np.where(is_above, low, middle), np.where(is_above, middle, high))
    return cut, depths, np.column_stack([crossing(low, high), second])
