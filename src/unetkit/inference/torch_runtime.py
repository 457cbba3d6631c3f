"""Running a network in PyTorch: BN folded, channels-last, and half precision where the device has it."""

from collections.abc import Mapping

import numpy as np
import torch

from unetkit import networks
from unetkit.errors import UnetkitError
from unetkit.inference.fusion import fuse_relus
from unetkit.inference.model_file import Card
from unetkit.inference.tensor_file import Weights
from unetkit.inference.tiling import Geometry
from unetkit.networks.base import Network
from unetkit.networks.cost import cost
from unetkit.networks.fold import fold_batch_norm
from unetkit.planning.machine import Machine

# Of all that a forward pass writes, about this share is alive at once.
_LIVE_SHARE = 0.4


def weights_of(tensors: Mapping[str, torch.Tensor]) -> Weights:
    return {name: np.array(tensor.numpy(force=True), order="C") for name, tensor in tensors.items()}


def build_network(card: Card, weights: Weights) -> Network:
    with torch.device("meta"):  # the weights replace whatever would be drawn here
        network = networks.build(card.network)
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=True)
    except RuntimeError as error:
        raise UnetkitError("The model file is damaged: its weights do not fit its network.") from error
    return network.eval()


class TorchRuntime:
    def __init__(self, card: Card, network: Network, machine: Machine, memory_bytes: int) -> None:
        if card.prediction.level:
            network = network.at_level(card.prediction.level, card.prediction.mean_of_levels)
        smallest = network.valid_input((1,) * card.network.spatial_dims)
        outputs = tuple(size - 2 * margin for size, margin in zip(smallest, network.margin, strict=True))
        self.geometry = Geometry(network.stride, network.halo, network.margin, outputs)
        activations = cost(network.spec, card.patch).activations / np.prod(card.patch)
        self.max_voxels = int(memory_bytes / (_LIVE_SHARE * activations * machine.dtype.itemsize))
        self._softmax = card.network.out_channels > card.targets.planes
        self._format = machine.memory_format(card.network.spatial_dims)
        self._machine = machine
        self._network = fold_batch_norm(network).to(machine.device, machine.dtype, memory_format=self._format)  # type: ignore[call-overload]
        if machine.device.type == "cpu" and torch.backends.mkldnn.is_available():
            fuse_relus(self._network)

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        batch = torch.from_numpy(images).to(
            self._machine.device, self._machine.dtype, memory_format=self._format
        )
        logits = self._network(batch).to(torch.float32, memory_format=torch.contiguous_format)
        return (logits.softmax(1)[:, 1:] if self._softmax else logits.sigmoid_()).cpu().numpy()
