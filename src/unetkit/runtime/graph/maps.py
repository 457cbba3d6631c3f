"""Tensors as nodes, and the functions of PyTorch that work on their axes.

A map in the graph is always (batch, channels, *space), since runtimes choose their own layout. Where the
network moves, joins or drops axes, only the `Map` that describes the node changes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from unetkit.runtime.graph import Untranslatable
from unetkit.runtime.graph.nodes import FAR_END, Node, joined, op

Sides = int | Sequence[int]


@dataclass(frozen=True)
class Map:
    node: Node
    rank: int
    axes: tuple[tuple[int, ...], ...]  # for each axis of the tensor, those of the node that it holds
    shape: tuple[int, ...] = ()  # of the traced tensor

    @classmethod
    def plain(cls, node: Node, rank: int) -> "Map":
        return cls(node, rank, tuple((axis,) for axis in range(rank)))

    @property
    def upright(self) -> Node:
        require(self.axes == Map.plain(self.node, self.rank).axes)
        return self.node

    def then(self, name: str, /, *inputs: Any, **attributes: Any) -> "Map":
        return replace(self, node=op(name, self.node, *inputs, **attributes))

    def axis(self, dim: int) -> int:
        require(len(self.axes[dim]) == 1)
        return self.axes[dim][0]

    def per_axis(self, value: Sides) -> list[int]:
        values = [value] if isinstance(value, int) else list(value)
        return values * (self.rank - 2) if len(values) == 1 else values

    def per_channel(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(1, -1, *[1] * (self.rank - 2))


def require(condition: object) -> None:
    if not condition:
        raise Untranslatable


def _arithmetic(name: str, first: Any, second: Any) -> Map:
    x = first if isinstance(first, Map) else second

    def operand(value: Any) -> Any:
        if isinstance(value, Map):
            require(value.axes == x.axes)
            return value.node
        array = np.asarray(value, np.float32)
        sides = (1,) * (len(x.axes) - array.ndim) + array.shape
        require(all(side == 1 or axes == (1,) for side, axes in zip(sides, x.axes, strict=True)))
        return x.per_channel(array)

    return replace(x, node=op(name, operand(first), operand(second)))


def _reduce(name: str, x: Map, dim: Sides, keepdim: bool = False) -> Map:
    dims = [each % len(x.axes) for each in np.atleast_1d(dim)]
    axes = sorted(axis for each in dims for axis in x.axes[each])
    require(0 not in axes)
    kept = tuple(group for index, group in enumerate(x.axes) if keepdim or index not in dims)
    return replace(x.then(name, axes=axes, channels=1 if 1 in axes else None), axes=kept)


def _norm(x: Map, p: float, dim: Sides, keepdim: bool, dtype: None = None, out: None = None) -> Map:
    require(p == 2)
    return _reduce("ReduceL2", x, dim, keepdim)


def _permute(x: Map, *dims: Any) -> Map:
    return replace(x, axes=tuple(x.axes[dim] for dim in np.ravel(dims)))


def _movedim(x: Map, source: int, destination: int) -> Map:
    order = list(range(len(x.axes)))
    order.insert(destination % len(order), order.pop(source))
    return _permute(x, order)


def _flatten(x: Map, start_dim: int = 0, end_dim: int = -1) -> Map:
    stop = end_dim % len(x.axes) + 1
    return replace(x, axes=(*x.axes[:start_dim], sum(x.axes[start_dim:stop], ()), *x.axes[stop:]))


def _view(x: Map, *shape: Any) -> Map:
    """Only to give a value for each channel its spatial axes back."""
    require(x.axes == ((0,), (1,)) and np.ravel(shape)[1:].tolist() == [x.shape[1], *[1] * (x.rank - 2)])
    return Map.plain(x.node, x.rank)


def _cat(maps: Sequence[Map], dim: int = 0) -> Map:
    require(all(isinstance(x, Map) and x.axes == maps[0].axes and x.axis(dim) == 1 for x in maps))
    return replace(maps[0], node=joined([x.node for x in maps]))


def _stack(maps: Sequence[Map], dim: int = 0) -> Map:
    """Only to give maps that have lost their channels new ones."""
    axes = list(maps[0].axes)
    require((1,) not in axes and all(x.axes == maps[0].axes and x.node.channels == 1 for x in maps))
    axes.insert(dim % (len(axes) + 1), (1,))
    return Map(joined([x.node for x in maps]), maps[0].rank, tuple(axes))


def _narrow(x: Map, dim: int, start: int, length: int) -> Map:
    stop = start + length - x.shape[dim] or FAR_END  # counted from the far end, so that the size stays free
    return x.then("Slice", [start], [stop], [x.axis(dim)], channels=length if x.axis(dim) == 1 else None)


def _split(x: Map, size: int, dim: int = 0) -> list[Map]:
    require(isinstance(size, int) and x.axis(dim) == 1)
    total = x.shape[dim]
    return [_narrow(x, dim, start, min(size, total - start)) for start in range(0, total, size)]


def _getitem(x: Map, index: Any) -> Map:
    """Only to choose channels."""
    batch, channels, *space = index
    require(x.axis(1) == 1 and all(each == slice(None) for each in (batch, *space)))
    chosen = np.arange(x.shape[1])[channels]
    require(chosen.ndim == 1)
    return x.then("Gather", chosen.astype(np.int64), axis=1, channels=len(chosen))


TENSOR_OPERATORS: dict[str, Callable[..., Map | list[Map]]] = {
    **{name.lower(): partial(_arithmetic, name) for name in ("Add", "Sub", "Mul", "Div")},
    "addcmul": lambda term, first, second: _arithmetic("Add", _arithmetic("Mul", first, second), term),
    "mean": partial(_reduce, "ReduceMean"),
    "amax": partial(_reduce, "ReduceMax"),
    "max": partial(_reduce, "ReduceMax"),
    "norm": _norm,
    "permute": _permute,
    "movedim": _movedim,
    "flatten": _flatten,
    "view": _view,
    "cat": _cat,
    "stack": _stack,
    "narrow": _narrow,
    "split": _split,
    "getitem": _getitem,
}
