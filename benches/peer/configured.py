"""The networks of any resolved latentpde config in PyTorch, from the blocks of models.py.

`compare.py` checks that each has as many parameters as latentpde's.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from models import Attention, FactorizedAttention, Residual, Space, Spectral, fourier_block
from torch import Tensor, nn

Json = dict[str, Any]


def each(value: int | list[int], count: int) -> list[int]:
    return value if isinstance(value, list) else [value] * count


def norm(most_groups: int, width: int) -> nn.Module:
    return nn.GroupNorm(max(groups for groups in range(1, most_groups + 1) if width % groups == 0), width)


class Fold(nn.Module):
    """Moves blocks of cells into channels, or back."""

    def __init__(self, factors: list[int], back: bool = False) -> None:
        super().__init__()
        self.factors, self.back = factors, back

    def forward(self, x: Tensor) -> Tensor:
        dims, grid = len(self.factors), x.shape[2:]
        if math.prod(self.factors) == 1:
            return x
        if self.back:
            order = [axis for dim in range(dims) for axis in (2 + dims + dim, 2 + dim)]
            x = x.unflatten(1, (-1, *self.factors)).permute(0, 1, *order)
            return x.reshape(len(x), -1, *(n * f for n, f in zip(grid, self.factors, strict=True)))
        blocks = [size for n, f in zip(grid, self.factors, strict=True) for size in (n // f, f)]
        x = x.reshape(len(x), -1, *blocks).permute(0, 1, *range(3, 2 + 2 * dims, 2), *range(2, 2 + 2 * dims, 2))
        return x.flatten(1, 1 + dims)


class Resize(nn.Module):
    """Pads or crops the far end of each axis."""

    def __init__(self, grid: list[int]) -> None:
        super().__init__()
        self.grid = grid

    def forward(self, x: Tensor) -> Tensor:
        pads = [pad for new, old in zip(self.grid[::-1], x.shape[:1:-1], strict=True) for pad in (0, new - old)]
        return F.pad(x, pads, "replicate" if max(pads) > 0 else "constant") if any(pads) else x


class CellBias(nn.Module):
    def __init__(self, width: int, grid: list[int]) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(width, *grid))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table


class Coordinates(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        lines = [torch.arange(n, device=x.device) / n for n in x.shape[2:]]
        return torch.cat([x, torch.stack(torch.meshgrid(lines, indexing="ij")).expand(len(x), -1, *x.shape[2:])], 1)


class WithMeans(nn.Module):
    def __init__(self, factors: list[int], learned: nn.Module) -> None:
        super().__init__()
        self.pool, self.learned = (nn.AvgPool2d, nn.AvgPool3d)[len(factors) - 2](factors), learned

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.pool(x), self.learned(x)], 1)


class Warp(nn.Module):
    """Moves heads of 8 channels by the displacements in the last channels."""

    def __init__(self, heads: int, grid: list[int], periodic: bool) -> None:
        super().__init__()
        self.heads, self.grid, self.periodic = heads, grid, periodic
        self.register_buffer("cells", torch.stack(torch.meshgrid([torch.arange(n) for n in grid], indexing="ij"), -1))
        self.register_buffer("lengths", torch.tensor(grid))

    def forward(self, x: Tensor) -> Tensor:
        values, moved = (part.reshape(len(x) * self.heads, -1, *self.grid) for part in x.split(8 * self.heads, 1))
        places, last = self.cells + moved.movedim(1, -1).clamp(-8, 8), self.lengths - 1
        if self.periodic:
            values, places, last = F.pad(values, [0, 1] * len(self.grid), "circular"), places % self.lengths, last + 1
        read = F.grid_sample(values, (2 * places / last - 1).flip(-1), padding_mode="border", align_corners=True)
        return read.reshape(len(x), -1, *self.grid)


class Networks:
    def __init__(self, config: Json, channels: int, grid: list[int], periodic: bool) -> None:
        self.config, self.channels, self.grid, self.s = config, channels, grid, Space(len(grid), periodic)
        self.ae = config["autoencoder"]
        self.compact, self.patch = self.ae["style"] == "compact", each(self.ae["patch"], len(grid))
        self.factors = [patch << (len(self.ae["encoder"]["widths"]) - 1) for patch in self.patch]
        self.latent = [-(-n // factor) for n, factor in zip(grid, self.factors, strict=True)]
        self.periodic, self.latent_channels = periodic, self.ae["latent_channels"] + channels * self.ae["means"]

    def block(self, cin: int, cout: int) -> nn.Module:
        s, groups = self.s, self.ae["groups"]
        body = [norm(groups, cin), nn.SiLU(), s.conv(cin, cout), norm(groups, cout), nn.SiLU(), s.conv(cout, cout)]
        return Residual(*body, skip=s.conv(cin, cout, 1) if cin != cout else None)

    def level(self, side: Json, level: int, cin: int) -> list[nn.Module]:
        width, count = side["widths"][level], each(side["blocks"], len(side["widths"]))[level]
        layers = [self.block(width if index else cin, width) for index in range(count)]
        layers += [self.s.conv(cin, width, 1)] if cin != width and not count else []
        return layers + [fourier_block(self.s, width, modes) for modes in side["modes"][level : level + 1] if modes]

    def encoder(self) -> nn.Module:
        s, side, last = self.s, self.ae["encoder"], self.channels * math.prod(self.patch)
        layers = [Resize([n * factor for n, factor in zip(self.latent, self.factors, strict=True)]), Fold(self.patch)]
        for level, width in enumerate(side["widths"]):
            if self.compact:
                layers += [Fold([2] * s.dims), s.conv(last << s.dims, width, 1)] if level else [s.conv(last, width)]
            elif level:
                layers += [s.conv(last, last, stride=2)]
            else:
                layers += [s.conv(last, width, 1), nn.SiLU(), s.conv(width, width)]
            layers += self.level(side, level, last if level and not self.compact else width)
            last = width
        layers += [] if self.compact else [s.conv(last, last), norm(self.ae["groups"], last), nn.SiLU()]
        learned = nn.Sequential(*layers[1:], s.conv(last, self.ae["latent_channels"], 3 if self.compact else 1))
        return nn.Sequential(layers[0], WithMeans(self.factors, learned) if self.ae["means"] else learned)

    def decoder(self) -> nn.Module:
        s, side, size = self.s, self.ae["decoder"], 3 if self.compact else 1
        last = (self.ae["encoder"] if self.ae["bottleneck_blocks"] else side)["widths"][-1]
        layers = [s.conv(self.latent_channels, last, size)]
        layers += [self.block(last, last) for _ in range(self.ae["bottleneck_blocks"])]
        if self.ae["attention"]:
            softmax = self.ae["attention"] is True
            layers.insert(2, Attention(last, math.prod(self.latent)) if softmax else FactorizedAttention(s, last))
        for level, width in reversed(list(enumerate(side["widths"]))):
            if level + 1 < len(side["widths"]):
                unfold = [s.conv(last, width << s.dims, 1), Fold([2] * s.dims, back=True)]
                layers, last = (layers + unfold, width) if self.compact else ([*layers, s.up(last)], last)
            layers, last = layers + self.level(side, level, last), width
        layers += [] if self.compact else [norm(8, last), nn.SiLU()]
        layers += [s.conv(last, self.channels * math.prod(self.patch), size), Fold(self.patch, back=True)]
        return nn.Sequential(*layers, Resize(self.grid))

    def autoencoder(self) -> nn.Module:
        return nn.Sequential(self.encoder(), self.decoder())

    def propagator(self) -> nn.Module:
        s, settings, latent = self.s, self.config["propagator"], self.latent_channels
        width, modes = settings["width"], max(each(settings["modes"], 1))
        layers = [s.conv(latent, width, 1), *[CellBias(width, self.latent)] * settings["cell_bias"]]
        for _ in range(settings["blocks"]):
            spatial = [m for d in settings["dilations"] for m in (nn.GELU(), s.conv(width, width, dilation=d))]
            mix = Spectral(s, width, modes) if modes else s.conv(width, width, 1, bias=False)
            mixing = [mix, nn.GELU(), s.conv(width, width, 1, bias=False)]
            if settings["block"] == "paper":
                layers += [Residual(norm(1, width), *spatial[1:]), Residual(norm(1, width), *mixing)]
                continue
            heads = -(-width // 8)
            warp = [s.conv(width, heads * (8 + s.dims), 1), Warp(heads, self.latent, self.periodic)]
            layers += [Residual(*mixing), Residual(*warp, *spatial[1:], nn.GELU(), s.conv(width, width, 1, bias=False))]
        if settings["increment"]:
            return Residual(*layers, s.conv(width, latent, 1))
        return nn.Sequential(*layers, norm(32, width), s.conv(width, latent, 1))

    def fno(self) -> nn.Module:
        s, settings, fields = self.s, self.config["fno"], self.channels
        width, modes, projection = settings["width"], max(each(settings["modes"], 1)), settings["projection"]
        if settings["cell_bias"]:
            layers = [s.conv(fields, width, 1), CellBias(width, self.grid)]
        else:
            layers = [Coordinates(), s.conv(fields + s.dims, width, 1)]
        layers += [m for _ in range(settings["layers"]) for m in (nn.GELU(), Spectral(s, width, modes))][1:]
        layers += [s.conv(width, projection, 1), nn.GELU(), s.conv(projection, fields, 1)]
        return Residual(*layers) if settings["increment"] else nn.Sequential(*layers)

    def input_shape(self, network: str) -> tuple[int, ...]:
        latent = network in ("propagator", "rollout")
        return (self.latent_channels, *self.latent) if latent else (self.channels, *self.grid)
