"""A perceptual loss in PyTorch: VGG16 features, a U-Net discriminator on pixels, and two on the features.

It depends on no trainer, so any training loop can use it.
"""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from sparseup.errors import InputError

VGG_REPOSITORY = "timm/vgg16.tv_in1k"


class GradientRatios(NamedTuple):
    """The norm of each term's gradient, relative to that of the VGG term."""

    pixel: float = 0.15
    unet: float = 0.3
    features: float = 0.25
    grid: float = 0.04


class VggFeatures(nn.Module):
    """VGG16's conv1_2, conv2_2 and conv3_3, before the ReLU. `weights` has timm's names."""

    BLOCKS = ((0, 2), (5, 7), (10, 12, 14))
    LAYER_WEIGHTS = (0.15, 0.3, 1.0)
    mean: Tensor
    std: Tensor

    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        for index in sum(self.BLOCKS, ()):
            filters = (
                weights[f"features.{index}.weight"].to(dtype).contiguous(memory_format=torch.channels_last)
            )
            self.register_buffer(f"weight{index}", filters)
            self.register_buffer(f"bias{index}", weights[f"features.{index}.bias"].to(dtype))
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))

    def forward(self, image: Tensor) -> list[Tensor]:
        values = ((image - self.mean) / self.std).to(self._dtype)
        features: list[Tensor] = []
        for block in self.BLOCKS:
            if features:
                values = (
                    F.avg_pool2d(F.relu(values), 2) if len(features) == 1 else F.relu(F.max_pool2d(values, 2))
                )
            for index in block:
                values = values if index == block[0] else F.relu(values)
                values = F.conv2d(
                    values, getattr(self, f"weight{index}"), getattr(self, f"bias{index}"), padding=1
                )
            features.append(values)
        return features


def _make_conv(
    input_count: int, output_count: int, size: int = 3, stride: int = 1, bias: bool = False
) -> nn.Module:
    return spectral_norm(nn.Conv2d(input_count, output_count, size, stride, (size - 1) // 2, bias=bias))


class UNetDiscriminator(nn.Module):
    """Spectrally normalised, with one logit for every 2x2 pixels. Sides must be multiples of 8."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.first = nn.Conv2d(3, 24, 4, 2, 1), _make_conv(24, 24)
        self.down = nn.ModuleList([_make_conv(24, 48, 4, 2), _make_conv(48, 64, 4, 2)])
        self.up = nn.ModuleList([_make_conv(64, 48), _make_conv(48, 24)])
        self.last, self.head = _make_conv(24, 24), nn.Conv2d(24, 8, 1)

    def forward(self, image: Tensor) -> Tensor:
        skips = [F.leaky_relu(self.first(F.leaky_relu(self.stem((image - 0.45) * 4), 0.2)), 0.2)]
        for conv in self.down:
            skips.append(F.leaky_relu(conv(skips[-1]), 0.2))
        values = skips.pop()
        for conv in self.up:
            with torch.autocast("cuda", enabled=False):
                values = F.interpolate(values, scale_factor=2)
            values = F.leaky_relu(conv(values), 0.2) + skips.pop()
        return self.head(F.leaky_relu(self.last(values), 0.2)).float().sum(1)


class FeatureDiscriminator(nn.Module):
    """Patch logits from one layer of frozen VGG features."""

    def __init__(self, input_count: int) -> None:
        super().__init__()
        convs = [
            _make_conv(input_count, 64, 1, bias=True),
            _make_conv(64, 64, 4, 2, True),
            _make_conv(64, 64, bias=True),
        ]
        self.layers = nn.Sequential(
            *(layer for conv in convs for layer in (conv, nn.LeakyReLU(0.2))), nn.Conv2d(64, 8, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(F.relu(features) * 0.3).float().sum(1)


def sharpen_target(image: Tensor, amount: Tensor | float) -> Tensor:
    """Apply an unsharp mask to NCHW pixels, limited to the range of each 3x3 neighbourhood so that it adds no halo."""
    blurred = F.avg_pool2d(F.avg_pool2d(F.pad(image, (2, 2, 2, 2), "replicate"), 3, 1), 3, 1)
    return (image + amount * (image - blurred)).clamp(
        -F.max_pool2d(-image, 3, 1, 1), F.max_pool2d(image, 3, 1, 1)
    )


def _rescale_gradient(gradient: Tensor, reference: Tensor, ratio: float) -> Tensor:
    """Return `gradient` with `ratio` times the norm of `reference`."""
    norms = [torch.linalg.vector_norm(each, dtype=torch.float32) for each in (reference, gradient)]
    return gradient * (ratio * norms[0] / (norms[1] + 1e-30)).to(gradient.dtype)


def _compute_grid_gradient(error: Tensor) -> Tensor:
    """Return the part of NCHW `error` that has a period of 4 pixels, which a pixel shuffle tends to leave."""
    blocks = error.unflatten(3, (2, -1, 4)).unflatten(2, (2, -1, 4))
    phases = blocks.mean((3, 6), keepdim=True)
    return (phases - phases.mean((4, 7), keepdim=True)).expand_as(blocks).reshape(error.shape)


class PerceptualLoss:
    """Returns the gradient of a result, and trains its discriminators on the same call."""

    def __init__(self, vgg_weights: Mapping[str, Tensor], ratios: GradientRatios, device: str) -> None:
        self._ratios, self._has_gpu = ratios, device == "cuda"
        self._vgg = VggFeatures(vgg_weights, torch.bfloat16 if self._has_gpu else torch.float32).to(device)
        channel_counts = [len(vgg_weights[f"features.{block[-1]}.bias"]) for block in VggFeatures.BLOCKS[1:]]
        self.discriminators = nn.ModuleList(
            [UNetDiscriminator(), *map(FeatureDiscriminator, channel_counts)]
        ).to(device)
        self.rate = torch.zeros((), device=device)
        self._optimiser = torch.optim.Adam(
            self.discriminators.parameters(),
            self.rate,
            (0.5, 0.99),
            capturable=self._has_gpu,
            fused=self._has_gpu,
        )
        # A step at the rate 0 allocates Adam's state, so that `get_state` always has the same shapes.
        for parameter in self.discriminators.parameters():
            parameter.grad = torch.zeros_like(parameter)
        self._optimiser.step()
        self._optimiser.zero_grad()

    def get_state(self) -> list[np.ndarray]:
        """Return the discriminators and their optimiser's state, for a checkpoint."""
        return [tensor.cpu().numpy() for tensor in self._list_state_tensors()]

    def set_state(self, arrays: Sequence[np.ndarray]) -> None:
        for tensor, array in zip(self._list_state_tensors(), arrays, strict=True):
            tensor.copy_(torch.tensor(array))

    def _list_state_tensors(self) -> list[Tensor]:
        moments = [tensor for state in self._optimiser.state.values() for tensor in state.values()]
        return [*self.discriminators.state_dict().values(), *moments]

    def compute_numpy_gradient(
        self, results: np.ndarray, targets: np.ndarray, sharpening: np.ndarray, rate: float, thread_count: int
    ) -> np.ndarray:
        """Return the gradient of float32 NHWC `results`, scaled to unit norm.

        `sharpening` is the unsharp amount of each target, and `rate` the discriminators' learning rate.
        """
        torch.set_num_threads(thread_count)
        self.rate.fill_(rate)
        result, target, amounts = (
            torch.tensor(array, dtype=torch.float32, device=self.rate.device).permute(0, 3, 1, 2)
            for array in (results, targets, sharpening.reshape(-1, 1, 1, 1))
        )
        gradient = self.compute_gradient(result, sharpen_target(target, amounts))[0]
        return (gradient / (gradient.norm() + 1e-30)).permute(0, 2, 3, 1).cpu().numpy()

    def compute_gradient(self, result: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradient of NCHW `result` in 0..1, and the VGG, pixel and three discriminator losses."""
        fake = result.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
        real, ratios = target.contiguous(memory_format=torch.channels_last), self._ratios
        with torch.no_grad():
            real_features = self._vgg(real)
        clamped = fake + (fake.clamp(0, 1) - fake).detach()
        fake_features = self._vgg(clamped)
        fake_inputs = [each.detach().requires_grad_() for each in (clamped, *fake_features[1:])]
        with nn.utils.parametrize.cached():
            for module in self.discriminators.modules():
                getattr(module, "weight", None)  # Runs the spectral normalisation once, in float32.
            with torch.autocast("cuda", torch.bfloat16, self._has_gpu, cache_enabled=False):
                fake_logits, real_logits = (
                    [network(each) for network, each in zip(self.discriminators, inputs, strict=True)]
                    for inputs in (fake_inputs, (real, *real_features[1:]))
                )
        losses = [
            F.softplus(f).mean() + F.softplus(-r).mean()
            for f, r in zip(fake_logits, real_logits, strict=True)
        ]
        adversarial = torch.autograd.grad(
            [F.softplus(-each).mean() for each in fake_logits], fake_inputs, retain_graph=True
        )
        torch.stack(losses).sum().backward(inputs=list(self.discriminators.parameters()))
        self._optimiser.step()
        self._optimiser.zero_grad()

        with torch.no_grad():
            differences = [f - r for f, r in zip(fake_features, real_features, strict=True)]
            grad_features = [
                each.sign() * (weight / each.numel())
                for each, weight in zip(differences, self._vgg.LAYER_WEIGHTS, strict=True)
            ]
            for index in (1, 2):
                grad_features[index] += _rescale_gradient(
                    adversarial[index], grad_features[index], ratios.features
                )
        (gradient,) = torch.autograd.grad(fake_features, fake, grad_features)
        error = fake - real
        # The low-frequency term keeps tone and colour, to which VGG's features are nearly invariant.
        pixel_loss = (error.square().mean(1) + 4e-6).sqrt().mean() + 2 * F.avg_pool2d(error, 8).abs().mean()
        terms = [
            (torch.autograd.grad(pixel_loss, fake)[0], ratios.pixel),
            (adversarial[0], ratios.unet),
            (_compute_grid_gradient(error.detach()), ratios.grid),
        ]
        total = gradient + sum(_rescale_gradient(term, gradient, ratio) for term, ratio in terms)
        return total, torch.stack(
            [differences[-1].abs().mean(dtype=torch.float32), pixel_loss, *losses]
        ).detach()


def load_vgg_weights(path: str | os.PathLike[str] | None = None) -> dict[str, Tensor]:
    """Load the layers that `VggFeatures` uses from a .safetensors file, by default from the Hugging Face hub."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    names = [
        f"features.{index}.{name}" for index in sum(VggFeatures.BLOCKS, ()) for name in ("weight", "bias")
    ]
    try:
        with safe_open(path or hf_hub_download(VGG_REPOSITORY, "model.safetensors"), "pt") as weights:
            return {name: weights.get_tensor(name) for name in names}
    except Exception as error:  # The hub's client and safetensors each raise several types.
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"{path or VGG_REPOSITORY}: cannot load VGG16: {cause}. "
            f"--vgg takes the model.safetensors of {VGG_REPOSITORY}."
        ) from error


def create_loss(vgg_path: str | os.PathLike[str] | None, seed: int) -> PerceptualLoss:
    """Return the loss with the default ratios and seeded discriminators, on a CUDA device if there is one."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        return PerceptualLoss(load_vgg_weights(vgg_path), GradientRatios(), device)
