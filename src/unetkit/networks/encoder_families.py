"""How each family of pretrained encoders is best trained. This module needs neither PyTorch nor timm."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from unetkit.networks.spec import NetworkSpec


@dataclass(frozen=True)
class EncoderFamily:
    """The learning rates and the frozen parts that suit some encoders."""

    names: tuple[str, ...]  # patterns of timm names
    rate: float = 1e-3
    fine_tuning_rate: float = 3e-4
    warm_up: float | None = None  # a fraction of the run, where the optimiser's own is too short
    frozen: tuple[str, ...] = ()  # patterns of parameters that stay fixed under a coarse decoder
    frozen_reason: str = ""

    def frozen_parts(self, network: NetworkSpec) -> tuple[str, ...]:
        """Return patterns of the encoder's parameters that should stay fixed in this network."""
        return self.frozen if network.output_level else ()


_FAMILIES = (
    # It has no batch norm to absorb large steps, so they would wipe out what it knows.
    EncoderFamily(
        ("convnext*",),
        rate=1e-4,
        fine_tuning_rate=5e-5,
        warm_up=0.1,
        frozen=("stem*", "stages_[01].*", "*.conv_dw.*"),
        frozen_reason="The early stages and depthwise kernels cost the most to train, and need it the least.",
    ),
    EncoderFamily(("*",)),
)


def encoder_family(name: str | None) -> EncoderFamily:
    """Return the family of the encoder `name`. None stands for a network's own encoder."""
    return next(f for f in _FAMILIES if any(fnmatchcase(name or "", pattern) for pattern in f.names))
