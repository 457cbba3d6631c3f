"""The pipeline that a skilled user would write for ten minutes on a CPU.

MONAI's DynUNet on patches, or segmentation_models.pytorch's U-Net with a pretrained ResNet-34 on whole
pictures. Both have the data in memory, bf16 where the processor has it, channels-last, cross-entropy plus
Dice, and AdamW with a warm-up and a cosine decay that follow the clock. There is no validation.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import peers_sets
import torch
from peers_sets import SETS
from torch import Tensor, nn
from torch.nn import functional

ENCODER = "resnet34.a1_in1k"
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CT_WINDOW_HU = (-40, 160)
BF16 = torch.cpu._is_avx512_bf16_supported()
WARM_UP, SAVING_SECONDS = 0.03, 1.5
# Keeps glibc from handing each large tensor back to the kernel, as unetkit does for itself.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}


@dataclass(frozen=True)
class Recipe:
    """No feature map may be smaller than a kernel: torch 2.14 gets its bf16 gradient wrong on a CPU."""

    patch: tuple[int, ...]
    batch: int
    filters: tuple[int, ...] = ()  # of the DynUNet. Without them, the ResNet sees a picture as one patch
    spacing_mm: float | None = None
    flips: tuple[int, ...] = (0, 1)
    degrees: float = 180

    @property
    def library(self) -> str:
        return "monai" if self.filters else "smp"


RECIPES = {
    "chase": Recipe((96, 96), 8, (16, 32, 64, 128)),
    "nuclei": Recipe((96, 96), 12, (16, 32, 64, 128)),
    "isic": Recipe((192, 192), 8),
    "kvasir": Recipe((192, 192), 8),
    "hippocampus": Recipe((32, 48, 32), 2, (16, 32, 64, 128), flips=(0,), degrees=15),
    "liver": Recipe((48, 48, 48), 4, (16, 32, 64, 128), spacing_mm=3, flips=(), degrees=15),
}
LIBRARIES = {"monai": ("monai", "torch"), "smp": ("segmentation-models-pytorch", "timm", "monai", "torch")}


def train(name: str, folder: Path, run: Path, seconds: float, seed: int = 0) -> float:
    """Train on `folder` and give the wall clock, which leaves out the download of the encoder."""
    if RECIPES[name].library == "smp":
        make_network(name, pretrained=True)
    environment = ALLOCATOR | {"HF_HUB_OFFLINE": "1"}
    return peers_sets.timed_training(__file__, name, folder, run, seconds, seed, environment)


@torch.inference_mode()
def predict(name: str, folder: Path, run: Path, masks: Path) -> None:
    from monai.inferers import sliding_window_inference

    network = make_network(name, pretrained=False).eval()
    network.load_state_dict(torch.load(run / "weights.pt"))
    for file in SETS[name].image_files(folder).values():
        image, shape = load_image(name, file)
        logits = sliding_window_inference(
            image[None], RECIPES[name].patch, 4, lambda x: forward(network, x), overlap=0.5, mode="gaussian"
        )
        chances = resize(logits[0].softmax(0), shape).numpy()
        SETS[name].write_mask((chances[1:].argmax(0) + 1) * (chances[0] < 0.5), file, masks)


def make_network(name: str, pretrained: bool) -> nn.Module:
    data, recipe = SETS[name], RECIPES[name]
    if recipe.library == "smp":
        from segmentation_models_pytorch import Unet

        network = Unet(f"tu-{ENCODER}", encoder_weights=pretrained or None, classes=data.classes)
    else:
        from monai.networks.nets import DynUNet

        halvings = [2] * (len(recipe.filters) - 1)
        network = DynUNet(
            spatial_dims=len(recipe.patch),
            in_channels=1 if data.volumes else 3,
            out_channels=data.classes,
            kernel_size=[3] * len(recipe.filters),
            strides=[1, *halvings],
            upsample_kernel_size=halvings,
            filters=recipe.filters,
            norm_name="batch",
        )
    return network.to(memory_format=channels_last(len(recipe.patch)))


def channels_last(dims: int) -> torch.memory_format:
    return torch.channels_last if dims == 2 else torch.channels_last_3d


def forward(network: nn.Module, images: Tensor) -> Tensor:
    with torch.autocast("cpu", torch.bfloat16, enabled=BF16):
        logits = network(images.contiguous(memory_format=channels_last(images.ndim - 2)))
    return logits.float().contiguous()


def resize(channels: Tensor, shape: tuple[int, ...]) -> Tensor:
    if channels.shape[1:] == shape:
        return channels
    mode = "bilinear" if len(shape) == 2 else "trilinear"
    return functional.interpolate(channels[None], shape, mode=mode, antialias=len(shape) == 2)[0]


def load_image(name: str, file: Path) -> tuple[Tensor, tuple[int, ...]]:
    """The normalised image on the network's grid, and its shape in the file."""
    data, recipe = SETS[name], RECIPES[name]
    image = torch.from_numpy(data.read_image(file)).float().contiguous()
    shape = tuple(image.shape[1:])
    if recipe.library == "smp":
        mean, deviation = (torch.tensor(each)[:, None, None] for each in (IMAGENET_MEAN, IMAGENET_DEVIATION))
        return (resize(image, recipe.patch) / 255 - mean) / deviation, shape
    if recipe.spacing_mm:
        extent_mm = np.multiply(shape, nibabel.load(file).header.get_zooms())
        image = resize(image, tuple(round(side / recipe.spacing_mm) for side in extent_mm))
    if data.modality == "CT":
        low, high = CT_WINDOW_HU
        return 3 * (image.clamp(low, high) - low) / (high - low), shape  # padding is 0, as air is
    deviation, mean = torch.std_mean(image, dim=tuple(range(1, image.ndim)), keepdim=True)
    return (image - mean) / deviation.clamp(min=1e-6), shape


class Sampler:
    """Augmented batches. One `grid_sample` of image and labels costs far less than a chain of transforms."""

    def __init__(self, name: str, folder: Path, seed: int) -> None:
        self.data, self.recipe, self.random = SETS[name], RECIPES[name], np.random.default_rng(seed)
        self.cases, self.foreground = [], []
        for case, file in self.data.image_files(folder).items():
            image, _ = load_image(name, file)
            classes = torch.from_numpy(self.data.read_classes(self.data.label_file(folder, case)))
            shares = torch.stack([classes == value for value in range(1, self.data.classes)]).float()
            shares = resize(shares, tuple(image.shape[1:]))
            self.cases.append(torch.cat([image, shares]))
            self.foreground.append([found for share in shares if len(found := (share > 0.5).nonzero())])
        axes = [torch.arange(side) - (side - 1) / 2 for side in self.recipe.patch]
        self.offsets = torch.stack(torch.meshgrid(axes, indexing="ij"), -1)

    def batch(self) -> tuple[Tensor, Tensor]:
        """Images, and each class's share of each pixel."""
        chosen = self.random.integers(len(self.cases), size=self.recipe.batch)
        patches = torch.cat([self.patch(index) for index in chosen])
        images, shares = patches.tensor_split([1 - self.data.classes], dim=1)
        return self.jitter(images), torch.cat([1 - shares.sum(1, keepdim=True), shares], 1)

    def patch(self, index: int) -> Tensor:
        case = self.cases[index]
        points = self.offsets @ torch.tensor(self.warp()).float() + torch.tensor(self.centre(index)).float()
        grid = (2 * points / torch.tensor(case.shape[1:]) - 1).flip(-1)
        return functional.grid_sample(case[None], grid[None], align_corners=False)

    def centre(self, index: int) -> np.ndarray:
        """Half are on a class. A patch may hang over the edge by an eighth, so that edges are learned."""
        shape, reach = np.array(self.cases[index].shape[1:]), np.array(self.recipe.patch) * 3 / 8
        low, high = np.minimum(reach, shape * 3 / 8), np.maximum(shape - reach, shape * 5 / 8)
        if (
            self.recipe.library == "monai"
            and (found := self.foreground[index])
            and self.random.random() < 0.5
        ):
            voxels = found[self.random.integers(len(found))]
            return voxels[self.random.integers(len(voxels))].numpy().clip(low, high).round()
        return self.random.uniform(low, high).round()

    def warp(self) -> np.ndarray:
        """Flips, and for two patches in three a rotation and a zoom."""
        dims = len(self.recipe.patch)
        flips = np.diag(
            [self.random.choice([-1, 1]) if axis in self.recipe.flips else 1 for axis in range(dims)]
        )
        if self.random.random() < 1 / 3:
            return flips
        angles = np.triu(self.random.uniform(-1, 1, (dims, dims)), 1) * math.radians(self.recipe.degrees)
        rotation = torch.matrix_exp(torch.tensor(angles - angles.T)).numpy()
        return flips @ rotation * (1.15 if self.data.volumes else 1.3) ** self.random.uniform(-1, 1)

    def jitter(self, images: Tensor) -> Tensor:
        """Contrast and brightness, and a third as much of each for every colour on its own."""

        def draw(limit: float) -> Tensor:
            shape = (*images.shape[:2], *[1] * (images.ndim - 2))
            each, shared = torch.empty(2, *shape).uniform_(-limit, limit)
            return shared[:, :1] + each / 3

        limit = 0.1 if self.data.modality == "CT" else 0.25
        return images * (1 + draw(limit)) + draw(limit)


def fit(name: str, folder: Path, run: Path, deadline: float, seed: int) -> None:
    from monai.losses import DiceCELoss

    torch.manual_seed(seed)
    recipe, sampler, network = RECIPES[name], Sampler(name, folder, seed), make_network(name, pretrained=True)
    criterion = DiceCELoss(include_background=False, softmax=True, batch=True)
    rate = 1e-3 if recipe.library == "smp" else 3e-3
    optimiser = torch.optim.AdamW(network.train().parameters(), rate, fused=True)
    steps = 0
    for spent in peers_sets.shares_spent(deadline - SAVING_SECONDS):
        optimiser.param_groups[0]["lr"] = rate * min(spent / WARM_UP, (1 + math.cos(math.pi * spent)) / 2)
        images, target = sampler.batch()
        loss = criterion(forward(network, images), target)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 12, error_if_nonfinite=True)
        optimiser.step()
        steps += 1
        print(f"step {steps}, {spent:.0%} of the time, loss {loss.item():.3f}", flush=True)
    torch.save(network.state_dict(), run / "weights.pt")

    model = "ResNet-34 U-Net" if recipe.library == "smp" else "DynUNet"
    patch = "×".join(map(str, recipe.patch)) + (f" at {recipe.spacing_mm} mm" if recipe.spacing_mm else "")
    settings = f"{model}, {recipe.batch} patches of {patch}, {'bf16' if BF16 else 'float32'}"
    (run / "training.json").write_text(json.dumps({"steps": steps, "settings": settings}))


if __name__ == "__main__":
    fit(*peers_sets.fit_arguments())
