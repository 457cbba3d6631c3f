"""Refusing, before any training, a plan that cannot run on this data and machine."""

from unetkit.config.plan import Plan
from unetkit.errors import UnetkitError
from unetkit.findings import option
from unetkit.networks.cost import cost
from unetkit.networks.spec import NetworkSpec
from unetkit.networks.trace import trace
from unetkit.planning import grid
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
    if training.batch == 1 and _normalises_one_value(network, training.patch):
        raise UnetkitError("Batch norm needs more than one value. Choose a larger training.patch or batch.")
    if training.head_weights:
        dry = trace(network, training.patch)
        if len(training.head_weights) != (heads := len(dry.network.outputs(dry.image).heads)):
            raise UnetkitError(f"training.head_weights needs {heads} value(s), one for each head.")
    grids = grid.working_shapes(data, plan.preprocessing)
    planes = network.out_channels + plan.preprocessing.working_channels
    if (held := _BYTES_PER_PLANE_VOXEL * planes * grids.prod(axis=1).max()) > host_memory_bytes():
        raise UnetkitError(
            f"The largest case, with its {planes} classes and channels, needs {held / 2**30:.0f} GiB. "
            f"Give {option('config')} a plan with a coarser preprocessing.spacing_mm or scale."
        )
    needed = step_bytes(cost(network, training.patch), training.batch, machine)
    if needed > machine.memory_bytes:
        raise UnetkitError(
            f"{plan.model} with a batch of {training.batch} × {'×'.join(map(str, training.patch))} "
            f"needs about {needed / 2**30:.1f} GiB, of {machine.memory_bytes / 2**30:.1f} here. "
            f"Leave out {option('preset')}, or give {option('config')} a plan with a smaller "
            "training.patch or batch."
        )


def _normalises_one_value(network: NetworkSpec, patch: tuple[int, ...]) -> bool:
    """Return whether a batch norm gets a map of one pixel, as at the deepest level or in ResNeSt's gates."""
    calls = trace(network, patch).calls
    return any(call.name == "batch_norm" and call.output.shape[2:].numel() == 1 for call in calls)
