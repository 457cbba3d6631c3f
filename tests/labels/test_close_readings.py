"""Masks that have two readings: the evidence decides, or else the user is asked or told."""

import numpy as np
import pytest
from data_files import blob, save
from scipy import ndimage

import unetkit
from unetkit.errors import UnetkitError
from unetkit.labels.proposal import interpret_masks

SIZE = (48, 48)
TWO = blob(SIZE, 1, 4, 10) + blob(SIZE, 2, 20, 14)
ROWS = np.indices(SIZE)[0]


def kinds(notes):
    return [note.kind for note in notes]


@pytest.mark.parametrize(
    "white",
    [ndimage.maximum_filter(TWO, 5) > TWO, ROWS > 43, ROWS == 17],
    ids=["outline", "margin", "whole row"],
)
def test_255_that_no_structure_would_form_is_not_annotated(read_masks, white):
    decoder = interpret_masks(read_masks([np.where(white, np.uint8(255), TWO)] * 3))
    assert (decoder.record.ignore, decoder.scheme.file_values) == ((255,), (1, 2))


def test_a_missed_class_255_cannot_raise_the_score(tmp_path):
    for number in range(3):
        save(tmp_path / f"truth/{number}.png", TWO + blob(SIZE, 255, 37, 7))
        save(tmp_path / f"predicted/{number}.png", TWO)
    with pytest.raises(UnetkitError, match="255 could be a class"):
        unetkit.evaluate(tmp_path / "predicted", tmp_path / "truth")
    scores = unetkit.evaluate(tmp_path / "predicted", tmp_path / "truth", label_kind="classes")
    assert {name: row["dice"] for name, row in scores.classes.items()} == {"1": 1, "2": 1, "255": 0}


def test_black_that_reaches_the_edge_of_a_white_mask(read_masks):
    black = 255 - blob(SIZE, 255, 0, 12)
    decoder = interpret_masks(read_masks([black] * 3))
    assert (decoder.record.background, kinds(decoder.notes)) == (0, ["background_guessed"])
    with pytest.raises(UnetkitError, match="background could be 255 or 0"):
        interpret_masks(read_masks([black - blob(SIZE, 127, 20, 9)] * 3))


def test_white_cells_between_black_membranes_get_no_note(read_masks):
    cells = np.where((ROWS % 12 == 5) | (ROWS.T % 12 == 5), 0, 255).astype(np.uint8)
    assert interpret_masks(read_masks([cells] * 3)).notes == ()


def squares(sides, seed=None):
    """Squares on a grid, numbered from 1. With a seed, their places are random."""
    labels = np.zeros((72, 72), np.uint8)
    places = range(36) if seed is None else np.random.default_rng(seed).permutation(36)
    for number, (place, side) in enumerate(zip(places, sides, strict=False), start=1):
        y, x = 12 * np.array(divmod(place, 6)) + 1
        labels[y : y + side, x : x + side] = number
    return labels


def test_one_cut_cell_does_not_turn_the_others_into_classes(read_masks):
    with pytest.raises(UnetkitError, match="classes or numbered objects"):
        interpret_masks(read_masks([squares([2, *[7, 8, 9] * 8], seed=0)]))


def test_a_few_cells_in_a_few_masks_are_not_silently_classes(read_masks):
    masks = read_masks([squares([7, 8, 9, 8][:count], seed=count) for count in (4, 3)])
    assert kinds(interpret_masks(masks).notes) == ["classes_guessed"]


@pytest.mark.parametrize("cases", [2, 6])
def test_many_classes_that_keep_their_sizes_and_places_need_no_option(read_masks, cases):
    decoder = interpret_masks(read_masks([squares([6, 7, 8, 9, 10] * 2)] * cases))
    assert (decoder.scheme.kind, len(decoder.scheme.names)) == ("classes", 10)
