"""Deciding what each value of a data set's label maps is: background, a class, an object or not annotated."""

from collections.abc import Sequence

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.dataset_json import NO_DESCRIPTION, DatasetJson, is_background
from unetkit.labels.evidence.histogram import FileValues, ValueHistogram
from unetkit.labels.evidence.numbering import could_be_objects, counts_up, unclear_kind, why_objects
from unetkit.labels.evidence.white_value import why_not_annotated
from unetkit.labels.kinds import CLASSES, INSTANCES, LabelKind
from unetkit.labels.options import (
    NO_BACKGROUND,
    UNNAMED,
    Label,
    LabelOptions,
    colour_of,
    is_placeholder,
    is_value,
    name_key,
)
from unetkit.labels.reading.mask_array import WHITES
from unetkit.labels.reading.raw_mask import RawMask
from unetkit.labels.record import GREY, label_key, label_of
from unetkit.labels.scheme import LabelScheme
from unetkit.labels.selection import RecordDraft
from unetkit.util.text import some


class LabelMapReading:
    """Fills a draft from label maps. Each step asks the options, the files, the model and then the pixels."""

    def __init__(
        self,
        draft: RecordDraft,
        maps: Sequence[RawMask],
        options: LabelOptions,
        description: DatasetJson,
        model: LabelScheme | None,
        at_face_value: bool,
    ) -> None:
        self.draft, self.maps, self.options, self.model = draft, maps, options, model
        self.description = NO_DESCRIPTION if draft.scale == "colours" else description
        self.asks_for_classes = options.label_kind == CLASSES.name
        self.at_face_value = at_face_value or self.asks_for_classes
        self.ignore = [
            code for label in options.ignore if is_value(label) and (code := self._code(label)) >= 0
        ]
        if self.description.ignore is not None:
            self.ignore.append(self.description.ignore)
        merged = [label for members in options.merge.values() for label in members]
        self.stated = {value for mask in maps for value, _ in mask.stated.names}
        self.described = {
            *self.description.class_names,
            *(v for each in self.description.regions.values() for v in each),
        }
        self.known = self.stated | self.described
        self.known |= {self._code(label) for label in (*options.classes, *merged) if is_value(label)}
        self.histogram = ValueHistogram.of(maps, draft.scale, self.known, self.asks_for_classes).without(
            self.ignore
        )
        self.model_names = self._model_names()
        self.known |= set(self.model_names)

    def decide(self, kind: LabelKind | None) -> None:
        """Set the draft's kind, background, classes and ignored values. `kind` is one that is known."""
        draft = self.draft
        if not (
            self.options.classes
            or self.at_face_value
            or self.described
            or (kind and kind.stores_object_numbers)
        ):
            self.histogram.check_thin_classes()
        self._join_whites()
        self._find_void(kind)
        background = self._background(kind)
        strays = self._strays(kind, background)
        kind = kind or self._kind(self.histogram.without(strays), background)
        if strays and not kind.stores_object_numbers:
            self._ignore(list(strays))
            finding = (
                f"Stray mask values ({some(map(self.histogram.text, strays), 5)}) in {sum(strays.values())} "
                "scattered voxels are treated as not annotated."
            )
            draft.note(
                "ignore",
                "stray_values",
                finding,
                f"To keep them as classes, add {option('label_kind', 'classes')}.",
            )
        draft.label_kind = kind.name
        draft.background = NO_BACKGROUND if background is None else self._label(background)
        draft.ignore = tuple(self._label(code) for code in dict.fromkeys(self.ignore) if code != background)
        draft.classes = {self._object_name(): ()} if kind.stores_object_numbers else self._classes(background)

    def _code(self, label: Label) -> int:
        """Return the code of a value or colour that the user gave."""
        colour = colour_of(label)
        if colour is None or self.draft.scale == "colours":
            return int(label_key(label, self.draft.scale))
        for array in (mask.arrays[0] for mask in self.maps):
            if array.palette is not None and colour in array.palette:
                return int(array.codes(self.draft.scale)[array.palette == colour][0])
        if colour % GREY:
            finding = f"The masks, such as {self.maps[0].name}, do not hold the colour {label}."
            raise UnetkitError(
                Finding("no_such_colour", finding, "Give one of their values.", [self.maps[0].name])
            )
        return colour // GREY

    def _label(self, code: int) -> Label:
        return label_of(code, self.draft.scale)

    def _ignore(self, codes: list[int]) -> None:
        self.ignore += codes
        self.histogram = self.histogram.without(codes)

    def _model_names(self) -> dict[int, str]:
        """Return the model's name for each value, if the masks are coded as the model's own were."""
        model, codes = self.model, set(self.histogram.codes)
        if (
            not model
            or not model.label_kind.stores_class_values
            or model.colours != (self.draft.scale == "colours")
        ):
            return {}
        labels = codes - {model.background}
        if len(model.names) == len(labels) == 1 and {*labels, *model.file_values} <= WHITES:
            return {labels.pop(): model.names[0]}
        return model.class_names if labels & set(model.file_values) else {}

    def _join_whites(self) -> None:
        """Count 0/1 and 0/255 files as one class. The decoder does the same for each file on its own."""
        white = self.histogram.common_white()
        others = set(self.histogram.codes) - {0, white}
        if white is not None and len(self.known & set(self.histogram.codes) - {0}) < 2:
            self.histogram = self.histogram.without(others)

    def _find_void(self, kind: LabelKind | None) -> None:
        has_wide_objects = (
            kind
            and kind.stores_object_numbers
            and any(mask.arrays[0].is_wide or mask.stated_kind for mask in self.maps)
        )
        is_told = (
            self.ignore
            or self.at_face_value
            or 255 in self.known
            or self.options.background in (255, "#ffffff")
        )
        if is_told or has_wide_objects:
            return
        if reason := why_not_annotated(self.histogram, bool(self.model_names or self.described)):
            self._ignore([255])
            finding = f"The mask value 255 is read as 'not annotated', because {reason}."
            remedy = f"To make it a class, add {option('label_kind', 'classes')}."
            self.draft.note("ignore", "void_value", finding, remedy)

    def _background(self, kind: LabelKind | None) -> int | None:
        given, codes, evidence = self.options.background, self.histogram.codes, self.draft.evidence
        stated = {mask.stated.background for mask in self.maps} | {self.description.background}
        stated -= {None, *self.ignore}
        if given == NO_BACKGROUND or (given is None and 0 in self.ignore and self.asks_for_classes):
            evidence["background"] = "The options say that every value is a class."
            return None
        if given is not None and is_value(given):
            evidence["background"] = "It was given as an option."
            if self._code(given) in self.ignore:
                finding = f"{given} cannot be both the background and not annotated."
                raise UnetkitError(
                    Finding("bad_option", finding, f"Change {option('background')} or {option('ignore')}.")
                )
            return self._code(given)
        if stated:
            evidence["background"] = "The files state it."
            return min(code for code in stated if code is not None)
        if any(mask.states_no_background for mask in self.maps):
            evidence["background"] = "The files state that every value is a class."
            return None
        if self.model and self.model_names:
            evidence["background"] = "The model's masks had this background."
            if not self.model.has_background or self.model.background in self.ignore:
                return None if not codes or codes[0] in self.model_names else codes[0]
            if self.model.background in codes[:1] and (surround := self.histogram.surround()) is not None:
                raise self.histogram.unclear_background(surround)
            return self.model.background
        return self._guess_background(kind)

    def _guess_background(self, kind: LabelKind | None) -> int | None:
        histogram, codes, draft = self.histogram, self.histogram.codes, self.draft
        to_keep = f"If every value is a class, add {option('background', NO_BACKGROUND)}."
        if len(codes) < 2:
            return None if 0 in self.ignore else 0
        if 0 in self.ignore:
            counts = histogram.totals("counts")
            code = codes[int(counts.argmax()) if draft.scale == "colours" else 0]
            finding = (
                f"With 0 not annotated, the {'commonest' if draft.scale == 'colours' else 'lowest'} other "
                f"value ({histogram.text(code)}) is the background."
            )
            draft.note("background", "background_guessed", finding, to_keep)
            return code
        if codes[0] != 0 and codes[0] in self.known:
            return 0
        if codes[0] != 0:
            code = histogram.background_without_zero()
            finding = (
                f"The masks hold no 0, so {histogram.text(code)}, which lies along their borders, is the "
                "background."
            )
            draft.note("background", "background_guessed", finding, to_keep)
            return code
        if (white := histogram.surround()) is not None:
            finding = (
                f"White ({histogram.text(white)}) surrounds the other values, so it is the background, and "
                "black is a class."
            )
            draft.note(
                "background", "background_guessed", finding, f"If it is not, add {option('background', 0)}."
            )
            return white
        histogram.check_rare_zero()
        if not histogram.mostly_white():
            draft.evidence["background"] = "Masks usually mark it with 0, and nothing speaks against that."
        elif len(codes) > 2:
            raise histogram.unclear_background(codes[-1])
        else:
            finding = "White fills most of each mask, and is read as the foreground."
            remedy = f"If it is the background, add {option('background', self._label(codes[-1]))}."
            draft.note("background", "background_guessed", finding, remedy)
        return 0

    def _strays(self, kind: LabelKind | None, background: int | None) -> dict[int, int]:
        if (
            self.at_face_value
            or (kind and kind.stores_object_numbers)
            or counts_up(self.histogram, background, least=0.85)
        ):
            return {}
        return self.histogram.strays(background, self.known)

    def _kind(self, histogram: ValueHistogram, background: int | None) -> LabelKind:
        labels, draft = set(histogram.codes) - {background}, self.draft
        named = (self.stated | self.described) - {background}
        numbered = [
            mask.name for mask in self.maps if mask.stated_kind and mask.stated_kind.stores_object_numbers
        ]
        # A dataset.json of one class, beside masks with many more numbers, names the kind of object.
        if named and (len(named) > 1 or len(labels - named) < 4):
            draft.evidence["label_kind"] = "The files name the classes."
            return CLASSES
        if self.model_names and labels <= set(self.model_names):
            draft.evidence["label_kind"] = "The model has these classes."
            return CLASSES
        chosen = self.options.classes
        if self.options.merge or len(chosen) > 1 or any(map(is_value, chosen)):
            reason = None
        elif numbered or (self.model and self.model.label_kind.stores_object_numbers):
            unstated = histogram.only([file for file in histogram.files if not file.mask.stated_kind])
            if not could_be_objects(unstated, background):
                raise unclear_kind(unstated, background)
            reason = f"{numbered[0]} states it" if numbered else "the model finds objects"
        else:
            reason = why_objects(histogram, background, draft.notes)
        if reason is None:
            draft.evidence["label_kind"] = "Nothing shows that the values number objects."
            return CLASSES
        finding = f"The labels are read as numbered objects, because {reason}."
        draft.note(
            "label_kind",
            "instances_guessed",
            finding,
            f"If they are classes, add {option('label_kind', 'classes')}.",
        )
        return INSTANCES

    def _object_name(self) -> str:
        names = {name for mask in self.maps if mask.stated_kind for name in mask.value_names.values()}
        names = names or {name for name in self.description.class_names.values() if not is_background(name)}
        if not names and self.model and self.model.label_kind.stores_object_numbers:
            return self.model.names[0]
        return names.pop() if len(names) == 1 else UNNAMED

    def _classes(self, background: int | None) -> dict[str, tuple[Label, ...]]:
        """Return a class for each value that its own file does not name. `named_classes` adds the others."""
        reserved = {background, *self.ignore}
        codes = set().union(*(_unnamed_codes(file, background) for file in self.histogram.files)) - reserved
        names = {value: name for value, name in self.description.class_names.items() if value not in reserved}
        classes: dict[str, tuple[Label, ...]] = {}
        if self.description.regions and not self.asks_for_classes:
            self.draft.evidence["classes"] = "The regions of dataset.json are the classes."
            classes = {
                name: tuple(v for v in each if v not in reserved)
                for name, each in self.description.regions.items()
            }
            codes, names = codes - self.described, {}
        elif len(codes) == len(names) == 1 and (codes | set(names)) & WHITES:
            names = {min(codes): names.popitem()[1]}
        if names:
            self.draft.evidence["classes"] = "dataset.json names them."
        if self.described - reserved and (new := sorted(codes - set(names))):
            finding = f"dataset.json does not list the values {some(new, 5)}. Each is a class of its own."
            self.draft.notes.append(
                Finding(
                    "unlisted_values", finding, f"If one is not annotated, add {option('ignore', new[0])}."
                )
            )
        if self.model_names and not self.described:
            names = self._names_from_model(codes)
        values = sorted(codes | set(names))
        is_lone = len(values) == 1 and not classes and not any(mask.value_names for mask in self.maps)
        spellings = {name_key(name): name for name in classes}
        for value in values:
            name = names.get(value, UNNAMED if is_lone else self.histogram.text(value))
            same = spellings.setdefault(name_key(name), name)
            classes[same] = (*classes.get(same, ()), self._label(value))
        self.draft.evidence.setdefault("classes", "Each value in the masks is a class.")
        return classes

    def _names_from_model(self, codes: set[int]) -> dict[int, str]:
        names = {
            code: name
            for code, name in self.model_names.items()
            if code in codes and not is_placeholder(name)
        }
        if names:
            pairs = some((f"{self.histogram.text(code)} is {name}" for code, name in names.items()), 8)
            finding = f"The masks name no classes, so they are matched with the model's by value: {pairs}."
            self.draft.note(
                "classes",
                "matched_by_value",
                finding,
                f"To name them yourself, add {option('merge', 'NAME=VALUE')}.",
            )
        if new := sorted(codes - set(self.model_names)):
            finding = (
                "The masks hold values that the model does not know: "
                f"{some(map(self.histogram.text, new), 5)}. Each is a new class."
            )
            self.draft.notes.append(Finding("new_classes", finding))
        return names


def _unnamed_codes(file: FileValues, background: int | None) -> frozenset[int]:
    stated = file.mask.stated
    codes = file.distinct | {value for value, _ in stated.names if file.mask.stated_kind}
    return codes - {None if background is None else stated.background, *file.mask.value_names}
