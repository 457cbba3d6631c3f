"""Choosing how intensities are scaled, so that every class keeps its contrast."""

from unetkit.planning.fingerprint import Fingerprint
from unetkit.preprocessing.normalisation import Normalisation, Window, ZScore


def choose_normalisation(data: Fingerprint) -> tuple[tuple[Normalisation, ...], str]:
    """Return the scaling of each of the images' channels, and the reason for it."""
    if not data.is_ct:
        reason = "Intensities have no fixed scale, so each image is scaled by the values of its own content."
        return (ZScore(),) * len(data.intensities), reason
    found = data.intensities[0]
    low, high = found.foreground_percentiles
    # The surroundings must stay distinct from the darkest and brightest foreground.
    spare = max(found.foreground_std, 20.0)
    window = Window(
        low=round(low - spare),
        high=round(high + spare),
        mean=round(found.foreground_mean),
        std=round(2 * spare),
    )
    return (window,), "This is CT: Hounsfield units are clipped around the foreground's range."
