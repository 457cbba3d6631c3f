"""Running a network in PyTorch: BN folded, channels-last, and half precision where the device has it."""

from collections.abc import Mapping
from contextlib import nullcontext

import numpy as np
import torch

from unetkit import networks
from unetkit.config.model_metadata import ModelMetadata
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.networks.base import Network, probabilities
from unetkit.networks.fold import fold_batch_norm
from unetkit.runtime.footprint import CPU_BATCH_VOXELS, Footprint
from unetkit.runtime.int8_weights import float_weights
from unetkit.util.hardware import Machine
from unetkit.util.tensor_file import Weights

_DEVICE_FRACTION = 0.5  # of a GPU's free memory; the rest is for cuDNN's workspace and for fragments
_GPU_BATCH_VOXELS = 2**23
_MOST_GPU_BYTES = 2**33  # several CUDA kernels index a map with 32 bits


def weights_of(tensors: Mapping[str, torch.Tensor]) -> Weights:
    return {name: np.array(tensor.numpy(force=True), order="C") for name, tensor in tensors.items()}


def build_network(card: ModelMetadata, weights: Weights) -> Network:
    with torch.device("meta"):  # the weights replace whatever would be drawn here
        network = networks.build(card.network)
    try:
        tensors = {name: torch.tensor(array) for name, array in float_weights(weights).items()}
        network.load_state_dict(tensors, assign=True)
    except (RuntimeError, KeyError, ValueError) as error:
        raise UnetkitError(
            Finding(
                "damaged_model",
                "The model file is damaged: its weights do not fit its network.",
                "Copy it again.",
            )
        ) from error
    return network.eval()


def pruned(card: ModelMetadata, network: Network) -> Network:
    """Return the network, pruned to the level that the model predicts with."""
    level = card.prediction.level
    return network.at_level(level, card.prediction.mean_of_levels) if level else network


class TorchRuntime:
    def __init__(self, card: ModelMetadata, network: Network, machine: Machine, memory_bytes: int) -> None:
        network = pruned(card, network)
        self._softmax, self._machine = card.softmax, machine
        self._format = machine.memory_format(card.network.spatial_dims)
        # Autocast keeps norms and sums in float32. A CPU's kernels do that inside, without the copies.
        self._mixed = machine.device.type == "cuda" or network.encoder.needs_float32
        self._dtype = torch.float32 if self._mixed else machine.dtype
        self._network = fold_batch_norm(network).to(machine.device, self._dtype, memory_format=self._format)  # type: ignore[call-overload]
        footprint = Footprint.of(network, card.patch)
        self.geometry = footprint.geometry(card.network)
        self.batch_voxels = CPU_BATCH_VOXELS if machine.device.type == "cpu" else _GPU_BATCH_VOXELS
        self.max_voxels = footprint.voxels_within(memory_bytes, self._dtype.itemsize)
        if machine.device.type == "cuda":
            # The maps lie on the device. The host holds a call's input, its result and a copy of each.
            on_host = memory_bytes // (8 * (card.network.in_channels + card.targets.planes))
            on_device = min(_DEVICE_FRACTION * _free_bytes(machine.device), _MOST_GPU_BYTES)
            self.max_voxels = min(on_host, footprint.voxels_within(on_device, machine.dtype.itemsize))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        try:
            return self._scores(images)
        except torch.OutOfMemoryError as error:  # another program has taken some since it was measured
            if len(images) == 1:
                raise UnetkitError(
                    Finding(
                        "out_of_memory",
                        f"{self._machine.device} ran out of memory.",
                        f"Free it, lower {option('memory')} or use {option('device', 'cpu')}.",
                    )
                ) from error
        return np.concatenate([self(half) for half in np.array_split(images, 2)])

    @torch.inference_mode()
    def _scores(self, images: np.ndarray) -> np.ndarray:
        machine = self._machine
        batch = torch.from_numpy(images).to(machine.device).to(self._dtype, memory_format=self._format)
        with machine.autocast() if self._mixed else nullcontext():
            logits = self._network(batch).to(torch.float32, memory_format=torch.contiguous_format)
        return probabilities(logits, self._softmax).cpu().numpy()


def _free_bytes(device: torch.device) -> int:
    """Return the free memory of a GPU, counting what torch holds in reserve, as it does after training."""
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare
