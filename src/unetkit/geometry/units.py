"""Units of length and time as file headers spell them."""

import math

_SPELLINGS = {
    1e-9: ("pm", "picometer", "picometre"),
    1e-7: ("å", "\\u00c5", "angstrom"),
    1e-6: ("nm", "nanometer", "nanometre"),
    1e-3: ("um", "µm", "μm", "\\u00b5m", "\\u03bcm", "micron", "micrometer", "micrometre"),
    1.0: ("mm", "millimeter", "millimetre"),
    10.0: ("cm", "centimeter", "centimetre"),
    25.4: ("in", "inch", "inche"),
    100.0: ("dm", "decimeter", "decimetre"),
    1000.0: ("m", "meter", "metre"),
}
_TIME_SPELLINGS = {
    1e-6: ("us", "µs", "μs", "usec", "microsecond"),
    1e-3: ("ms", "msec", "millisecond"),
    1.0: ("s", "sec", "second"),
    60.0: ("min", "minute"),
    3600.0: ("h", "hr", "hour"),
    86400.0: ("d", "day"),
}


def seconds_per_unit(unit: str) -> float:
    """Return the unit's duration in seconds, or NaN if it is no unit of time."""
    name = str(unit).strip().lower()
    spelled = {name, name.removesuffix("s")}
    return next((seconds for seconds, known in _TIME_SPELLINGS.items() if spelled & set(known)), math.nan)


def mm_per_unit(unit: str) -> float:
    """Return the unit's length in mm. "pixel" and any other unit that is no length give NaN."""
    name = str(unit).strip().lower().removesuffix("s")
    return next((mm for mm, spellings in _SPELLINGS.items() if name in spellings), math.nan)


def unit_symbol(unit: str) -> str:
    """Return the short ASCII spelling of a unit, such as "um" for "microns", or "pixel" for no length."""
    return _SPELLINGS.get(mm_per_unit(unit), ("pixel",))[0]
