"""Choosing how intensities are scaled, so that every class keeps its contrast."""

from unetkit.planning.fingerprint import Fingerprint
from unetkit.preprocessing.normalisation import Normalisation, RobustZScore, Window

_SOFT_TISSUE = Window(low=-200, high=250, mean=30, std=100)
_AIR = Window(low=-1000, high=-100, mean=-300, std=400)
_BONE = Window(low=100, high=1500, mean=300, std=400)
# Beyond these, one window would be too wide to show the differences between soft tissues.
_DARKEST_SOFT_HU, _BRIGHTEST_SOFT_HU = -300, 450


def choose_normalisation(data: Fingerprint, has_extra_windows: bool) -> tuple[tuple[Normalisation, ...], str]:
    """Return the scaling of each of the images' channels, and the reason for it."""
    if not data.is_ct:
        reason = "Intensities have no fixed scale, so each image is scaled by the values of its own content."
        return (RobustZScore(),) * len(data.intensities), reason
    if has_extra_windows:
        return (_SOFT_TISSUE,), "This is CT: the first window shows soft tissue, in Hounsfield units."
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


def extra_windows(data: Fingerprint) -> tuple[Window, ...]:
    """Return a window for air and one for bone, each if some class of a CT data set reaches it."""
    if not data.is_ct:
        return ()
    has_air = data.class_intensities.min(initial=0) < _DARKEST_SOFT_HU
    has_bone = data.class_intensities.max(initial=0) > _BRIGHTEST_SOFT_HU
    return (_AIR,) * bool(has_air) + (_BONE,) * bool(has_bone)
