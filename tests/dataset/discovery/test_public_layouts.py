"""Small mocks of public data sets as they are downloaded. Every command must read them alike."""

import shutil
from collections import Counter

import numpy as np
import pytest
from data_files import PICTURE, VOLUME, blob, lay_out, noise, save, save_series

from unetkit.dataset.discovery.for_evaluation import find_masks, pair_masks
from unetkit.dataset.discovery.for_prediction import find_inputs
from unetkit.dataset.discovery.for_training import find_cases
from unetkit.dataset.source import DataSource

IDS = ("1", "2", "3")


def text(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


def acdc(root):
    for part, ids in (("training", IDS), ("testing", ("8", "9"))):
        for case in ids:
            start = f"database/{part}/patient00{case}/patient00{case}"
            lay_out(root, [start + "_frame{}.nii.gz"], [start + "_frame{}_gt.nii.gz"], ("01", f"1{case}"))
            save(root / f"{start}_4d.nii.gz", noise(case, (*VOLUME, 6)))
            text((root / start).with_name("Info.cfg"))
    return {"train": 6, "test": 4}, ["patient001_frame01_gt.nii.gz"], {"other_dimensions", "not_an_image"}


def camus(root):
    for part, case in zip(("training", "validation", "testing"), IDS, strict=True):
        text(root / f"database_split/subgroup_{part}.txt", f"patient000{case}\n")
        for view in ("2CH", "4CH"):
            for phase, shape in (("ED", PICTURE), ("ES", PICTURE), ("half_sequence", (*PICTURE, 9))):
                start = root / f"database_nifti/patient000{case}/patient000{case}_{view}_{phase}"
                save(f"{start}.nii.gz", noise(start.name, shape))
                save(f"{start}_gt.nii.gz", blob(shape))
    return {"train": 4, "validation": 4, "test": 4}, ["patient0001_2CH_ED_gt.nii.gz"], {"other_dimensions"}


def refuge(root):
    for name in ("Glaucoma/g000{}", "Non-Glaucoma/n000{}"):
        images = [f"Training400/{name}.jpg", f"Annotation-Training400/Disc_Cup_Fovea_Illustration/{name}.jpg"]
        lay_out(root, images, [f"Annotation-Training400/Disc_Cup_Masks/{name}.bmp"], IDS)
    lay_out(
        root, ["REFUGE-Validation400/V000{}.jpg"], ["REFUGE-Validation400-GT/Disc_Cup_Masks/V000{}.bmp"], IDS
    )
    for kind, ids in (("G", "13"), ("N", "24")):
        lay_out(root, ["Test400/T000{}.jpg"], [f"REFUGE-Test-GT/Disc_Cup_Masks/{kind}/T000{{}}.bmp"], ids)
    return {"train": 6, "validation": 3, "test": 4}, ["g0001.bmp"], {"computed_file"}


def ph2(root):
    case = "PH2 Dataset images/IMD00{0}/IMD00{0}"
    lay_out(root, [case + "_Dermoscopic_Image/IMD00{0}.bmp"], [case + "_lesion/IMD00{0}_lesion.bmp"], "23456")
    lay_out(root, [], [case + "_roi/IMD00{0}_R1_Label4.bmp", case + "_roi/IMD00{0}_R2_Label3.bmp"], "346")
    return {None: 5}, ["IMD002_lesion.bmp"], {"other_labels"}


def montgomery(root):
    masks = [f"ManualMask/{side}Mask/MCUCXR_000{{}}_0.png" for side in ("left", "right")]
    lay_out(root, ["CXR_png/MCUCXR_000{}_0.png"], masks, IDS)
    text(root / "ClinicalReadings/MCUCXR_0001_0.txt")
    return {None: 3}, ["MCUCXR_0001_0.png"] * 2, {"not_an_image"}


def lits(root):
    for batch, ids in ((1, "012"), (2, "345"), (3, "6")):
        lay_out(root, [f"volume_pt{batch}/volume-{{}}.nii"], ["segmentations/segmentation-{}.nii"], ids)
    return {None: 7}, ["segmentation-0.nii"], set()


def lits_with_test_volumes(root):
    for batch, ids in ((1, "012"), (2, "34")):
        folder = f"Training Batch {batch}/"
        lay_out(root, [folder + "volume-{}.nii"], [folder + "segmentation-{}.nii"], ids)
    lay_out(root, ["LITS-Challenge-Test-Data/test-volume-{}.nii"], [], "01")
    return {"train": 5, "unlabelled": 2}, ["segmentation-0.nii"], set()


def isic_2017(root):
    for part, ids in (("Training", IDS), ("Validation", "45"), ("Test_v2", "67")):
        images = [f"ISIC-2017_{part}_Data/ISIC_000000{{}}{end}" for end in (".jpg", "_superpixels.png")]
        lay_out(root, images, [f"ISIC-2017_{part}_Part1_GroundTruth/ISIC_000000{{}}_segmentation.png"], ids)
    return {"train": 3, "validation": 2, "test": 2}, ["ISIC_0000001_segmentation.png"], {"computed_file"}


def cellpose(root):
    images = ["00{}_img.png", "00{}_img_flows.tif", "00{}_img_cp_output.png"]
    lay_out(root, images, ["00{}_masks.png", "00{}_img_cp_masks.png"], IDS)
    lay_out(root, images[:1], [], "4")
    text(root / "004_img_seg.npy", "not to be opened")
    return {None: 3, "unlabelled": 1}, ["001_masks.png"], {"computed_file", "other_labels", "cellpose_pickle"}


def cell_tracking(root):
    for movie in ("01", "02"):
        others = ["_GT/TRA/man_track00{}.tif", "_ST/SEG/man_seg00{}.tif", "_ERR_SEG/mask00{}.tif"]
        lay_out(root, [movie + "/t00{}.tif"], [movie + each for each in others], "0123")
        lay_out(root, [], [movie + "_GT/SEG/man_seg00{}.tif"], "2")
    return {None: 2, "unlabelled": 6}, ["man_seg002.tif"], {"other_labels"}


def brats(root):
    for part, masks in (("Training", ["seg"]), ("Validation", [])):
        start = f"MICCAI_BraTS2020_{part}Data/BraTS20_{part}_00{{0}}/BraTS20_{part}_00{{0}}_"
        images = [f"{start}{name}.nii" for name in ("flair", "t1", "t1ce", "t2")]
        lay_out(root, images, [f"{start}{name}.nii" for name in masks], IDS)
    return {"train": 3, "unlabelled": 3}, ["BraTS20_Training_001_seg.nii"], set()


def kits(root):
    drawn = [f"case_0000{{}}/instances/kidney_instance-1_annotation-{n}.nii.gz" for n in (1, 2)]
    lay_out(root, ["case_0000{}/imaging.nii.gz"], ["case_0000{}/segmentation.nii.gz", *drawn], IDS)
    lay_out(root, ["case_0000{}/imaging.nii.gz"], [], "45")
    return {None: 3, "unlabelled": 2}, ["segmentation.nii.gz"], {"other_labels"}


def busi(root):
    for kind in ("benign", "malignant", "normal"):
        lay_out(root, [f"{kind}/{kind} ({{}}).png"], [f"{kind}/{kind} ({{}})_mask.png"], IDS)
    save(root / "benign/benign (1)_mask_1.png", blob(at=10))
    return {None: 9}, ["benign (1)_mask.png", "benign (1)_mask_1.png"], set()


def glas(root):
    for part in ("train", "testA", "testB"):
        lay_out(root, [part + "_{}.bmp"], [part + "_{}_anno.bmp"], IDS)
    return {"train": 3, "test": 6}, ["train_1_anno.bmp"], set()


def total_segmentator(root):
    organs = ["kidney_left.nii.gz", "rib_left_1.nii.gz"]
    lay_out(root, ["s000{}/ct.nii.gz"], ["s000{}/segmentations/" + organ for organ in organs], IDS)
    return {None: 3}, organs, set()


def amos(root):
    for part, ids in (("Tr", IDS), ("Va", "45")):
        lay_out(root, [f"images{part}/amos_000{{}}.nii.gz"], [f"labels{part}/amos_000{{}}.nii.gz"], ids)
    lay_out(root, ["imagesTs/amos_000{}.nii.gz"], [], "6")
    return {"train": 3, "validation": 2, "unlabelled": 1}, ["amos_0001.nii.gz"], set()


def nnunet(root):
    for part, ids in (("Tr", IDS), ("Ts", "45")):
        lay_out(root, [f"images{part}/a_00{{}}_0000.nii.gz"], [f"labels{part}/a_00{{}}.nii.gz"], ids)
    return {"train": 3, "test": 2}, ["a_001.nii.gz"], set()


def bids(root):
    images = [f"sub-0{{0}}/anat/sub-0{{0}}_{name}.nii.gz" for name in ("FLAIR", "T1w")]
    lay_out(root, images, ["derivatives/manual/sub-0{0}/anat/sub-0{0}_desc-lesion_mask.nii.gz"], IDS)
    lay_out(root, images, [], "4")
    return {None: 3, "unlabelled": 1}, ["sub-01_desc-lesion_mask.nii.gz"], set()


def bids_in_several_folders(root):
    names = ("anat/sub-0{0}_FLAIR", "dwi/sub-0{0}_adc", "dwi/sub-0{0}_dwi")
    images = [f"sub-0{{0}}/{name}.nii.gz" for name in names]
    lay_out(root, images, ["derivatives/sub-0{0}/sub-0{0}_msk.nii.gz"], IDS)
    lay_out(root, images, [], "4")
    return {None: 3, "unlabelled": 1}, ["sub-01_msk.nii.gz"], set()


def chaos(root):
    for case, part in zip(IDS, ("Train", "Train", "Test"), strict=True):
        folder = root / f"{part}_Sets/CT/{case}"
        save_series(folder / "DICOM_anon", noise(case, (3, *PICTURE)), f"P{case}", name="i000{},0000b.dcm")
        lay_out(folder, [], ["Ground/liver_GT_00{}.png"], "012" if part == "Train" else "")
    return {"train": 6, "unlabelled": 3}, ["liver_GT_000.png"], set()


def unpacked_twice(root):
    for patient in ("TCGA_AA_1001", "TCGA_BB_2002"):
        start = f"kaggle_3m/{patient}/{patient}_{{}}"
        lay_out(root, [start + ".tif"], [start + "_mask.tif"], IDS)
    shutil.copytree(root / "kaggle_3m", root / "lgg-mri-segmentation/kaggle_3m")
    return {None: 6}, ["TCGA_AA_1001_1_mask.tif"], {"second_copy"}


def masks_with_shorter_names(root):
    lay_out(root, ["ct_scans/sitea_org_00{}.nii"], ["infection_mask/sitea_00{}.nii"], IDS)
    lay_out(
        root, ["ct_scans/siteb_org_covid-19-scan-{}-dcm.nii"], ["infection_mask/siteb_{}.nii"], ["3_1", "3_2"]
    )
    return {None: 5}, ["sitea_001.nii"], set()


def equal_names_in_each_part(root):
    for part in ("train", "test"):
        lay_out(root, [part + "/images/{}.png"], [part + "/masks/{}.png"], IDS)
    return {"train": 3, "test": 3}, ["1.png"], set()


def slicer(root):
    import SimpleITK

    for case in IDS:
        for end, array in ((".nrrd", noise(case, VOLUME)), (".seg.nrrd", blob(VOLUME))):
            SimpleITK.WriteImage(SimpleITK.GetImageFromArray(array), root / f"a{case}{end}")
    return {None: 3}, ["a1.seg.nrrd"], set()


LAYOUTS = [
    *(acdc, camus, refuge, ph2, montgomery, lits, lits_with_test_volumes, isic_2017, cellpose, cell_tracking),
    *(brats, kits, busi, glas, total_segmentator, amos, nnunet, bids, unpacked_twice),
    *(masks_with_shorter_names, equal_names_in_each_part, slicer, bids_in_several_folders, chaos),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_command_reads_a_download_alike(tmp_path, layout):
    root = tmp_path / "data"
    root.mkdir()
    counts, first_masks, reasons = layout(root)
    found = find_cases(DataSource(path=root))
    assert found.faults == []
    assert Counter(case.part if case.is_labelled else "unlabelled" for case in found.cases) == counts
    assert sorted(source.name for source in found.labelled()[0].labels.sources) == first_masks
    assert {each.kind for each in found.left_out} == reasons

    accounted = [source for case in found.cases for source in (*case.images, *case.labels.sources)]
    accounted += [source for each in found.left_out for source in each.files]
    files = [path for path in root.rglob("*") if path.is_file() and "database_split" not in path.parts]
    assert sorted(accounted) == sorted(files)

    inputs = find_inputs([root], len(found.cases[0].images), channel_names=found.channel_names)
    assert {each.name: each.sources for each in inputs} == {case.name: case.images for case in found.cases}
    measured = {mask.name: (mask.images, mask.mask) for mask in find_masks([root])}
    assert measured == {case.name: (case.images, case.labels) for case in found.labelled()}

    for each in inputs:
        save(tmp_path / f"predicted/{each.name}.png", blob())
    scored = found.labelled("test") or found.labelled("validation") or found.labelled()
    for truth in (root, found):
        pairs = pair_masks(tmp_path / "predicted", truth)
        assert {pair.name: pair.truth for pair in pairs} == {case.name: case.labels for case in scored}
        assert all(pair.prediction.sources[0].stem == pair.name for pair in pairs)


def test_a_part_that_is_predicted_by_itself_is_scored_against_that_part(tmp_path):
    equal_names_in_each_part(tmp_path / "data")
    out = lay_out(tmp_path / "out", [], ["{}.png"], IDS)
    assert [pair.truth.sources for pair in pair_masks(out, tmp_path / "data")] == [
        (tmp_path / f"data/test/masks/{case}.png",) for case in IDS
    ]


def test_the_labels_option_keeps_class_folders(tmp_path):
    montgomery(tmp_path)
    found = find_cases(DataSource(path=tmp_path, labels="ManualMask"))
    assert [case.labels.classes for case in found.cases] == [("left", "right")] * 3


def test_chosen_mask_series_stay_with_their_scan(tmp_path):
    save_series(tmp_path / "PATIENT_DICOM", noise(1, (3, 8, 8)), name="image_{}")
    for number, organ in enumerate(("bone", "liver", "livertumor1", "livertumor2"), start=2):
        save_series(tmp_path / "MASKS_DICOM" / organ, np.ones((3, 8, 8)), number=number, name="image_{}")
    [case] = find_cases(DataSource(path=tmp_path, labels="MASKS_DICOM/liver*")).cases
    assert (case.name, case.labels.classes) == ("PATIENT_DICOM", ("liver", "livertumor1", "livertumor2"))
