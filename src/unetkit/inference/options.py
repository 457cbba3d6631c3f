"""The options of a prediction, which travel as one object."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.io.options import AS_STATED, ReadOptions
from unetkit.labels.scheme import LabelScheme

Threshold = float | str | Mapping[str, float] | None
"""One probability for all classes, or one for each named class, also as text such as "tumour=0.3"."""

# Output folders of every release spell these options out, in this order.
_ALWAYS_STATED = ("level", "tta", "probabilities", "format", "axes")
_WITHOUT_EFFECT = ("memory", "device")


@dataclass(frozen=True)
class PredictOptions:
    """What the user asks of a prediction. `unetkit.predict` describes each option.

    The default of a new option must do what was done before the option existed. See `fingerprint`.
    """

    level: int | None = None
    tta: bool = False
    thresholds: tuple[float | None, ...] = ()
    """One for each class, as `class_thresholds` gives them."""
    clean_up: bool = True
    channels: tuple[str, ...] = ()
    probabilities: bool = False
    format: str | None = None
    reading: ReadOptions = AS_STATED
    memory: str | int | None = None
    device: str | None = None

    def fingerprint(self) -> str:
        """Return the options that change what is written, as text that is the same in every release.

        Output folders hold a hash of this text, and other text would make their masks stale. So a newer
        option appears only if it is not at its default.
        """
        values, defaults = _flattened(self), _flattened(PredictOptions())
        changed = {name for name, value in values.items() if value != defaults[name]}
        names = [*_ALWAYS_STATED, *sorted(changed - {*_ALWAYS_STATED, *_WITHOUT_EFFECT})]
        return f"_Options({', '.join(f'{name}={values[name]!r}' for name in names)})"


def _flattened(options: PredictOptions) -> dict[str, object]:
    values = asdict(options)
    reading = values.pop("reading")
    return reading | values


def class_thresholds(threshold: Threshold, scheme: LabelScheme) -> tuple[float | None, ...]:
    """Return the threshold of each class, with None for a class that the user did not name.

    >>> class_thresholds("tumour=0.3", LabelScheme(names=("liver", "tumour")))
    (None, 0.3)
    """
    if threshold is None:
        return ()
    if isinstance(threshold, str) and "=" in threshold:
        pairs = (part.rpartition("=") for part in threshold.split(","))
        given: Mapping[str, object] = {name.strip(): value for name, _, value in pairs}
    elif isinstance(threshold, Mapping):
        given = threshold
    else:
        return (_probability(threshold),) * len(scheme.names)
    names = [name.casefold() for name in scheme.names]
    if unknown := [name for name in given if str(name).casefold() not in names]:
        raise _bad_threshold(
            f"The model has no class '{unknown[0]}'. Its classes are {', '.join(scheme.names)}."
        )
    values = {str(name).casefold(): _probability(value) for name, value in given.items()}
    return tuple(values.get(name) for name in names)


def _probability(value: object) -> float:
    try:
        if 0 < (number := float(str(value))) < 1:
            return number
    except ValueError:
        pass
    raise _bad_threshold(f"A threshold is a probability above 0 and below 1, and '{value}' is not.")


def _bad_threshold(finding: str) -> UnetkitError:
    remedy = f"Give {option('threshold', 0.3)} for all classes, or NAME=0.3 for one class."
    return UnetkitError(Finding("bad_threshold", finding, remedy))


def channel_list(channels: str | Sequence[str | int] | None) -> tuple[str, ...]:
    """Return channel names that were given as a list, or as one text with commas."""
    listed = channels.split(",") if isinstance(channels, str) else channels or ()
    return tuple(str(name).strip() for name in listed)
