"""What the tiler must know of a network, in a form that can be kept and used without torch."""

from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Self

from unetkit.networks.spec import NetworkSpec
from unetkit.runtime.interface import NetworkGeometry

if TYPE_CHECKING:
    from unetkit.networks.base import Network

# A call of this many voxels keeps a CPU busy; a larger one only falls out of its caches.
CPU_BATCH_VOXELS = 2**18
# Of all that a forward pass writes, a runtime holds 0.25 to 0.4 at once.
_LIVE_FRACTION = 0.4


@dataclass(frozen=True)
class Footprint:
    halo: tuple[int, ...] | None
    activations: float  # elements written for each voxel of the input

    @classmethod
    def of(cls, network: "Network", patch: tuple[int, ...]) -> Self:
        from unetkit.networks.cost import cost

        # An unpadded network shrinks the maps of a small input much more than those of a large one.
        size = network.valid_input(
            [side + 16 * margin for side, margin in zip(patch, network.margin, strict=True)]
        )
        return cls(network.halo, cost(network.spec, size).activations / prod(size))

    def geometry(self, spec: NetworkSpec) -> NetworkGeometry:
        smallest = spec.valid_input((1,) * spec.spatial_dims)
        outputs = tuple(size - 2 * margin for size, margin in zip(smallest, spec.margin, strict=True))
        return NetworkGeometry(
            spec.stride, None if self.halo is None else tuple(self.halo), spec.margin, outputs
        )

    def voxels_within(self, memory_bytes: float, element_bytes: int) -> int:
        return int(memory_bytes / (_LIVE_FRACTION * self.activations * element_bytes))
