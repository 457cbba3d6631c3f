"""The colours that masks suggest to viewers for their segments."""

import colorsys

_GOLDEN_RATIO = 0.618034  # Hues that are this far apart stay distinct for many segments.


def segment_colour(number: int) -> tuple[float, float, float]:
    """Return red, green and blue, from 0 to 1, for the segment `number`. It is the same in every file.

    For example, `segment_colour(1)` is a red, and `segment_colour(2)` is a blue.
    """
    return colorsys.hsv_to_rgb((number - 1) * _GOLDEN_RATIO % 1, 0.6, 0.9)
