import pickle
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import psutil
import pytest
import tifffile
import zarr
from dicom_files import NO_GEOMETRY, enhanced_mr, item, saved
from hypothesis import given
from hypothesis import strategies as st
from models import blobs, untrained
from pydicom import uid
from time_series_files import save_cine, save_movie

import unetkit
from unetkit import UnetkitError, io
from unetkit.geometry.orientation import in_axis_order
from unetkit.io.frames.reading import mask_frames
from unetkit.io.frames.writing import collecting_frames


def noise(*shape):
    return np.random.default_rng(0).integers(0, 250, shape).astype(np.uint16)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_cine_nifti_gives_its_frames_in_any_order(tmp_path, name):
    cine = noise(6, 7, 4, 5)
    frames = io.read_frames(save_cine(tmp_path / name, cine))
    assert frames.times_s == (0, 0.04, 0.08, 0.12, 0.16)
    for index in (3, 0, -1, 1):
        assert np.array_equal(frames[index].array, cine[..., index])
    assert (frames[2].axes, frames[2].spacing, frames[2].frame.time_s) == ("xyz", (1.5, 1.5, 8), 0.08)
    assert np.array_equal(pickle.loads(pickle.dumps(frames))[4].array, cine[..., 4])
    assert io.read(tmp_path / name).axes == "xyzc"


@pytest.mark.parametrize("axes", ["TYX", "TCYX", "TZCYX"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {}),
        ("a.tif", {"compression": "zlib"}),
        ("a.ome.tif", {"compression": "zlib"}),
        ("a.zarr", {}),
    ],
)
def test_a_time_lapse_gives_its_frames(tmp_path, name, options, axes):
    movie = noise(*({"T": 4, "Z": 3, "C": 2, "Y": 9, "X": 11}[each] for each in axes))
    frames = io.read_frames(save_movie(tmp_path / name, movie, axes, **options))
    assert frames.times_s == (0, 30, 60, 90)
    expected = np.moveaxis(movie, -3, -1) if "C" in axes else movie
    assert np.array_equal([frame.array for frame in frames], expected)
    with pytest.raises(UnetkitError, match="read_frames"):
        io.read(tmp_path / name)


def test_a_plain_stack_is_a_time_series_only_if_the_user_says_so(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(5, 9, 11))
    assert np.array_equal(io.read_frames(tmp_path / "a.tif", "tyx")[3].array, noise(5, 9, 11)[3])
    with pytest.raises(UnetkitError, match="no time axis"):
        io.read_frames(tmp_path / "a.tif")


@pytest.mark.parametrize("compressed", [False, True])
def test_an_ultrasound_loop_gives_pictures(tmp_path, dicom_slice, compressed):
    loop = noise(4, 9, 11)
    dataset = dicom_slice(loop, None, Modality="US", FrameTime=20, **NO_GEOMETRY)
    if compressed:
        dataset.compress(uid.RLELossless)
    frames = io.read_frames(saved(dataset, tmp_path / "loop.dcm"))
    assert frames.times_s == (0, 0.02, 0.04, 0.06)
    assert np.array_equal([frame.array for frame in frames], loop)


def test_an_enhanced_cine_gives_volumes(tmp_path, dicom_slice):
    cine = noise(3, 2, 9, 11)
    stored = [(2, 1), (0, 0), (1, 1), (2, 0), (0, 1), (1, 0)]
    groups = [
        {"CardiacSynchronizationSequence": item(NominalCardiacTriggerDelayTime=40.0 * t)} for t, _ in stored
    ]
    dataset = enhanced_mr(
        dicom_slice, np.stack([cine[at] for at in stored]), [8 * z for _, z in stored], groups
    )
    frames = io.read_frames(saved(dataset, tmp_path / "cine.dcm"))
    assert (frames.times_s, frames[0].spacing) == ((0, 0.04, 0.08), (8, 0.5, 0.75))
    assert np.array_equal([frame.array for frame in frames], cine)


def classic_cine(folder, dicom_slice, cine):
    for number, (t, z) in enumerate(reversed(list(np.ndindex(cine.shape[:2])))):
        saved(dicom_slice(cine[t, z], [0, 0, 8 * z], TriggerTime=50 * t + z), folder / f"{number}.dcm")
    return folder


def test_the_files_of_a_classic_cine_are_one_series(tmp_path, dicom_slice):
    cine = noise(3, 2, 9, 11)
    (series,) = io.find_series(classic_cine(tmp_path, dicom_slice, cine), join_frames=True)
    frames = io.read_frames(series)
    assert frames.times_s == (0, 0.05, 0.1)
    assert np.array_equal([frame.array for frame in frames], cine)


def test_a_seg_labels_only_the_moment_that_it_was_drawn_on(tmp_path, dicom_slice):
    frames = io.read_frames(classic_cine(tmp_path / "cine", dicom_slice, noise(3, 2, 9, 11)))
    inside = frames[1].array > 100
    io.write_mask(tmp_path / "seg.dcm", frames[1].with_array(inside), {1: "blood"})
    masks = [mask.array[..., 0] for mask in mask_frames(tmp_path / "seg.dcm", frames)]
    assert np.array_equal(masks, [inside * 0, inside, inside * 0])


@given(
    suffix=st.sampled_from([".nii.gz", ".tif", ".ome.tif", ".ome.zarr"]),
    axes=st.sampled_from(["yx", "zyx", "yxc", "zyxc"]),
    largest=st.sampled_from([1, 300, 70_000]),
)
def test_written_frames_are_read_back_with_their_times_and_names(tmp_path_factory, suffix, axes, largest):
    shape = [{"z": 3, "y": 5, "x": 6, "c": 2}[each] for each in axes]
    arrays = (noise(3, *shape) % 2).astype(np.uint32)
    arrays[-1] *= largest
    labels, path = (
        io.StatedLabels("classes", ((1, "cell"),), 0, True),
        tmp_path_factory.mktemp("a") / f"a{suffix}",
    )
    with collecting_frames(path.parent, (0, 1, 5)) as writer:
        for array in arrays:
            writer.add(io.Image(array, axes, spacing=(0.5,) * len(axes.strip("c")), stated_labels=labels))
        writer.write(path)
    frames = io.read_frames(path, as_mask=True)
    assert frames.times_s == (0, 1, 5)
    assert np.array_equal([in_axis_order(frame, axes.strip("c")) for frame in frames], arrays)
    assert {frame.stated_labels for frame in frames} == {labels}
    assert np.allclose(frames[0].spacing, 0.5)


def test_other_programs_find_the_time_axis(tmp_path):
    frames = io.read_frames(save_movie(tmp_path / "in.tif", noise(3, 5, 6)))
    with collecting_frames(tmp_path, frames.times_s) as writer:
        for frame in frames:
            writer.add(frame)
        for name in ("a.tif", "a.nii.gz", "a.ome.zarr"):
            writer.write(tmp_path / name)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["finterval"]) == ("TYX", 30)
    nifti = nibabel.load(tmp_path / "a.nii.gz")
    assert np.array_equal(nifti.get_fdata()[:, :, 0].T, noise(3, 5, 6))
    assert (nifti.header.get_zooms()[3], nifti.header.get_xyzt_units()[1]) == (30, "sec")
    group = zarr.open_group(tmp_path / "a.ome.zarr", mode="r")
    assert group.attrs["multiscales"][0]["axes"][0] == {"name": "t", "type": "time", "unit": "second"}
    assert np.array_equal(group["0"], noise(3, 5, 6))


def test_a_corrected_frame_is_no_longer_the_models(tmp_path):
    mask = io.Image(noise(4, 5, 6) % 2, "xyz", stated_labels=io.StatedLabels("classes", ((1, "a"),), 0, True))
    with collecting_frames(tmp_path, None) as writer:
        for _ in range(3):
            writer.add(replace(mask))
        writer.write(tmp_path / "a.nii.gz")
    stored = nibabel.load(tmp_path / "a.nii.gz")
    values = np.asarray(stored.dataobj).copy()
    values[0, 0, :, 1] = 1 - values[0, 0, :, 1]
    nibabel.save(nibabel.Nifti1Image(values, None, stored.header), tmp_path / "b.nii.gz")
    frames = io.read_frames(tmp_path / "b.nii.gz", as_mask=True)
    assert [frame.stated_labels.by_model for frame in frames] == [True, False, True]


def test_many_time_series_keep_few_files_open(tmp_path):
    path = save_cine(tmp_path / "a.nii", noise(3, 3, 3, 2))
    many = [io.read_frames(path) for _ in range(100)]
    assert sum(each.path == str(path) for each in psutil.Process().open_files()) <= 32
    assert np.array_equal(many[0][1].array, noise(3, 3, 3, 2)[..., 1])


@pytest.mark.parametrize("with_images", [False, True])
def test_the_seg_of_a_loop_is_measured_frame_by_frame(tmp_path, dicom_slice, with_images):
    loop = noise(4, 9, 11)
    kind = {"SOPClassUID": uid.UltrasoundMultiFrameImageStorage, "Modality": "US", "FrameTime": 20}
    path = saved(dicom_slice(loop, None, **kind, **NO_GEOMETRY), tmp_path / "images/loop.dcm")
    io.write_mask(tmp_path / "loop.dcm", io.read(path).with_array(loop > 100), {1: "blood"})
    rows = unetkit.measure(tmp_path / "loop.dcm", images=path if with_images else None).classes
    assert [(row["frame"], row["area_px"]) for row in rows] == list(enumerate((loop > 100).sum(axis=(1, 2))))


@pytest.mark.parametrize("is_loop", [False, True])
def test_the_commands_take_a_dicom_cine_frame_by_frame(tmp_path, dicom_slice, is_loop):
    cine, data = blobs((3, 4, 16, 16)).astype(np.uint16), tmp_path / "data"
    if is_loop:
        saved(
            dicom_slice(cine[:, 0], None, Modality="US", FrameTime=50, **NO_GEOMETRY),
            data / "images/heart.dcm",
        )
    else:
        classic_cine(data / "images/heart", dicom_slice, cine)
    model = untrained(2 if is_loop else 3)
    path = unetkit.predict(model, data / "images", tmp_path / "out").masks["heart"]
    source = data / "images" / ("heart.dcm" if is_loop else "heart")
    for frame, mask in zip(io.read_frames(source), io.read_frames(path, as_mask=True), strict=True):
        assert np.array_equal(io.align(mask, frame).array, model.predict(frame).array)
    (data / "masks").mkdir()
    shutil.copy(path, data / "masks")
    found = unetkit.check(data)
    assert (len(found.dataset.cases), found.dataset.channels) == (3, 1)
    assert "frames_are_time" not in {note.kind for note in found.notes}
    rows = unetkit.evaluate(tmp_path / "out", data).case_rows()
    assert [(row["frame"], row["time_seconds"], row["dice"]) for row in rows] == [
        (0, 0, 1),
        (1, 0.05, 1),
        (2, 0.1, 1),
    ]
