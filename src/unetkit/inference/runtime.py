"""Which runtime runs a network."""

from unetkit.inference.model_file import Card
from unetkit.inference.tensor_file import Weights
from unetkit.inference.tiling import Runtime


def open_runtimes(
    card: Card, members: list[Weights], device: str | None, memory_bytes: int, compiled: bool = True
) -> list[Runtime]:
    """One for each member. Weights that run only once are not worth being `compiled` and cached."""
    from unetkit.inference.torch_runtime import TorchRuntime, build_network
    from unetkit.planning.machine import Machine

    machine = Machine.find(device)
    return [TorchRuntime(card, build_network(card, each), machine, memory_bytes) for each in members]
