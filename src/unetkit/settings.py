"""The base class of everything that is stored in a plan or a model file."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    """Settings cannot be changed, and unknown keys are refused, so that a typing error is noticed."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def describe_errors(error: ValidationError, section: str = "") -> str:
    """Return pydantic's errors as one line, such as "training.batch: Input should be greater than 0".

    `section` is the dotted name of the settings that were checked.
    """
    lines = []
    for fault in error.errors():
        place = ".".join(str(part) for part in (section, *fault["loc"]) if part != "")
        message = fault["msg"].removeprefix("Value error, ")
        lines.append(f"{place}: {message}" if place else message)
    return "; ".join(lines)
