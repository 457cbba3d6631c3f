from itertools import permutations, product

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from unetkit import io
from unetkit.errors import UnetkitError

ORDERS = [
    np.array([order, signs]).T for order in permutations(range(3)) for signs in product((1, -1), repeat=3)
]


def triples(elements):
    return st.tuples(elements, elements, elements)


@st.composite
def scans(draw):
    """Any size, spacing, rotation and axis order, and a slight shear. Every voxel has its own value."""
    shape = draw(triples(st.integers(2, 9)))
    shear = np.eye(3)
    shear[0, 2] = draw(st.floats(-0.1, 0.1))
    rotation = Rotation.from_euler("xyz", draw(triples(st.floats(-180, 180))), degrees=True).as_matrix()
    steps = rotation @ shear * draw(triples(st.floats(0.05, 8)))
    affine = nibabel.affines.from_matvec(steps, draw(triples(st.floats(-300, 300))))
    scan = nibabel.Nifti1Image(np.arange(np.prod(shape), dtype=np.uint16).reshape(shape), affine)
    return scan.as_reoriented(draw(st.sampled_from(ORDERS)))


def as_image(scan):
    return io.Image(np.asarray(scan.dataobj), "xyz", scan.affine)


def world_points(image):
    """Where each value lies, in the order of the values."""
    indices = np.indices(image.spatial_shape).reshape(3, -1).T[np.argsort(image.array, axis=None)]
    return nibabel.affines.apply_affine(image.affine, indices)


@pytest.mark.parametrize("degrees", [(0, 0, 0), (10, -25, 30), (0, 0, 45), (45, 0, 0), (45, 35.26439, 0)])
def test_all_48_axis_orders_give_one_canonical_array(tmp_path, volume, degrees):
    steps = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * (0.7, 1.1, 3)
    scan = nibabel.Nifti1Image(volume, nibabel.affines.from_matvec(steps, (5, -6, 7)))
    first = as_image(scan)
    for order in ORDERS:
        scan.as_reoriented(order).to_filename(tmp_path / "a.nii")
        image = io.read(tmp_path / "a.nii")
        np.testing.assert_array_equal(io.to_canonical(image.array, image), io.to_canonical(volume, first))
        assert io.canonical_spacing(image) == pytest.approx(io.canonical_spacing(first))


@pytest.mark.parametrize("order", ORDERS[::5])
def test_canonical_is_nibabels_ras_reversed(volume, order):
    scan = nibabel.Nifti1Image(volume, np.diag([1, 2, 3, 1])).as_reoriented(order)
    image = as_image(scan)
    expected = nibabel.as_closest_canonical(scan).get_fdata().T
    np.testing.assert_array_equal(io.to_canonical(image.array, image), expected)
    assert io.canonical_spacing(image) == (3, 2, 1)


@given(scans())
def test_from_canonical_undoes_to_canonical(scan):
    image = as_image(scan)
    array = np.stack([image.array, image.array + 1], axis=-1)
    canonical = io.to_canonical(array, image)
    assert np.shares_memory(canonical, array)
    np.testing.assert_array_equal(io.from_canonical(canonical, image), array)


@given(scan=scans(), suffix=st.sampled_from([".nii.gz", ".nrrd", ".mha"]), order=st.sampled_from(ORDERS))
def test_any_grid_comes_back_from_any_format(tmp_path_factory, scan, suffix, order):
    path, image = tmp_path_factory.mktemp("grid") / f"mask{suffix}", as_image(scan)
    io.write_mask(path, as_image(scan.as_reoriented(order)))
    np.testing.assert_allclose(world_points(io.read(path)), world_points(image), atol=1e-3)
    mask = io.read_mask(path, like=image)
    np.testing.assert_array_equal(mask, image)
    np.testing.assert_array_equal(mask.affine, image.affine)


@pytest.mark.parametrize(
    ("shape", "change", "cause"),
    [
        ((5, 7, 12), np.eye(4), "sizes disagree.*5×7×12.*5×7×11"),
        ((5, 7), np.eye(4), "sizes disagree"),
        ((5, 7, 11), np.diag([1, 1, 1.1, 1]), "geometry disagrees"),
        ((5, 7, 11), np.diag([-1, 1, 1, 1]), "geometry disagrees"),
        ((5, 7, 11), nibabel.affines.from_matvec(np.eye(3), (0, 0.5, 0)), "geometry disagrees"),
    ],
)
def test_a_mask_on_another_grid_is_refused(tmp_path, volume, shape, change, cause):
    nibabel.Nifti1Image(volume, np.eye(4)).to_filename(tmp_path / "scan.nii")
    nibabel.Nifti1Image(np.zeros(shape, np.uint8), change).to_filename(tmp_path / "mask.nii")
    with pytest.raises(UnetkitError, match=cause) as refusal:
        io.read_mask(tmp_path / "mask.nii", like=io.read(tmp_path / "scan.nii"))
    assert "mask.nii" in str(refusal.value) and "scan.nii" in str(refusal.value)


def test_channel_files_are_stacked_on_the_first_ones_grid(tmp_path, volume):
    nibabel.Nifti1Image(volume, np.eye(4)).to_filename(tmp_path / "a_0000.nii")
    nibabel.Nifti1Image(volume / 2, np.eye(4)).as_reoriented(ORDERS[29]).to_filename(tmp_path / "a_0001.nii")
    image = io.read_channels([tmp_path / "a_0000.nii", tmp_path / "a_0001.nii"])
    np.testing.assert_array_equal(image, np.stack([volume, volume / 2], axis=-1))


def test_an_image_moves_its_channels_last(volume):
    image = io.Image(volume, "CYX", spacing=[1, 2])
    assert (image.axes, image.spatial_shape, image.channels, image.spacing) == ("yxc", (7, 11), 5, (1, 2))
    np.testing.assert_array_equal(np.asarray(image)[..., 3], volume[3])


@pytest.mark.parametrize(
    "options",
    [
        {"axes": "yx"},
        {"axes": "tyx"},
        {"axes": "zyx", "spacing": (1, 1)},
        {"axes": "zyx", "spacing": (1, 0, 1)},
        {"axes": "zyx", "affine": np.zeros((4, 4))},
    ],
)
def test_an_image_refuses_nonsense(volume, options):
    with pytest.raises(UnetkitError):
        io.Image(volume, **options)
