"""The labelled cases that must not be learned from: blank images, and patients of a held-out part."""

from collections.abc import Collection, Sequence

from unetkit.dataset.case_reading import ReadCase
from unetkit.dataset.cases import CaseInfo
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.util.text import counted, some


def withheld_cases(
    cases: Sequence[ReadCase], infos: Sequence[CaseInfo], test_patients: Collection[str]
) -> dict[Finding, list[str]]:
    """Return the names of the cases to leave out, under the note that says why."""
    remaining = dict(zip(infos, cases, strict=True))
    withheld: dict[Finding, list[str]] = {}

    def leave_out(found: list[CaseInfo], kind: str, reason: str, remedy: str) -> None:
        if found:
            names = [info.name for info in found]
            finding = f"Left out {counted(len(found), 'case')} {reason}: {some(names)}."
            files = [remaining.pop(info).files.images[0] for info in found]
            withheld[Finding(kind, finding, remedy, files)] = names

    blank = [
        info for info, case in remaining.items() if not case.intensity_range and any(info.class_voxels[1:])
    ]
    if any(case.intensity_range for case in cases):
        reason = "whose image is blank, although the mask marks something"
        leave_out(blank, "blank_image", reason, "Export those images again.")
    remedy = (
        "Keep each patient in one part. If these are different patients, say which is which with "
        f"{option('group')}, or in the data set record."
    )
    tested = [info for info in remaining if info.patient in test_patients]
    leave_out(tested, "patient_in_two_parts", "whose patient or image is also in the test part", remedy)
    validation_patients = {
        info.patient for info in remaining if info.part == "validation" and info.can_validate
    }
    validated = [info for info in remaining if info.part == "train" and info.patient in validation_patients]
    leave_out(
        validated, "patient_in_two_parts", "whose patient or image is also in the validation part", remedy
    )
    if all(info.part != "train" for info in remaining):
        remedy = "Put at least one labelled patient in the training part, and in no other."
        raise UnetkitError(Finding("no_training_case", "No case is left to learn from.", remedy), *withheld)
    return withheld
