"""Visual Concepts Tokenization (Yang et al. 2022): concept tokens attend to the image but not to each other."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vecstudy.models.base import Losses, Model, Noise, to_float
from vecstudy.models.layers import PerUnitLinear, scale_channels
from vecstudy.models.recipes import get_code_version
from vecstudy.models.vqvae import VQVAE, VQConfig
from vecstudy.spec import Spec


@dataclass(frozen=True)
class VCTConfig:
    width: int
    heads: int
    head_size: int
    feed_forward: int  # the feed-forward hidden size, as a multiple of the block's width
    tokenizer_layers: int
    detokenizer_layers: int
    vq: VQConfig

    @classmethod
    def from_spec(cls, spec: Spec) -> "VCTConfig":
        return cls(**spec.net | {"vq": VQConfig(**spec.net["vq"])})  # type: ignore[arg-type]

    def scale_width(self, width: float, image_size: int) -> "VCTConfig":
        """Return a copy with layer sizes multiplied by `width`, and a token grid of at most `image_size // 2`."""
        vq = replace(self.vq, width=scale_channels(self.vq.width, width), grid=min(self.vq.grid, image_size // 2))
        return replace(
            self, width=scale_channels(self.width, width), head_size=scale_channels(self.head_size, width), vq=vq
        )


class Block(nn.Module):
    """Pre-norm attention, then a gated feed-forward layer. With `context_width`, it is single-head cross-attention."""

    def __init__(self, config: VCTConfig, width: int, context_width: int | None = None):
        super().__init__()
        self.heads = 1 if context_width else config.heads
        attention_width, hidden_width = self.heads * config.head_size, config.feed_forward * width
        self.norm, self.context_norm = nn.LayerNorm(width), nn.LayerNorm(context_width) if context_width else None
        self.q, self.kv = (
            nn.Linear(width, attention_width, bias=False),
            nn.Linear(context_width or width, 2 * attention_width, bias=False),
        )
        self.out = nn.Linear(attention_width, width)
        self.feed = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * hidden_width))
        self.feed_out = nn.Linear(hidden_width, width)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        h = self.norm(x)
        k, v = self.kv(self.context_norm(context) if self.context_norm else h).chunk(2, -1)
        q, k, v = (t.unflatten(-1, (self.heads, -1)).transpose(1, 2) for t in (self.q(h), k, v))
        attention = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1)  # [B, heads, queries, keys]
        x = x + self.out((attention @ v).transpose(1, 2).flatten(2))
        value, gate = self.feed(x).chunk(2, -1)
        return x + self.feed_out(value * F.gelu(gate))


def make_position_features(grid_size: int) -> Tensor:
    """Return [grid_size**2, 26]: the Fourier features of each cell's row, then those of its column."""
    coordinates = torch.linspace(-1, 1, grid_size)[:, None]
    angles = torch.pi * coordinates * torch.linspace(1, 5, 6)
    axis_features = torch.cat([angles.sin(), angles.cos(), coordinates], 1)
    return torch.cat([axis_features.repeat_interleave(grid_size, 0), axis_features.repeat(grid_size, 1)], 1)


def build_per_unit_mlp(unit_count: int, in_features: int, hidden_features: int, out_features: int) -> nn.Sequential:
    """Return one two-layer MLP per unit: [B, units, in_features] -> [B, units, out_features]."""
    return nn.Sequential(
        PerUnitLinear(unit_count, in_features, hidden_features),
        nn.GELU(),
        PerUnitLinear(unit_count, hidden_features, out_features),
    )


class Tokenizer(nn.Module):
    """Maps image token embeddings [B, cells, vq.width] to concepts [B, units, D]."""

    positions: Tensor

    def __init__(self, spec: Spec):
        super().__init__()
        config = VCTConfig.from_spec(spec)
        width, token_width = config.width, config.vq.width + 26
        self.register_buffer("positions", make_position_features(config.vq.grid))
        self.prototypes = nn.Parameter(torch.randn(spec.units, width))
        self.read = nn.ModuleList(Block(config, width, token_width) for _ in range(config.tokenizer_layers))
        self.mix = nn.ModuleList(Block(config, token_width) for _ in self.read[1:])
        self.down = build_per_unit_mlp(spec.units, width, width, spec.vector_size)

    def forward(self, tokens: Tensor) -> Tensor:
        image_tokens = torch.cat([tokens, self.positions.expand(len(tokens), -1, -1)], -1)
        concepts = self.prototypes.expand(len(tokens), -1, -1)
        for i, cross_attention in enumerate(self.read):
            image_tokens = self.mix[i - 1](image_tokens) if i else image_tokens
            concepts = cross_attention(concepts, image_tokens)
        return self.down(concepts).float()


class Detokenizer(nn.Module):
    """Maps concepts [B, units, D] to logits over the codebook [B, cells, vq.codes]."""

    def __init__(self, spec: Spec):
        super().__init__()
        config = VCTConfig.from_spec(spec)
        width, layer_indices = config.width, range(config.detokenizer_layers)
        self.up = build_per_unit_mlp(spec.units, spec.vector_size, width, width)
        self.queries = nn.Parameter(torch.randn(config.vq.grid**2, width))
        self.read = nn.ModuleList(Block(config, width, width) for _ in layer_indices)
        self.mix_cells = nn.ModuleList(Block(config, width) for _ in layer_indices)
        self.mix_concepts = nn.ModuleList(Block(config, width) for _ in layer_indices[1:])
        self.logits = nn.Linear(width, config.vq.codes)

    def forward(self, z: Tensor) -> Tensor:
        concepts, cells = self.up(z).float(), self.queries.expand(len(z), -1, -1)
        for i, (cross_attention, self_attention) in enumerate(zip(self.read, self.mix_cells, strict=True)):
            concepts = self.mix_concepts[i - 1](concepts) if i else concepts
            cells = self_attention(cross_attention(cells, concepts))
        return self.logits(cells).float()


class VCT(Model):
    """Trains on the token grids of a frozen VQ-VAE, which is shared by the runs of one dataset and split."""

    replayable = True

    def __init__(self, spec: Spec):
        super().__init__(spec)
        self.tokenizer, self.detokenizer = Tokenizer(spec), Detokenizer(spec)
        self.frozen = VQVAE(self.get_prerequisite_spec(spec)).requires_grad_(False).eval()

    @classmethod
    def get_prerequisite_spec(cls, spec: Spec) -> Spec:
        vq_config = spec.net["vq"]
        unused_fields: dict[str, Any] = {"seed": 0, "vector_size": 0, "units": 0, "test_rows": 0, "labels": 0}
        unused_fields |= {"variant": "standard", "gamma": None, "settings": {}, "paths": spec.paths.copy()}
        unused_fields["paths"].pop("model", None)
        return replace(
            spec,
            family="vqvae",
            recipe=get_code_version(VQVAE),
            net=vq_config,
            **vq_config["training"],
            **unused_fields,
        )

    def train(self, mode: bool = True) -> "VCT":
        super().train(mode)
        self.frozen.eval()
        return self

    @torch.no_grad()
    def prepare_training_data(self, images: Tensor) -> Tensor:
        return torch.cat([self.frozen.compute_tokens(to_float(batch)) for batch in images.split(256)])

    def encode_tokens(self, tokens: Tensor) -> Tensor:
        """Map codebook indices [B, cells] to codes [B, units, D]."""
        return self.tokenizer(F.embedding(tokens, self.frozen.codebook))

    def encode(self, x: Tensor) -> Tensor:
        return self.encode_tokens(self.frozen.compute_tokens(x))

    def decode_to_images(self, z: Tensor) -> Tensor:
        return self.frozen.decode_to_images(self.frozen.codebook[self.detokenizer(z).argmax(-1)])

    def noise(self, steps: int, generator: torch.Generator) -> Noise:
        batch_size = self.spec.batch_size
        rng_kwargs: dict[str, Any] = {"generator": generator, "device": generator.device}
        return {
            "unit": torch.randint(self.spec.units, (steps, batch_size), **rng_kwargs),
            "partner_offset": torch.randint(1, max(2, batch_size), (steps, batch_size), **rng_kwargs),
            "uniform": torch.rand((steps, 2 * batch_size, self.frozen.grid**2, 1), **rng_kwargs),
        }

    def loss(self, x: Tensor, noise: Noise) -> Losses:
        z = self.encode_tokens(x)
        logits = self.detokenizer(z)
        reconstruction = F.cross_entropy(logits.flatten(0, 1), x.flatten())
        disentangling = self.disentangling_loss(z.detach(), logits.detach(), noise)
        return {
            "loss": reconstruction + disentangling,
            "reconstruction": reconstruction,
            "disentangling": disentangling,
        }

    def disentangling_loss(self, z: Tensor, logits: Tensor, noise: Noise) -> Tensor:
        """Swap one unit of `z`, decode and re-encode; return the cross-entropy of detecting which one changed."""
        with torch.no_grad():
            partner_indices = (torch.arange(len(z), device=z.device) + noise["partner_offset"]) % len(z)
            swap_mask = noise["unit"][:, None] == torch.arange(z.shape[1], device=z.device)
            swapped = torch.where(swap_mask[..., None], z[partner_indices], z)
            is_changed = torch.linalg.vector_norm(swapped - z, dim=(1, 2)) > 1e-3
            # Sample tokens from the softmax by inverting its CDF.
            cdf = torch.cat([logits, self.detokenizer(swapped)]).softmax(-1).cumsum(-1)
            unclamped_tokens = torch.searchsorted(cdf, noise["uniform"])[..., 0]  # [2B, cells]
            sampled_tokens = unclamped_tokens.clamp(max=logits.shape[-1] - 1)  # the CDF can round to just under 1
            images = self.frozen.decode_to_images(F.embedding(sampled_tokens, self.frozen.codebook))
            tokens = self.frozen.compute_tokens(images)
        z_before, z_after = self.encode_tokens(tokens).chunk(2)
        unit_changes = F.normalize(torch.linalg.vector_norm(z_after - z_before, dim=-1), dim=-1)  # [B, units]
        sample_losses = F.cross_entropy(unit_changes, noise["unit"], reduction="none")
        return (sample_losses * is_changed).sum() / is_changed.sum().clamp(min=1)
