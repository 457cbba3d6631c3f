"""Turning a method's published recipe into the values of a plan, for the data at hand."""

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.networks.methods import MODEL_NAMES, Method, PlanValues, window
from unetkit.planning.fingerprint import Fingerprint

_IMAGENET = ((0.485, 0.229), (0.456, 0.224), (0.406, 0.225))
DATA_KINDS = {
    "volumes": lambda data: data.dims == 3,
    "ct": lambda data: data.is_ct,
    "ct_volumes": lambda data: data.is_ct and data.dims == 3,
    "instances": lambda data: data.scheme.label_kind.has_objects,
}


def paper_config(method: Method, data: Fingerprint) -> PlanValues:
    """Return the values that the preset "paper" gives, by section and key."""
    paper = method.paper
    if paper is None:
        raise UnetkitError(
            Finding(
                "no_paper",
                f"{option('preset', 'paper')} needs a published model.",
                f"Add {option('model')} with one of {', '.join(MODEL_NAMES)}.",
            )
        )
    config: PlanValues = {
        "preprocessing": {},
        "network": {},
        "training": paper.training | {"optimiser": paper.training["optimiser"] | {"encoder_rate": None}},
        "prediction": dict(paper.prediction),
    }
    if data.dims == 3:
        config["network"]["spatial_dims"] = 3 if method.volumes == "whole" else 2
    for kind, sections in paper.only_for.items():
        if DATA_KINDS[kind](data):
            for section, values in sections.items():
                config[section] |= values
    if paper.scaling == "minus_one_to_one":
        ranges = [(channel.low, max(channel.high, channel.low + 1)) for channel in data.intensities]
        config["preprocessing"]["normalisation"] = [window(a, b, (a + b) / 2, (b - a) / 2) for a, b in ranges]
    if paper.scaling == "imagenet" and len(data.intensities) == 3 and data.intensities[0].high <= 255:
        config["preprocessing"]["normalisation"] = [window(0, 255, 255 * m, 255 * s) for m, s in _IMAGENET]
    return config
