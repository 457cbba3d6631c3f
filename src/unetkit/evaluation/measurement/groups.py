"""Working on many groups of values at once. The values of a group lie next to each other in one array."""

from collections.abc import Iterator

import numpy as np

_BLOCK_VALUES = 2**19
_BLOCK_ROWS = 512


def group_starts(*keys: np.ndarray) -> np.ndarray:
    """Return the positions at which any of the keys changes, and 0 for the first group."""
    is_new = np.arange(len(keys[0])) == 0
    for key in keys:
        is_new[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(is_new)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return several ranges as one array. For example, starts 2, 7 and lengths 2, 1 give 2, 3, 7."""
    numbers = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def by_size(sizes: np.ndarray, power: int = 1) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of groups of one size, as their numbers and the (groups, size) positions of their values.

    The caller's work for one group grows with that `power` of its size. Empty groups are left out.
    """
    starts, order = np.cumsum(sizes) - sizes, np.argsort(sizes, kind="stable")
    for members in np.split(order, group_starts(sizes[order])[1:]):
        if len(members) and (size := int(sizes[members[0]])):
            step = max(_BLOCK_VALUES // size**power, 1)
            for first in range(0, len(members), step):
                block = members[first : first + step]
                yield block, starts[block, None] + np.arange(size)


def longest_lines(starts: np.ndarray, ends: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return for each group the longest vector from one of its `starts` to one of its `ends`."""
    lines = np.zeros((len(sizes), starts.shape[1]))
    for members, positions in by_size(sizes, power=2):
        each, centre = np.arange(len(members)), starts[positions[:, :1]]
        to, best = ends[positions] - centre, np.full(len(members), -np.inf)
        for first in range(0, positions.shape[1], _BLOCK_ROWS):
            start = starts[positions[:, first : first + _BLOCK_ROWS]] - centre
            squares = start @ (-2 * to.transpose(0, 2, 1))
            squares += np.einsum("gpc,gpc->gp", start, start)[:, :, None]
            squares += np.einsum("gpc,gpc->gp", to, to)[:, None]
            a, b = np.divmod(squares.reshape(len(members), -1).argmax(axis=1), positions.shape[1])
            is_longer = squares[each, a, b] > best
            lines[members[is_longer]] = (to[each, b] - start[each, a])[is_longer]
            best = np.maximum(best, squares[each, a, b])
    return lines
