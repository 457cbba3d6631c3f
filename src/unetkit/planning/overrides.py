"""The planner's choices so far. A preset's values win over the planner's, and the user's over both."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.settings import Settings, describe_errors

T = TypeVar("T")
S = TypeVar("S", bound=Settings)


class Overrides(NamedTuple):
    """Values by section and key, and the reason to show beside each."""

    config: Mapping[str, Any]
    reason: str


class Choices:
    """One section of a plan. `choose` returns the value that holds, so that later choices build on it."""

    def __init__(
        self, section: str, kind: type[Settings], layers: Sequence[Overrides], reasons: dict[str, str]
    ):
        self._section = section
        self._kind = kind
        self._reasons = reasons
        self._layers = [
            Overrides(self._checked(config.get(section) or {}), reason) for config, reason in layers
        ]
        self.given = {key: value for layer in self._layers for key, value in layer.config.items()}
        self._values: dict[str, Any] = {}

    def choose(self, key: str, value: T, reason: str) -> T:
        for layer in self._layers:
            if key in layer.config:
                value, reason = self._replaced(key, value, layer.config[key]), layer.reason
        self._values[key] = value
        self._reasons[f"{self._section}.{key}"] = reason
        return value

    def given_value(self, key: str) -> Any:
        return self._replaced(key, None, self.given[key]) if key in self.given else None

    def settle(self, kind: type[S]) -> S:
        for key in [key for key in self.given if key not in self._values]:
            self.choose(key, None, "")
        return validated(kind, self._values, self._section)

    def _checked(self, values: object) -> Mapping[str, Any]:
        if not isinstance(values, Mapping):
            raise UnetkitError(f"In the plan, `{self._section}` must hold settings, not {values!r}.")
        for key in values.keys() - self._kind.model_fields.keys():
            raise UnetkitError(
                f"The plan has an unknown setting `{self._section}.{key}`. "
                f"The settings there are: {', '.join(self._kind.model_fields)}."
            )
        return values

    def _replaced(self, key: str, planned: object, given: object) -> Any:
        if isinstance(planned, Settings) and isinstance(given, Mapping):
            given = {**planned.model_dump(), **given}
        try:
            return _adapter(self._kind, key).validate_python(given)
        except ValidationError as error:
            raise _explained(error, f"{self._section}.{key}") from error


def validated(kind: type[S], values: Mapping[str, Any], section: str = "") -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise _explained(error, section) from error


@cache
def _adapter(kind: type[Settings], key: str) -> TypeAdapter[Any]:
    return TypeAdapter(kind.model_fields[key].rebuild_annotation())


def _explained(error: ValidationError, prefix: str) -> UnetkitError:
    return UnetkitError(Finding("bad_plan", f"The plan cannot be used: {describe_errors(error, prefix)}."))
