"""Refusing, before any training, a plan that cannot run on this data and machine."""

from unetkit.config.plan import Plan
from unetkit.errors import UnetkitError
from unetkit.networks.cost import cost
from unetkit.networks.trace import trace
from unetkit.planning import grid, sizing
from unetkit.planning.compute import step_bytes
from unetkit.planning.fingerprint import Fingerprint
from unetkit.util.hardware import Machine
from unetkit.util.host import host_memory_bytes

_BYTES_PER_PLANE_VOXEL = 8


def refuse_the_impossible(plan: Plan, data: Fingerprint, machine: Machine) -> None:
    network, training = plan.network, plan.training
    if any(side <= 2 * margin for side, margin in zip(training.patch, network.margin, strict=True)):
        raise UnetkitError(
            f"This network loses {network.margin} pixels a side. Choose a larger training.patch."
        )
    if network.norm == "batch" and training.batch * sizing.deepest_voxels(network, training.patch) < 2:
        raise UnetkitError("Batch norm needs more than one value. Choose a larger training.patch or batch.")
    if training.head_weights:
        dry = trace(network, training.patch)
        if len(training.head_weights) != (heads := len(dry.network.outputs(dry.image).heads)):
            raise UnetkitError(f"training.head_weights needs {heads} value(s), one a head.")
    grids = grid.working_shapes(data, plan.preprocessing)
    planes = network.out_channels + plan.preprocessing.working_channels
    if (held := _BYTES_PER_PLANE_VOXEL * planes * grids.prod(axis=1).max()) > host_memory_bytes():
        raise UnetkitError(
            f"The largest case, with its {planes} classes and channels, needs {held / 2**30:.0f} GiB. "
            "Give --config a plan with a coarser preprocessing.spacing_mm or scale."
        )
    needed = step_bytes(cost(network, training.patch), training.batch, machine)
    if needed > machine.memory_bytes:
        raise UnetkitError(
            f"{plan.model} with a batch of {training.batch} × {'×'.join(map(str, training.patch))} "
            f"needs about {needed / 2**30:.1f} GiB, of {machine.memory_bytes / 2**30:.1f} here. "
            "Leave out --preset, or give --config a plan with a smaller training.patch or batch."
        )
