"""What every entry of the table of formats must do."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from unetkit import io
from unetkit.errors import UnetkitError
from unetkit.io import registry
from unetkit.io.names import format_of
from unetkit.io.reading import open_raster

NAMES = ((1, "left kidney"), (5, 'Tumör 肝 = 50% \\n "x"'))
STATED = io.StatedLabels("classes", NAMES, 0, by_model=True)
SUFFIXES = [each for f in registry.FILE_FORMATS if f.writer for each in f.writer.suffixes if each != ".dcm"]
"""A DICOM SEG needs a series to refer to, so it has tests of its own."""


def writer_of(suffix):
    return registry.BY_SUFFIX[suffix].writer


@pytest.fixture(params=["yx", "zyx", "xyz"])
def grid(request, suffix):
    axes = request.param if writer_of(suffix).holds_volumes else request.param.replace("z", "")
    labels = np.random.default_rng(0).choice(np.uint8([0, 1, 5]), (6, 7, 9)[: len(axes)])
    return io.Image(labels, axes, spacing=(2, 0.5, 0.25)[: len(axes)])


@pytest.mark.parametrize("format", registry.FILE_FORMATS, ids=lambda each: each.name)
def test_an_entry_is_complete(tmp_path, format):
    functions = [format.reader, format.raster_reader, format.writer and format.writer.function]
    assert all(callable(registry.load(each)) for each in functions if each)
    for suffix in format.suffixes:
        path = tmp_path / f"a.b{suffix.upper()}"
        assert (format_of(path), io.stem(path)) == (format, "a.b")
        with pytest.raises(UnetkitError) as caught:
            io.read(path)
        assert [(each.kind, each.files) for each in caught.value.faults] == [("missing_file", (str(path),))]
    if format.writer:
        assert set(format.writer.suffixes) <= set(format.suffixes)
        assert format.writer.name in registry.format_help()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_mask_comes_back_with_what_it_stated(tmp_path, grid, suffix):
    path = tmp_path / f"a{suffix}"
    io.write_mask(path, replace(grid, stated_labels=STATED))
    mask, header = io.read_mask(path, like=grid), io.read_header_only([path])
    np.testing.assert_array_equal(mask, grid.array, strict=True)
    assert (mask.stated_labels, header.stated_labels) == (STATED, replace(STATED, by_model=False))
    assert sorted(header.spacing) == pytest.approx(sorted(grid.spacing))
    if registry.BY_SUFFIX[suffix].raster_reader:
        box = (slice(1, 4),) * grid.spatial_dims
        np.testing.assert_array_equal(
            open_raster(path)[1].pixels[box], io.to_canonical(grid.array, grid)[box]
        )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_overlapping_classes_and_probabilities_keep_their_names(tmp_path, grid, suffix):
    path, stated = tmp_path / f"a{suffix}", io.StatedLabels("overlapping", (), 0, by_model=True)
    for names in (("organ",), ("organ", "tumör 肝")):
        planes = np.stack([grid.array > 0, grid.array > 1][: len(names)], axis=-1)
        mask = replace(grid.with_array(planes), channel_names=names, stated_labels=stated)
        if len(names) > 1 and not writer_of(suffix).holds_planes:
            with pytest.raises(UnetkitError, match="cannot hold 2 overlapping classes"):
                io.write_mask(path, mask)
            continue
        io.write_mask(path, mask)
        found = io.read_mask(path, like=grid)
        np.testing.assert_array_equal(found, planes)
        assert (found.channel_names, found.stated_labels) == (names, stated)
        if writer_of(suffix).holds_probabilities:
            io.write_probabilities(path, replace(mask, array=planes / 4))
            found = io.align(io.read(path), grid)
            np.testing.assert_array_equal(found, planes.squeeze() / 4)
            assert (found.channel_names, found.stated_labels) == (names, None)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_largest_value_fits_and_no_spacing_is_invented(tmp_path, suffix):
    largest = writer_of(suffix).largest_value
    labels = np.uint32([[0, 1, 2], [largest, 0, 7]])
    io.write_mask(tmp_path / f"a{suffix}", io.Image(labels, "yx", stated_labels=io.StatedLabels("instances")))
    mask = io.read_mask(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(io.to_canonical(mask.array, mask), labels)
    assert (mask.spacing, mask.stated_labels.kind, mask.stated_labels.names) == (None, "instances", ())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", [b"caf\xe9/a", b"a/caf\xe9"])
def test_a_name_need_not_be_utf8(tmp_path, suffix, name):
    path, labels = tmp_path / (os.fsdecode(name) + suffix), np.eye(4, 5, dtype=np.uint8)
    io.write_mask(path, io.Image(labels, "yx"), {1: "a"})
    np.testing.assert_array_equal(io.read_mask(path, like=io.Image(labels, "yx")), labels)


def test_a_format_without_a_grid_asks_for_the_image(tmp_path):
    (tmp_path / "a.geojson").write_text(
        '{"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 1]]]}'
    )
    with pytest.raises(UnetkitError, match="no grid of their own"):
        io.read_mask(tmp_path / "a.geojson")
    mask = io.read_mask(tmp_path / "a.geojson", like=io.Image(np.zeros((1, 3)), "yx"))
    np.testing.assert_array_equal(mask, [[1, 0, 0]])


def test_the_table_loads_no_library():
    code = "import sys, unetkit.io.registry; print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
