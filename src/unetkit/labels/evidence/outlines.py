"""What files of outlines show about their labels: whether they are objects, and which names are no class."""

from collections.abc import Sequence

from unetkit.findings import Finding, option
from unetkit.io.annotations.drawing import are_instances
from unetkit.labels.dataset_json import is_background
from unetkit.labels.kinds import INSTANCES, TYPED_INSTANCES, LabelKind
from unetkit.labels.options import UNNAMED, Label, LabelOptions, is_placeholder, name_key
from unetkit.labels.reading.raw_mask import RawMask
from unetkit.labels.selection import RecordDraft
from unetkit.util.text import some

_IGNORED_NAMES = ("ignore*", "ignore")
"""The keys of QuPath's class "Ignore*" and of LabelMe's label "__ignore__"."""


def with_ignored_names(options: LabelOptions, masks: Sequence[RawMask]) -> LabelOptions:
    """Return the options, with the names that annotation tools reserve for "not annotated" in `ignore`."""
    reserved = [label for key, label in _names(masks).items() if key in _IGNORED_NAMES]
    return options.model_copy(update={"ignore": (*options.ignore, *reserved)}) if reserved else options


def kind_of_outlines(draft: RecordDraft, masks: Sequence[RawMask], options: LabelOptions) -> LabelKind | None:
    """Return the kind for objects if the images have many small outlines, and otherwise None."""
    sizes = [mask.drawn.sizes for mask in masks if mask.drawn and mask.planes]
    if not are_instances(sizes):
        return None
    finding = (
        f"The {sum(each.objects for each in sizes):,} outlines are many and small, so each is an object."
    )
    remedy = f"To learn only their classes, add {option('label_kind', 'classes')}."
    draft.note("label_kind", "outlines_are_objects", finding, remedy)
    names = {key for key in _names(masks) if not is_background(key)} - draft.keys(options.ignore)
    return TYPED_INSTANCES if options.merge or len(options.classes or names) > 1 else INSTANCES


def choose_objects(draft: RecordDraft, masks: Sequence[RawMask], options: LabelOptions) -> None:
    """Make the one class of objects from the outlines that the options choose by their names."""
    names = _names(masks)
    ignored, chosen = draft.keys(options.ignore), draft.keys(options.classes)
    draft.ignore += tuple(label for key, label in names.items() if key in ignored)
    names = {key: label for key, label in names.items() if key not in ignored}
    if chosen and not chosen <= names.keys() and not all(map(is_placeholder, names)):
        draft.classes = {str(label): (label,) for label in names.values()}
        missing = [label for label in options.classes if not draft.keys([label]) <= names.keys()]
        raise draft.no_such_class("classes", ",".join(map(str, options.classes)), missing)
    wanted = chosen & names.keys() or {key for key in names if not is_background(key)}
    kept = tuple(label for key, label in names.items() if key in wanted)
    draft.left_out += tuple(label for key, label in names.items() if key not in wanted)
    draft.classes = {str(kept[0]) if len(kept) == 1 else UNNAMED: kept}
    if len(kept) > 1:
        finding = f"The objects have the classes {some(kept, 8)}, and are learned as objects of one class."
        remedy = f"To learn their classes too, add {option('label_kind', TYPED_INSTANCES.name)}."
        draft.notes.append(Finding("object_classes_joined", finding, remedy))


def _names(masks: Sequence[RawMask]) -> dict[str, Label]:
    return {name_key(str(label)): label for mask in masks if mask.drawn for label in mask.planes}
