"""Small data sets on disk, written with the formats' own libraries."""

import zlib
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import tifffile

from unetkit.dataset.loading import load_dataset
from unetkit.dataset.source import DataSource

PICTURE, VOLUME = (24, 32), (12, 14, 10)


def noise(name, shape=PICTURE):
    """An image that no other name has."""
    return np.random.default_rng(zlib.crc32(str(name).encode())).integers(0, 256, shape, dtype=np.uint8)


def blob(shape=PICTURE, value=255, at=2, size=5):
    mask = np.zeros(shape, np.uint8 if value < 256 else np.uint16)
    mask[(slice(at, at + size),) * len(shape)] = value
    return mask


def save(path, array, affine=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if ".nii" in path.suffixes:
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4) if affine is None else affine), path)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, array, **options)
    else:
        PIL.Image.fromarray(array).save(path, **options)
    return path


def save_palette(path, indices, colours):
    picture = PIL.Image.fromarray(indices.astype(np.uint8))
    picture.putpalette([level for colour in colours for level in colour])
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, optimize=False)


def lay_out(root, images, masks, ids=("1", "2", "10")):
    """Each pattern once for each id. Case k's masks have (k + 2)**dims voxels each, which identifies them."""
    for number, case in enumerate(ids):
        for pattern in images:
            name = pattern.format(case)
            save(root / name, noise(name, _shape(name)))
        for index, pattern in enumerate(masks):
            name = pattern.format(case)
            save(root / name, blob(_shape(name), at=5 * index, size=number + 2))
    return root


def with_masks(root, masks, suffix=".png", **options):
    """images/ and masks/, numbered from 0."""
    for number, mask in enumerate(masks):
        is_volume = ".nii" in suffix
        shape = mask.shape[: 2 + is_volume]
        save(root / "images" / f"{number}{suffix if is_volume else '.png'}", noise(number, shape))
        save(root / "masks" / f"{number}{suffix}", mask, **options)
    return root


def surveyed(path, **options):
    found = load_dataset(DataSource(path=path, **options))
    assert found.faults == [], found.faults
    return found


def faults_of(path, **options):
    return load_dataset(DataSource(path=path, **options)).faults


def classes_of(found):
    return [found.load(case)[1].classes for case in found.cases]


def save_series(folder, volume, patient="P1", number=1, name="{:03}.dcm"):
    """An axial CT series of (z, y, x) values with 1 mm pixels, 2 mm apart. Returns its data sets."""
    from pydicom.dataset import Dataset, FileMetaDataset
    from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

    folder.mkdir(parents=True, exist_ok=True)
    slices = []
    for index, pixels in enumerate(volume):
        file = Dataset()
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SOPClassUID, file.Modality = CTImageStorage, "CT"
        file.SOPInstanceUID = generate_uid(entropy_srcs=[str(folder), str(number), str(index)])
        file.SeriesInstanceUID = generate_uid(entropy_srcs=[str(folder), str(number)])
        file.StudyInstanceUID = file.FrameOfReferenceUID = generate_uid(entropy_srcs=[patient])
        file.PatientID, file.SeriesNumber, file.InstanceNumber = patient, number, index + 1
        for keyword in ("PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"):
            setattr(file, keyword, "")
        file.StudyDate = file.StudyTime = file.ReferringPhysicianName = ""
        file.ImageOrientationPatient, file.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, 2 * index]
        file.PixelSpacing, file.SliceThickness = [1, 1], 2
        file.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", 16, generate_instance_uid=False)
        file.save_as(folder / name.format(index), enforce_file_format=True)
        slices.append(file)
    return slices


def save_seg(path, slices, segments):
    """A DICOM SEG from {name: (z, y, x) mask}, which leaves out the empty slices."""
    import highdicom
    from pydicom.sr.codedict import codes

    descriptions = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Organ, codes.SCT.Liver, "MANUAL")
        for number, name in enumerate(segments, start=1)
    ]
    planes = np.stack([mask > 0 for mask in segments.values()], axis=-1).astype(np.uint8)
    uid = highdicom.UID
    path.parent.mkdir(parents=True, exist_ok=True)
    highdicom.seg.Segmentation(
        slices, planes, "BINARY", descriptions, uid(), 300, uid(), 1, "maker", "model", "1", "1"
    ).save_as(path)


def _shape(name):
    return VOLUME if ".nii" in name else PICTURE
