"""Pairing predictions with the true masks of one part, so that no score mixes learned cases with others."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from unetkit import notes
from unetkit.dataset.cases import Part
from unetkit.dataset.discovery.channels import is_known_channel, plain_name
from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.dataset.discovery.files.parts import PARTS
from unetkit.dataset.discovery.pairing.name_keys import Member
from unetkit.dataset.discovery.pairing.name_matching import Matching, Pair, match
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding
from unetkit.util.name_tokens import LABEL_WORDS, ROLE_WORDS, chunks, name_words
from unetkit.util.text import some

_NEUTRAL_WORDS = ROLE_WORDS | {"out", "output", "result", "predicted", "unet", "model", "auto"}

ByPart = dict[Part | None, list[ListedFile]]


@dataclass
class Truths:
    """The true masks, under each of the spellings by which a prediction may be named after them."""

    where: object
    spellings: list[ByPart]
    unlabelled: Sequence[ListedFile] = ()
    """Cases that have no true mask. Their predictions are not scored, and they are no fault."""
    are_cases: bool = False
    """Each entry is a whole case, and not one of its mask files."""
    is_any_name_right: bool = False


def pair_with_part(predicted: list[ListedFile], truths: Truths) -> list[Pair]:
    """Return pairs whose `images` are predictions, for the first of test, validation and train that has any.

    Every true mask of that part needs a prediction, and every prediction must belong to some case.
    """
    by_part = truths.spellings[0]
    if truths.is_any_name_right:
        return [Pair([Member(predicted[0], ())], [Member(next(iter(by_part.values()))[0], ())])]
    if not by_part:
        raise UnetkitError(Finding("no_labels", f"{truths.where} has no true masks.", "Add the labels."))
    found, by_part = _best_matching(predicted, truths)
    part_of = {entry: part for part, entries in by_part.items() for entry in entries}
    labelled = [pair for pair in found.pairs if pair.masks[0].entry in part_of]
    if not (labelled or found.faulty):
        raise _no_pairs_error(predicted, next(iter(part_of)), bool(found.pairs))
    part = max((part_of[pair.masks[0].entry] for pair in labelled), key=PARTS.index, default=None)
    pairs = [pair for pair in labelled if part_of[pair.masks[0].entry] == part]
    no_truth = f"has no true mask in {truths.where}."
    raise_faults(
        [
            *found.faults,
            *(
                Finding("no_prediction", f"{entry} has no prediction.", "Predict its image too.", [entry])
                for entry in found.lone_masks
                if entry in part_of and part_of[entry] == part
            ),
            *(
                Finding("no_truth", f"{e} {no_truth}", "Add one, or move it away.", [e])
                for e in found.lone_images
            ),
        ]
    )
    _tell_choice(pairs, predicted, part, truths)
    return pairs


def _best_matching(predicted: list[ListedFile], truths: Truths) -> tuple[Matching, ByPart]:
    """Equal names decide. Otherwise the predictions are tried against each part, and then against all."""
    attempts: list[tuple[Matching, ByPart]] = []
    for by_part in truths.spellings:
        everything = [*(entry for entries in by_part.values() for entry in entries), *truths.unlabelled]
        if attempts and not _scans_in(predicted[0]) <= _scans_in(everything[0]):
            break  # the predictions are named after images, so the names of the masks cannot decide
        if not attempts and (exact := _by_equal_names(predicted, everything)):
            return exact, by_part
        parts = [by_part[part] for part in reversed(PARTS) if part in by_part]
        for entries in [*parts, everything] if len(everything) > len(parts[0]) else parts:
            found = _without_conflicts(match(predicted, entries, by_folder=False), truths.are_cases)
            if not (found.lone_images or found.faulty):
                return found, by_part
            attempts.append((found, by_part))
    return max(attempts, key=lambda attempt: len(attempt[0].pairs) + len(attempt[0].faulty))


def _by_equal_names(predicted: list[ListedFile], truths: list[ListedFile]) -> Matching | None:
    by_stem, stems = {entry.stem: entry for entry in truths}, {entry.stem for entry in predicted}
    if len(by_stem) < len(truths) or len(stems) < len(predicted) or not stems.issubset(by_stem):
        return None
    # Predicted by themselves, the cases test_1 and test_2 are called 1 and 2, as training cases are.
    if any(all(f"{part}_{stem}" in by_stem for stem in stems) for part in ("test", "validation")):
        return None
    pairs = [Pair([Member(entry, ())], [Member(by_stem[entry.stem], ())]) for entry in predicted]
    return Matching(pairs, lone_masks=[entry for entry in truths if entry.stem not in stems])


def _without_conflicts(found: Matching, are_cases: bool) -> Matching:
    pairs, found.pairs = found.pairs, []
    for pair in pairs:
        names = pair.images[0].entry, pair.masks[0].entry
        # unetkit writes one mask for each case, so only its meshes can be the classes of one.
        is_whole = names[0].is_own_output and names[0].suffix != ".stl"
        is_several = (are_cases and len(pair.masks) > 1) or (is_whole and len(pair.images) > 1)
        if is_several or _begin_differently(*names) or _name_other_scans(*names):
            found.lone_images += [member.entry for member in pair.images]
            found.lone_masks += [member.entry for member in pair.masks]
        else:
            found.pairs.append(pair)
    return found


def _begin_differently(prediction: ListedFile, truth: ListedFile) -> bool:
    """Words before the number say which case it is, so ctrl_1 is not drug_1."""
    ours, theirs = (
        {word for word in takewhile(str.isalpha, name_words(entry.stem)) if len(word) > 1} - _NEUTRAL_WORDS
        for entry in (prediction, truth)
    )
    ours = {word for word in ours - truth.words if not is_known_channel(word)}
    has_numbers = all(any(map(str.isdecimal, entry.stem)) for entry in (prediction, truth))
    return bool(has_numbers and ours and theirs - prediction.words - {"man"})


def _name_other_scans(prediction: ListedFile, truth: ListedFile) -> bool:
    """1_mr is not 1_ct. But 1_liver and 1_flair_mask may be its masks, as they are in training."""
    ours, theirs = _scans_in(prediction), _scans_in(truth)
    return bool(ours and theirs) and ours.isdisjoint(theirs) and LABEL_WORDS.isdisjoint(chunks(truth.stem))


def _scans_in(entry: ListedFile) -> set[str]:
    return {plain_name(chunk) for chunk in chunks(entry.stem) if is_known_channel(chunk)}


def _tell_choice(pairs: list[Pair], predicted: list[ListedFile], part: Part | None, truths: Truths) -> None:
    if part or len(truths.spellings[0]) > 1:
        name = "training" if part in ("train", None) else part
        caution = "A model that learned from these cases scores too well on them." * (name == "training")
        notes.tell(Finding("scored_part", f"Scoring the {name} part of {truths.where}.", caution))
    scored = {member.entry for pair in pairs for member in pair.images}
    if others := [entry for entry in predicted if entry not in scored]:
        finding = f"These predictions are for other parts or unlabelled cases: {some(others)}."
        notes.tell(Finding("not_scored", finding, "They are not scored.", others))
    prediction, truth = pairs[0].images[0].entry, pairs[0].masks[0].entry
    ours, theirs = (set(name_words(entry.stem)) - _NEUTRAL_WORDS for entry in (prediction, truth))
    if ours - truth.words and theirs - prediction.words:
        finding = (
            f"The names differ, so predictions are paired by what they share: {prediction} with {truth}."
        )
        notes.tell(
            Finding("names_differ", finding, "Check that these are the same cases.", [prediction, truth])
        )


def _no_pairs_error(predicted: list[ListedFile], truth: ListedFile, are_unlabelled: bool) -> UnetkitError:
    if are_unlabelled:
        finding = f"The predictions, such as {predicted[0]}, are all for cases that have no true mask."
    else:
        finding = (
            f"No prediction (such as {predicted[0]}) shares its name with a true mask (such as {truth})."
        )
    return UnetkitError(
        Finding("no_pairs", finding, "Check that both hold the same cases.", [predicted[0], truth])
    )
