"""The record that describes one metric."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from unetkit.metrics.class_masks import ClassMasks, Computed, ScoreOptions, Sums
from unetkit.metrics.units import SYMBOLS

Direction = Literal["higher", "lower", "zero"]

# What each field in the pattern of a key can stand for.
_FIELDS = {
    "length": "(?P<unit>mm|px)",
    "size": "(?P<unit>mm2|ml|px|voxels)",
    "extent": "(?P<extent>area|volume)",
    "tolerance": r"(?P<tolerance>[\d.e+-]+)(?P<tolerance_unit>mm|px)",
}


@dataclass(frozen=True)
class Metric:
    """One score of one class in one case."""

    name: str
    title: str
    """The heading in tables and charts, without a unit. It may hold the field {extent}."""
    compute: Callable[[ClassMasks], Computed]
    """It runs once for all metrics that share it, and gives no value for a metric that does not apply."""
    better: Direction | None = "higher"
    """Which values are better. It is None for a number that only describes a mask."""
    pattern: str = ""
    """The key in results, if it holds a unit: it has fields among {length}, {extent}, {size}, {tolerance}."""
    pool: Callable[[Sums], Mapping[str, np.ndarray]] | None = None
    """Return the pooled scores by name, from what `compute` counted."""
    is_quick: bool = False
    """Whether it is also computed where many candidates are scored, as in the choice of a clean-up."""
    headline: int | None = None
    """Its rank among the candidates for the large numbers at the top of a report."""
    in_case_table: bool = False
    in_class_table: bool = False
    """Whether it is shown where there are so many classes that each gets one row."""
    is_compared: bool = False
    """Whether two sets of predictions are tested for a difference in it."""
    agrees_with: str | None = None
    """For a true size or count, the name of the predicted one."""
    needs_all_cases: bool = False
    """Whether it is dropped for a class unless it applies to every case."""
    methods: str = ""
    """The sentences that define it in the methods section of a paper."""

    def key(self, options: ScoreOptions) -> str:
        """Return the key of the score in one case, such as "hd95_mm"."""
        if not self.pattern:
            return self.name
        return self.pattern.format(**options.units._asdict(), tolerance=options.surface_tolerance[1])

    def owns(self, key: str) -> bool:
        """Return whether a key in results is one of this metric's."""
        return bool(self._keys.fullmatch(key))

    def unit(self, key: str) -> str:
        """Return the printed unit of one of this metric's keys, or "" if it has none."""
        return SYMBOLS.get(self._fields(key).get("unit", ""), "")

    def label(self, key: str) -> str:
        """Return the heading for one of this metric's keys, such as "HD95 (mm)"."""
        fields = self._fields(key)
        text = self.title.format(**fields)
        if "tolerance" in fields:
            text += f" at {fields['tolerance']} {fields['tolerance_unit']}"
        return text[0].upper() + text[1:] + (f" ({self.unit(key)})" if "unit" in fields else "")

    def _fields(self, key: str) -> dict[str, str]:
        match = self._keys.fullmatch(key)
        return match.groupdict() if match else {}

    @cached_property
    def _keys(self) -> re.Pattern[str]:
        return re.compile((self.pattern or self.name).format(**_FIELDS))
