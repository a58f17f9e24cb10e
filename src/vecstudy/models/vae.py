"""The autoencoder, beta-TCVAE and FactorVAE, with disentanglement_lib's architectures, for any vector size D."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vecstudy.models import losses
from vecstudy.models.base import Losses, Model, Noise
from vecstudy.models.layers import LossModule, scale_channels
from vecstudy.spec import Spec


@dataclass(frozen=True)
class AEConfig:
    channels: list[int]  # output channels of the convolutions, each of which halves the resolution
    kernels: list[int]
    hidden: int

    def scale_width(self, width: float, image_size: int) -> "AEConfig":
        """Return a copy with `channels` and `hidden` multiplied by `width`."""
        return replace(
            self, channels=[scale_channels(c, width) for c in self.channels], hidden=scale_channels(self.hidden, width)
        )


@dataclass(frozen=True)
class FactorVAEConfig(AEConfig):
    critic: list[int]  # the discriminator's hidden layer sizes; stored specs fix this field's name


class ConvStack(nn.Sequential):
    """Stride-2 convolutions, each followed by a ReLU unless it outputs the 3 channels of pixel logits."""

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x)
            x = x if layer.out_channels == 3 else x.relu_()
        return x


def init_xavier(module: nn.Module) -> None:
    """Set Xavier-uniform weights and a zero bias, if `module` is a linear or convolutional layer with a bias."""
    if isinstance(module, nn.Linear | nn.Conv2d | nn.ConvTranspose2d) and module.bias is not None:
        nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(module.bias)


class AE(Model):
    """A deterministic autoencoder with `units * D` latent dimensions."""

    replayable = vmappable = True

    def __init__(self, spec: Spec, variance_count: int = 0):
        super().__init__(spec)
        config = AEConfig(spec.net["channels"], spec.net["kernels"], spec.net["hidden"])
        hidden_size, self.latents = config.hidden, spec.units * spec.vector_size
        encoder_layers = zip(pairwise([3, *config.channels]), config.kernels, strict=True)
        decoder_channels = pairwise([*config.channels[::-1], 3])
        self.feature_map_size = spec.image_size // 2 ** len(config.channels)  # of the smallest feature map
        flat_size = config.channels[-1] * self.feature_map_size**2
        self.down = ConvStack(*(nn.Conv2d(c_in, c_out, k, 2, k // 2 - 1) for (c_in, c_out), k in encoder_layers))
        self.head = nn.Sequential(
            nn.Linear(flat_size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, self.latents + variance_count)
        )
        self.stem = nn.Sequential(
            nn.Linear(self.latents, hidden_size), nn.ReLU(), nn.Linear(hidden_size, flat_size), nn.ReLU()
        )
        self.up = ConvStack(*(nn.ConvTranspose2d(c_in, c_out, 4, 2, 1) for c_in, c_out in decoder_channels))
        self.apply(init_xavier)
        if variance_count:  # means and variances are two layers in one matrix, each with its own fan-out
            for weight_block in self.head[2].get_parameter("weight").data.split([self.latents, variance_count]):
                nn.init.xavier_uniform_(weight_block)

    def compute_encoder_output(self, x: Tensor) -> Tensor:
        """Map images [B, 3, H, W] to [B, latents + variance_count]: the means, then any log variances."""
        return self.head(self.down(x).permute(0, 2, 3, 1).flatten(1)).float()

    def encode(self, x: Tensor) -> Tensor:
        return self.compute_encoder_output(x)[:, : self.latents].unflatten(1, (self.spec.units, -1))  # [B, units, D]

    def decode(self, z: Tensor) -> Tensor:
        features = self.stem(z.flatten(1)).unflatten(1, (self.feature_map_size, self.feature_map_size, -1))
        return self.up(features.permute(0, 3, 1, 2))


class VAE(AE):
    """A variational autoencoder. Each unit is a Gaussian with D means and one variance, and the code is the mean.

    Args:
        spec: The specification of the run.
    """

    gamma: Tensor

    def __init__(self, spec: Spec):
        # The `wide` control has the same latent size without grouping: each dimension is a separate unit.
        self.groups = spec.units * (spec.vector_size if spec.variant == "wide" else 1)
        super().__init__(spec, variance_count=self.groups)
        self.kl_weight = {"weak-kl": 1 / spec.weaker_by, "exact-kl": spec.vector_size}.get(spec.variant, 1)
        if self.has_gamma:
            self.register_buffer("gamma", torch.tensor(spec.gamma))  # a buffer, since it differs between stacked runs

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the parameters of the approximate posterior.

        Args:
            x: Float images [B, 3, H, W] in [0, 1].

        Returns:
            The means [B, units, D] and the log variances [B, units, 1].
        """
        mu, logvar = self.compute_encoder_output(x).split([self.latents, self.groups], 1)
        return mu.unflatten(1, (self.groups, -1)), logvar.unsqueeze(-1)

    def noise(self, steps: int, generator: torch.Generator) -> Noise:
        shape = (steps, self.spec.batch_size, self.groups, self.latents // self.groups)
        return {"eps": torch.randn(shape, generator=generator, device=generator.device)}

    def loss(self, x: Tensor, noise: Noise) -> Losses:
        mu, logvar = self.posterior(x)
        z = mu + (0.5 * logvar).exp() * noise["eps"]
        reconstruction = self.reconstruction(self.decode(z), x)
        kl = losses.vector_kl(mu, logvar, summed=self.spec.variant == "summed-kl")
        penalty, logged_terms = self.penalty(z, mu, logvar, noise)
        return {
            "loss": reconstruction + self.kl_weight * kl + penalty,
            "reconstruction": reconstruction,
            "kl": kl,
            **logged_terms,
        }

    def penalty(self, z: Tensor, mu: Tensor, logvar: Tensor, noise: Noise) -> tuple[Tensor, Losses]:
        """Compute the term that is added to the reconstruction and KL losses. The default is zero.

        Args:
            z: Posterior samples [B, units, D].
            mu: Posterior means [B, units, D].
            logvar: Posterior log variances [B, units, 1].
            noise: This step's slice of each tensor that the method `noise` returned.

        Returns:
            The scalar penalty, and a dict of additional scalars to log.
        """
        return z.new_zeros(()), {}


class BetaTCVAE(VAE):
    """The KL term already contains the total correlation once, so the penalty has the weight `gamma - 1`."""

    has_gamma = True

    def __init__(self, spec: Spec):
        super().__init__(spec)
        self.total_correlation = LossModule(losses.total_correlation)

    def penalty(self, z: Tensor, mu: Tensor, logvar: Tensor, noise: Noise) -> tuple[Tensor, Losses]:
        tc = self.total_correlation(z, mu, logvar)
        return (self.gamma - 1) * tc, {"tc": tc}


class DiscriminatorLayer(nn.Linear):
    def forward(self, x: Tensor, is_trainable: bool = True) -> Tensor:
        """If `is_trainable` is false, gradients propagate to `x` but not to this layer's parameters."""
        return super().forward(x) if is_trainable else F.linear(x, self.weight.detach(), self.bias.detach())


class FactorVAE(VAE):
    """A VAE whose total correlation is estimated by a discriminator, named "critic" in stored weights and logs.

    One backward pass trains both networks: the discriminator's loss uses detached codes, and the
    autoencoder's loss uses detached discriminator parameters.
    """

    recipe = "2"
    has_gamma = True

    def __init__(self, spec: Spec):
        super().__init__(spec)
        self.critic = nn.ModuleList(
            DiscriminatorLayer(in_features, out_features)
            for in_features, out_features in pairwise([self.latents, *spec.net["critic"], 2])
        )
        self.critic.apply(init_xavier)

    def compute_discriminator_logits(self, z: Tensor, is_trainable: bool) -> Tensor:
        """Map codes [B, units, D] to logits [B, 2]. If `is_trainable` is false, the parameters get no gradient."""
        h = z.flatten(1)
        for i, layer in enumerate(self.critic):
            h = layer(F.leaky_relu(h, 0.2) if i else h, is_trainable)
        return h.float()

    def noise(self, steps: int, generator: torch.Generator) -> Noise:
        sort_keys = torch.rand((steps, self.groups, self.spec.batch_size), generator=generator, device=generator.device)
        return super().noise(steps, generator) | {"order": sort_keys.argsort().mT}

    def penalty(self, z: Tensor, mu: Tensor, logvar: Tensor, noise: Noise) -> tuple[Tensor, Losses]:
        logits = self.compute_discriminator_logits(z, is_trainable=False)
        tc = (logits[:, 0] - logits[:, 1]).mean()
        real_and_permuted = torch.cat([z.detach(), losses.permute_units(z.detach(), noise["order"])])
        trainable_logits = self.compute_discriminator_logits(real_and_permuted, is_trainable=True)
        discriminator_loss = losses.discriminator_loss(*trainable_logits.chunk(2))
        return self.gamma * tc + discriminator_loss, {"tc": tc, "critic": discriminator_loss}

    def get_adam_betas(self, parameter_name: str) -> tuple[float, float]:
        return (0.5, 0.9) if parameter_name.startswith("critic.") else super().get_adam_betas(parameter_name)
