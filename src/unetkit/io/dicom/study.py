"""Copying the patient and the study of a scan into a new DICOM object.

Scanners and anonymisers leave values that break the standard. Such a value is left empty or left out,
because archives refuse objects that hold it.
"""

import warnings
from datetime import date

from pydicom import Dataset, config
from pydicom.dataelem import DataElement
from pydicom.valuerep import validate_value

from unetkit.io.dicom.segments import item

_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
"""These must be present, but they may be empty (C.7.1.1, C.7.2.1)."""
_OPTIONAL = (
    *("IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight"),
    *("StudyDescription", "DeidentificationMethod"),
)
_CODE_SEQUENCES = ("ProcedureCodeSequence", "DeidentificationMethodCodeSequence")
_CODE = ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")


def copy_patient_and_study(source: Dataset, target: Dataset) -> None:
    """Copy the valid values. Text is decoded, so the two data sets may have different character sets."""
    for keyword in _REQUIRED:
        setattr(target, keyword, valid_text(source, keyword))
    if target.PatientSex not in ("M", "F", "O"):
        target.PatientSex = ""
    for keyword in _OPTIONAL:
        if text := valid_text(source, keyword):
            setattr(target, keyword, text)
    for keyword in _CODE_SEQUENCES:
        if codes := list(filter(None, map(_valid_code, source.get(keyword) or ()))):
            setattr(target, keyword, codes)
    if source.get("PatientIdentityRemoved") == "YES":
        target.PatientIdentityRemoved = "YES"
        if "DeidentificationMethodCodeSequence" not in target:
            target.setdefault("DeidentificationMethod", "Not stated by the source")


def valid_text(source: Dataset, keyword: str) -> str:
    """Return an attribute's value as text, or "" if it is absent or breaks the rules of its type."""
    try:
        with warnings.catch_warnings():  # pydicom warns of the very values that are left out below
            warnings.filterwarnings("ignore", module="pydicom.valuerep")
            element = source[keyword]
        texts = (
            [] if element.is_empty else list(map(str, element.value if element.VM > 1 else [element.value]))
        )
        if len(texts) > 1 and keyword not in ("DeidentificationMethod", "PatientOrientation"):
            return ""
        return "\\".join(_checked(element, text) for text in texts)
    except (KeyError, ValueError):
        return ""


def _checked(element: DataElement, text: str) -> str:
    if element.VR in ("DA", "TM"):  # the standard's first edition wrote 1997.04.24 and 14:04:38
        text = text.replace("." if element.VR == "DA" else ":", "")
    if element.VR == "DA" and not 1000 <= date.fromisoformat(text).year < 3000:
        raise ValueError(f"{text} stands for an unknown date")
    if any(character < " " for character in text):
        raise ValueError("the text holds a control character")
    validate_value(element.VR, text, config.RAISE)
    return text


def _valid_code(source: Dataset) -> Dataset | None:
    code = item(**{keyword: valid_text(source, keyword) for keyword in _CODE})
    return code if all(element.value for element in code) else None
