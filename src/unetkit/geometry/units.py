"""Units of length as file headers spell them."""

import math

_SPELLINGS = {
    1e-7: ("å", "angstrom"),
    1e-6: ("nm", "nanometer", "nanometre"),
    1e-3: ("um", "µm", "μm", "\\u00b5m", "micron", "micrometer", "micrometre"),
    1.0: ("mm", "millimeter", "millimetre"),
    10.0: ("cm", "centimeter", "centimetre"),
    1000.0: ("m", "meter", "metre"),
}


def mm_per_unit(unit: str) -> float:
    """NaN for "pixel" and anything else that is no length, so that the spacing comes out unknown."""
    name = str(unit).strip().lower().removesuffix("s")
    return next((mm for mm, spellings in _SPELLINGS.items() if name in spellings), math.nan)
