"""The candidates of `optimize`: pruned and quantised forms of a model."""

from collections.abc import Iterator, Sequence

import numpy as np

from unetkit import notes
from unetkit.config.plan import levels
from unetkit.deploy.calibration import Int8Calibration
from unetkit.findings import Finding
from unetkit.inference.model import Model
from unetkit.runtime.compiling import has_fast_int8
from unetkit.runtime.graph import ConversionError
from unetkit.runtime.torch_runtime import build_network, weights_of

_FLOAT_FRACTIONS = (0.05, 0.15, 0.3, 0.5)  # of the layers, where int8 throughout loses too much


def is_int8(model: Model) -> bool:
    return any(array.dtype == np.int8 for array in model.members[0].values())


def pruned_forms(model: Model) -> Iterator[tuple[str, Model]]:
    """Yield a UNet++ pruned to each lower level, with that level's head and with the mean of the heads."""
    own = model.card.prediction.level or model.card.network.levels - 1
    for level in levels(model.card.network)[: own - 1]:
        yield f"level {level}", _at_level(model, level, mean=False)
        if level > 1:
            yield f"mean of levels 1 to {level}", _at_level(model, level, mean=True)


def int8_forms(model: Model, patches: Sequence[np.ndarray]) -> Iterator[tuple[str, Model]]:
    """Yield the quantised forms of a model, the fastest first. The last one is smaller but no faster."""
    if level := model.card.prediction.level:
        model = _at_level(model, level, model.card.prediction.mean_of_levels)
    card = model.card
    try:
        members = [Int8Calibration(card, weights, patches) for weights in model.members]
    except ConversionError as reason:
        notes.tell(Finding("no_int8_form", f"This network has no int8 form, because {reason}."))
        return
    if has_fast_int8():
        yield "int8", Model(card, [each.weights(each.layers) for each in members])
        rankings = [each.most_harmful_first() for each in members]
        total = len(rankings[0])
        for count in sorted({max(round(each * total), 1) for each in _FLOAT_FRACTIONS}):
            weights = [each.weights(ranked[count:]) for each, ranked in zip(members, rankings, strict=True)]
            yield f"int8 in {total - count} of {total} layers", Model(card, weights)
    yield "stored in 8 bits", Model(card, [each.weights([]) for each in members])


def _at_level(model: Model, level: int, mean: bool) -> Model:
    networks = [build_network(model.card, weights).at_level(level, mean) for weights in model.members]
    prediction = model.card.prediction.model_copy(update={"level": None, "mean_of_levels": False})
    card = model.card.model_copy(update={"network": networks[0].spec, "prediction": prediction})
    return Model(card, [weights_of(network.state_dict()) for network in networks])
