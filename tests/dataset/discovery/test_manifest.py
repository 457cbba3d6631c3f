import numpy as np
import pytest
from data_files import blob, classes_of, faults_of, lay_out, noise, save, surveyed

from unetkit.dataset.discovery.for_training import find_cases
from unetkit.dataset.source import DataSource
from unetkit.labels.scheme import IGNORE

CLEAN = "image,label,patient\nx/é 1.png,y/é 1.png,A\nx/é 2.png,y/é 2.png,B\nx/é 10.png,y/é 10.png,A\n"


@pytest.fixture
def manifest(tmp_path):
    lay_out(tmp_path, ["x/é {}.png"], ["y/é {}.png"])

    def write(text, encoding="utf-8"):
        (tmp_path / "cases.csv").write_bytes(text.encode(encoding))
        return tmp_path / "cases.csv"

    return write


def each_line(change):
    return "\n".join(map(change, CLEAN.splitlines()))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " ,\u00a0"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("patient", "case"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("image,label,patient", "Image Path,MASK_FILE,Patient ID"),
        CLEAN.replace("10.png,A", "10.png,a"),
        "Images and masks of the study,,\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN + CLEAN.splitlines()[0],
        each_line(lambda line: f",{line},,"),
        each_line(lambda line: ",".join(f'"{cell}"' for cell in reversed(line.split(",")))),
        each_line(lambda line: line + (",image width,label quality" if "label" in line else ",32,good")),
    ],
)
def test_as_spreadsheets_save_it(manifest, text):
    cases = surveyed(manifest(text)).cases
    assert [(case.name, case.group, case.class_voxels[1]) for case in cases] == [
        ("é 1", "é 1", 4),
        ("é 2", "é 2", 9),
        ("é 10", "é 1", 16),
    ]


@pytest.mark.parametrize(
    ("text", "encoding", "expected"),
    [
        (CLEAN, "cp1252", "CSV UTF-8"),
        (CLEAN, "utf-16", "CSV UTF-8"),
        ("", "utf-8", "no header row"),
        (CLEAN.partition("\n")[2], "utf-8", "no header row"),
        (CLEAN.partition("\n")[0], "utf-8", "no cases"),
        (CLEAN.replace("x/é 2.png", ""), "utf-8", "line 3: the 'image' cell is empty"),
        (CLEAN.replace("x/é 10", "x/é 11"), "utf-8", "é 11.png does not exist"),
        (CLEAN.replace("x/é 10", "~nobody-at-all/\0" + "x" * 5000), "utf-8", "does not exist"),
        (CLEAN.replace(",B", ",B, junior"), "utf-8", "line 3: it has more cells"),
        (CLEAN + CLEAN.splitlines()[1], "utf-8", "Several cases have the name"),
        (
            each_line(lambda line: line + (",mask" if "label" in line else ",y/é 1.png")),
            "utf-8",
            "could each be",
        ),
    ],
    ids=range(11),
)
def test_a_message_names_the_cause(manifest, text, encoding, expected):
    [fault] = faults_of(manifest(text, encoding))
    assert expected in fault


def test_columns_for_classes_field_of_view_names_and_parts(manifest, tmp_path):
    save(tmp_path / "fov.png", blob(at=0, size=20))
    save(tmp_path / "big.png", blob(size=8))
    found = surveyed(
        manifest(
            "case,image,label cup,label disc,roi,split\n"
            "first,x/é 1.png,y/é 1.png,big.png,fov.png,train\n"
            "second,x/é 2.png,NA,big.png,,train\n"
            "third,x/é 10.png,y/é 10.png,big.png,,Test\n"
        )
    )
    assert (found.scheme.kind, found.scheme.names) == ("overlapping", ("cup", "disc"))
    assert [(case.name, case.class_voxels) for case in found.cases] == [
        ("first", (400 - 68, 4, 64)),
        ("second", (768 - 64, 0, 64)),
    ]
    assert (classes_of(found)[1][..., 0] == IGNORE).all()


def test_channels_come_in_the_order_that_a_folder_gives(manifest, tmp_path):
    for name in ("t2", "adc"):
        save(tmp_path / f"{name}.png", noise(name))
    found = surveyed(manifest("image t2,image adc,label\nt2.png,adc.png,y/é 1.png"))
    np.testing.assert_array_equal(
        found.load(found.cases[0])[0], np.stack([noise("adc"), noise("t2")], axis=-1)
    )


def with_column(manifest, title, values):
    lines = [line.rpartition(",")[0] for line in CLEAN.splitlines()]
    text = "\n".join(f"{line},{cell}" for line, cell in zip(lines, [title, *values], strict=True))
    return find_cases(DataSource(path=manifest(text)))


@pytest.mark.parametrize(
    ("title", "values", "parts"),
    [
        ("split", ["Training", "dev", "hold-out"], ["train", "validation", "test"]),
        ("data_split", ["train", "val", "external"], ["train", "validation", "test"]),
        ("Set", ["", "", "test set"], [None, None, "test"]),
        ("group", ["train", "train", "test"], ["train", "train", "test"]),
        ("is_test", ["0", "FALSE", "1"], ["train", "train", "test"]),
        ("part", ["head", "neck", "head"], [None] * 3),
    ],
)
def test_parts(manifest, title, values, parts):
    found = with_column(manifest, title, values)
    assert (found.faults, [case.part for case in found.cases]) == ([], parts)
    assert not any(case.patient for case in found.cases)


@pytest.mark.parametrize("value", ["tset", "2", ""])
def test_an_unknown_part_is_a_fault(manifest, value):
    [fault] = with_column(manifest, "split", ["train", value, "test"]).faults
    assert fault.kind == "unknown_split" and "line 3" in fault


def test_a_manifest_of_test_rows_has_nothing_to_learn(manifest):
    assert [fault.kind for fault in with_column(manifest, "split", ["test"] * 3).faults] == ["no_labels"]


@pytest.mark.parametrize(
    "title",
    ["Patient Name", "PatientName", "patient_code", "patient_uid", "SUBJECTID", "pid", "anon_patient_id"],
)
def test_patient_titles(manifest, title):
    assert [case.patient for case in with_column(manifest, title, "ABA").cases] == ["a", "b", "a"]


def test_a_column_that_may_name_the_patient_is_pointed_out(manifest):
    found = with_column(manifest, "patient age", ["50", "50", "61"])
    assert not any(case.patient for case in found.cases)
    assert [note.kind for note in found.notes] == ["unused_column"]


def test_a_row_without_a_label_is_an_unlabelled_case(manifest):
    found = find_cases(DataSource(path=manifest(CLEAN.replace("y/é 2.png", ""))))
    assert (found.faults, [case.name for case in found.unlabelled()]) == ([], ["é 2"])
