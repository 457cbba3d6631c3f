"""UNet++ (Zhou 2018): nested, dense skips. Node (i, j) is at level i and has j maps to its left."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unetkit.errors import UnetkitError
from unetkit.networks import blocks
from unetkit.networks.base import Network, Outputs
from unetkit.networks.encoders.timm_encoder import unet_encoder
from unetkit.networks.spec import NetworkSpec


class NestedBlock(nn.Module):
    def __init__(self, spec: NetworkSpec, level: int, skip_width: int, deeper_width: int) -> None:
        super().__init__()
        self.up = blocks.Up(spec, level, deeper_width, spec.widths[level])
        self.body = blocks.block(spec, skip_width + self.up.width, spec.widths[level])

    def forward(self, skips: list[Tensor], x: Tensor) -> Tensor:
        return self.body(torch.cat([*skips, self.up(x)], dim=1))


class UNetPlusPlus(Network):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec, unet_encoder(spec))
        self.decoder: nn.ModuleDict = nn.ModuleDict()
        rows = [[width] for width in self.encoder.widths]
        for i, j in self._nodes():
            self.decoder[f"x{i}{j}"] = NestedBlock(spec, i, sum(rows[i]), rows[i + 1][j - 1])
            rows[i].append(spec.widths[i])
        columns = range(1 if spec.deep_supervision else spec.levels - 1, spec.levels)
        self.heads: nn.ModuleDict = nn.ModuleDict(
            {str(j): blocks.conv(spec, spec.widths[0], spec.out_channels) for j in columns}
        )

    def _nodes(self) -> list[tuple[int, int]]:
        return [(depth - j, j) for depth in range(1, self.spec.levels) for j in range(1, depth + 1)]

    def _outputs(self, x: Tensor, side_heads: bool) -> Outputs:
        rows = [[feature] for feature in self.encoder(x)]
        for i, j in self._nodes():
            rows[i].append(self.decoder[f"x{i}{j}"](rows[i], rows[i + 1][j - 1]))
        columns = list(self.heads)[0 if side_heads else -1 :]
        return Outputs([self.heads[j](rows[0][int(j)]) for j in columns])

    def logits(self, x: Tensor) -> Tensor:
        if self.training or not self.spec.mean_of_heads:
            return super().logits(x)
        heads = torch.stack(self._outputs(x, side_heads=True).heads)
        heads = heads.to(torch.promote_types(heads.dtype, torch.float32))
        # Logits of the mean probability, computed in logarithms so that confident pixels stay finite.
        if self.spec.out_channels == 1 or self.spec.overlapping:
            return F.logsigmoid(heads).logsumexp(0) - F.logsigmoid(-heads).logsumexp(0)
        return heads.log_softmax(2).logsumexp(0) - math.log(len(heads))

    def at_level(self, level: int, mean: bool = False) -> Network:
        """Return a copy with only the nodes i + j ≤ level. It uses that head, or the `mean` of its heads."""
        spec, deepest = self.spec, self.spec.levels - 1
        if not spec.deep_supervision:
            raise UnetkitError("This unet++ has no deep supervision, so no head to prune to. Train with it.")
        if not 1 <= level <= deepest:
            raise UnetkitError(f"This unet++ has levels 1 to {deepest}, found level {level}.")
        pruned = UNetPlusPlus(
            spec.replace(
                widths=spec.widths[: level + 1],
                strides=spec.strides[:level],
                pruned_strides=spec.strides[level:] + spec.pruned_strides,
                mean_of_heads=mean,
            )
        )
        if pruned.load_state_dict(self.state_dict(), strict=False).missing_keys:
            raise UnetkitError("This network's batch norm is folded. Call at_level first, then fold.")
        return pruned.to(next(self.parameters())).train(self.training)
