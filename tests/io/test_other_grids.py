import nibabel
import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from models import untrained
from scipy.spatial.transform import Rotation

import unetkit
from unetkit import UnetkitError, io, notes
from unetkit.preprocessing.normalisation import ZScore

RNG = np.random.default_rng(0)
FINE, COARSE = RNG.random((24, 20, 12), np.float32), RNG.random((12, 10, 4), np.float32)
LABELS = (COARSE > 0.5).astype(np.uint8)


def save(path, array, spacing, origin, degrees=0):
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = (
        Rotation.from_euler("z", degrees, degrees=True).as_matrix() * spacing,
        origin,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array, affine), path)
    return path


def by_itk(path, like, method=SimpleITK.sitkLinear):
    moved = SimpleITK.Resample(SimpleITK.ReadImage(path), SimpleITK.ReadImage(like), interpolator=method)
    return SimpleITK.GetArrayFromImage(moved).T


@given(degrees=st.integers(-12, 12), shift=st.sampled_from([-1.37, 0.21, 2.63]))
def test_channels_are_resampled_to_the_finest_grid_as_itk_does(tmp_path_factory, degrees, shift):
    folder = tmp_path_factory.mktemp("case")
    t2 = save(folder / "t2.nii", FINE, (1, 1, 2), (10, 20, 30))
    adc = save(folder / "adc.nii", COARSE, (2.1, 2.1, 5.3), (10 + shift, 20.11, 31.07), degrees)
    image, header = io.read_channels([adc, t2]), io.read_header_only([adc, t2])
    assert image.array.shape == header.array.shape == (*FINE.shape, 2)
    assert np.array_equal(image.array[..., 1], FINE)
    assert np.allclose(image.array[..., 0], by_itk(adc, t2), atol=1e-4)


def test_uneven_slices_are_sampled_where_they_lie(tmp_path, write_series):
    depths = np.array([0, 2, 4, 6, 12, 18])
    write_series(tmp_path / "ct", np.zeros((6, 8, 8), np.uint16), [(0, 0, z) for z in depths])
    ramp = np.broadcast_to(np.arange(0, 21, 5, dtype=np.uint16)[:, None, None] * 10, (5, 4, 4)).copy()
    write_series(tmp_path / "pet", ramp, [(0, 0, z) for z in range(0, 21, 5)], PixelSpacing=[2, 2])
    assert np.allclose(io.read_channels([tmp_path / "ct", tmp_path / "pet"]).array[:, 2, 2, 1], depths * 10)


def test_channels_that_do_not_overlap_are_a_fault(tmp_path):
    t2, far = save(tmp_path / "a.nii", FINE, (1, 1, 2), 0), save(tmp_path / "b.nii", COARSE, (2, 2, 6), 200)
    with pytest.raises(UnetkitError, match="do not overlap"):
        io.read_channels([t2, far])


def test_a_mask_with_the_same_field_of_view_is_placed_with_a_note(tmp_path):
    image = save(tmp_path / "image.nii", FINE, (1, 1, 2), (10, 20, 30))
    mask = save(tmp_path / "mask.nii", LABELS, (2, 2, 6), (10.5, 20.5, 32))
    with notes.collected() as told:
        placed = io.read_mask(mask, like=io.read(image))
    assert np.array_equal(placed.array, by_itk(mask, image, SimpleITK.sitkNearestNeighbor))
    assert [note.kind for note in told] == ["mask_resampled"]


@pytest.mark.parametrize(
    ("array", "spacing", "origin"),
    [
        (LABELS, (2, 2, 6), (14, 20, 32)),
        (FINE > 0.5, (1, 1, 2), (10, 20, 31)),
        (FINE[..., 1:] > 0.5, (1, 1, 2), (10, 20, 30)),
    ],
)
def test_a_mask_that_merely_overlaps_stays_a_fault(tmp_path, array, spacing, origin):
    image = io.read(save(tmp_path / "image.nii", FINE, (1, 1, 2), (10, 20, 30)))
    with pytest.raises(UnetkitError, match="disagree"):
        io.read_mask(save(tmp_path / "mask.nii", array.astype(np.uint8), spacing, origin), like=image)


@pytest.mark.parametrize(("frame", "is_placed"), [("1.2.4.1", True), ("1.2.4.9", False)])
def test_a_seg_of_another_scan_needs_the_same_frame_of_reference(tmp_path, write_series, frame, is_placed):
    write_series(tmp_path / "ct", np.zeros((8, 16, 16), np.uint16), PixelSpacing=[1, 1])
    places = [(-7.5, 22.5, 33 + 4 * at) for at in range(2)]
    write_series(
        tmp_path / "pet",
        np.ones((2, 3, 3), np.uint16),
        places,
        series=2,
        FrameOfReferenceUID=frame,
        PixelSpacing=[2, 2],
    )
    io.write_mask(tmp_path / "seg.dcm", io.read(tmp_path / "pet"), {1: "tumour"})
    if is_placed:
        mask = io.read_mask(tmp_path / "seg.dcm", like=io.read(tmp_path / "ct"))
        assert (mask.array[1:5, 2:8, 2:8].sum(), mask.array.sum(), mask.channel_names) == (
            144,
            144,
            ("tumour",),
        )
    else:
        with pytest.raises(UnetkitError, match="another scan"):
            io.read_mask(tmp_path / "seg.dcm", like=io.read(tmp_path / "ct"))


def test_the_commands_take_a_mask_on_the_grid_of_the_coarser_channel(tmp_path):
    for number in range(2):
        save(tmp_path / f"data/images/p{number}_ct.nii", FINE + number, (1, 1, 2), (10, 20, 30))
        save(tmp_path / f"data/images/p{number}_pet.nii", COARSE, (1.5, 1.5, 4), (12, 22, 33))
        save(tmp_path / f"data/masks/p{number}.nii", LABELS, (1.5, 1.5, 4), (12, 22, 33))
    found = unetkit.check(tmp_path / "data")
    assert (found.faults, found.dataset.channels) == ([], 2)
    assert {"channels_resampled", "mask_resampled"} <= {note.kind for note in found.notes}
    model = untrained(3, grid={"normalisation": (ZScore(),) * 2})
    model = unetkit.Model(model.card.model_copy(update={"files_per_case": 2}), model.members)
    done = unetkit.predict(model, tmp_path / "data", tmp_path / "out")
    assert nibabel.load(done.masks["p0"]).shape == FINE.shape
    assert len(unetkit.evaluate(tmp_path / "out", tmp_path / "data").cases) == 2
