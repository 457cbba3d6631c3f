"""A model in a few lines of words."""

from unetkit.config.model_metadata import ModelMetadata
from unetkit.config.plan import PredictionSettings
from unetkit.geometry.image import size_text
from unetkit.labels.scheme import LabelScheme
from unetkit.networks.spec import NetworkSpec
from unetkit.preprocessing.normalisation import RobustZScore, Window
from unetkit.preprocessing.preprocess import Preprocessing
from unetkit.runtime.int8_weights import INT8_EXTRAS, input_ranges
from unetkit.util.tensor_file import Weights


def summary(card: ModelMetadata, members: list[Weights]) -> list[tuple[str, str]]:
    """Return what `unetkit info` shows of a model, as pairs of a heading and a text."""
    statistics = ("running_mean", "running_var", "num_batches_tracked", *INT8_EXTRAS)
    parameters = sum(array.size for name, array in members[0].items() if not name.endswith(statistics))
    settings, network = card.preprocessing, card.network
    name = card.model if card.model != "auto" else f"auto ({network.architecture})"
    dice = ", ".join(
        f"{name} {value:.3f}" for name, value in card.validation_dice.items() if value is not None
    )
    return [
        ("Model", name if len(members) == 1 else f"{name}, an ensemble of {len(members)}"),
        ("Network", f"{network_text(card)}, {parameters:,} parameters"),
        ("Weights", _precision_text(members[0])),
        *([("Licence", licence_text(network))] if network.encoder_licence else []),
        ("Input", f"{settings.image_dims}D, {settings.channels} channel(s)"),
        ("Channels", _channel_text(card)),
        ("Modality", card.modality or "not stated"),
        ("Resolution", grid_text(settings)),
        ("Intensities", normalisation_text(settings)),
        ("Output", card.labels.label_kind.description),
        ("Classes", _class_text(card.labels)),
        ("Post-processing", prediction_text(card.prediction)),
        (
            "Training",
            f"{card.steps:,} steps on {len(card.learned_from)} cases, patches of {size_text(card.patch)}",
        ),
        ("Validation Dice", dice or "not measured"),
        ("File format", str(card.format)),
    ]


def _channel_text(card: ModelMetadata) -> str:
    if card.channel_names:
        return ", ".join(card.channel_names)
    if card.files_per_case > 1:
        return f"not named; {card.files_per_case} files for each case, taken in the order of their names"
    return "not named; taken in the file's own order" if card.preprocessing.channels > 1 else "not named"


def _class_text(scheme: LabelScheme) -> str:
    if not scheme.label_kind.stores_class_values:
        return ", ".join(scheme.names)
    values = [*scheme.class_names.items(), (scheme.background, "background")]
    form = "{} = #{:06x}" if scheme.colours else "{} = {}"
    return ", ".join(form.format(name, value) for value, name in values if value is not None)


def _precision_text(weights: Weights) -> str:
    stored = sum(array.dtype == "int8" for array in weights.values())
    return f"8 bits; {len(input_ranges(weights))} of {stored} layers run in int8" if stored else "float32"


def licence_text(network: NetworkSpec) -> str:
    return f"pretrained weights of {network.encoder}, under the licence {network.encoder_licence}"


def network_text(card: ModelMetadata) -> str:
    """Return the network's dimensions, widths and encoder in words."""
    network = card.network
    words = [f"{network.spatial_dims}D", f"widths {', '.join(map(str, network.widths))}"]
    if network.spatial_dims < card.preprocessing.image_dims:
        words[0] += " slice by slice"
    return ", ".join(words + [f"encoder {network.encoder}"] * bool(network.encoder))


def grid_text(settings: Preprocessing) -> str:
    """Return in words how an image is brought to the working grid."""
    if settings.size:
        return f"resized to {size_text(settings.size)} pixels"
    if settings.spacing_mm:
        return f"resampled to {' × '.join(f'{mm:g}' if mm else 'native' for mm in settings.spacing_mm)} mm"
    if settings.scale and set(settings.scale) != {1}:
        return f"scaled by {' × '.join(f'{factor:g}' for factor in settings.scale)}"
    return "kept at native resolution"


def normalisation_text(settings: Preprocessing) -> str:
    """Return in words how intensities are scaled."""
    texts = [
        f"clipped to [{each.low:g}, {each.high:g}]"
        if isinstance(each, Window)
        else "z-scored per image" + ", without specks and empty areas" * isinstance(each, RobustZScore)
        for each in (*settings.normalisation, *settings.extra_windows)
    ]
    return " and ".join(dict.fromkeys(texts))


def prediction_text(prediction: PredictionSettings) -> str:
    """Return in words which planes, level and clean-up a prediction uses."""
    steps = []
    planes = {plane: weight for plane, weight in prediction.planes.items() if weight}
    if len(planes) == 1 and "axial" not in planes:
        steps.append(f"using {next(iter(planes))} slices")
    elif len(planes) > 1:
        steps.append("fusing " + " + ".join(f"{weight:g} {plane}" for plane, weight in planes.items()))
    if prediction.level:
        steps.append(f"pruning to level {prediction.level}")
    if prediction.clean_up.largest_component:
        steps.append("keeping the largest component")
    if prediction.clean_up.min_voxels:
        steps.append(f"removing components under {prediction.clean_up.min_voxels} voxels of the working grid")
    if prediction.clean_up.protected_voxels:
        steps.append(
            f"but keeping any component with {prediction.clean_up.protected_voxels} confident voxels"
        )
    return ", ".join(steps) or "none"
