"""Profiles: the datasets, model sizes and step counts of the study at each compute budget."""

from dataclasses import dataclass, field, replace

from vecstudy.errors import check_choice
from vecstudy.models.sae import SAEConfig
from vecstudy.models.vae import AEConfig, FactorVAEConfig
from vecstudy.models.vct import VCTConfig
from vecstudy.models.vqvae import VQConfig


@dataclass(frozen=True)
class TrainingConfig:
    """The network and training defaults of one family. Field names match those of `Spec`."""

    net: AEConfig | SAEConfig | VCTConfig
    steps: int
    learning_rate: float
    units: int = 10
    warmup_steps: int = 0


@dataclass(frozen=True)
class Profile:
    """The defaults for one compute budget. `make_spec` copies each field that has the name of a `Spec` field."""

    name: str
    datasets: tuple[str, ...]
    image_size: int
    families: dict[str, TrainingConfig] = field(repr=False)  # a family without an entry uses that of "ae"
    run_count: int  # per configuration, unless its chapter overrides it
    test_rows: int
    split_count: int | None = None  # splits that a configuration's runs share; None gives each run a separate split
    train_rows: int | None = None
    labels: int = 500
    protocol: str = "full"
    decay: float = 0.0
    has_reduced_curves: bool = False  # score only R2 and ACC at intermediate steps; the rest costs as much as training
    has_fresh_splits: bool = False  # in addition to the first splits, on which the verdict rule was amended
    by_scene: dict[str, dict[str, TrainingConfig]] = field(default_factory=dict, repr=False)  # overrides `families`

    def get_training_config(self, family: str, scene: str = "") -> TrainingConfig:
        """Return the configuration of `family`, from `by_scene` if it has an entry for `scene`."""
        families = self.by_scene.get(scene, self.families)
        return families.get(family, families["ae"])

    def get_seeds(self, run_number: int) -> dict[str, int]:
        """Return the `split_seed` and `seed` of a configuration's run with the zero-based `run_number`."""
        seed, split_seed = divmod(run_number, self.split_count) if self.split_count else (0, run_number)
        return {"split_seed": split_seed, "seed": seed}


def _make_vae_configs(ae_config: TrainingConfig, discriminator_widths: list[int]) -> dict[str, TrainingConfig]:
    net = FactorVAEConfig(**vars(ae_config.net), critic=discriminator_widths)
    return {"ae": ae_config, "factorvae": replace(ae_config, net=net)}


def _make_vq_config(
    *, grid: int, width: int, steps: int, codes: int = 128, batch_size: int = 32, learning_rate: float = 2e-3
) -> VQConfig:
    return VQConfig(
        grid, width, codes, training={"steps": steps, "batch_size": batch_size, "learning_rate": learning_rate}
    )


TINY_AE = AEConfig(channels=[8, 8], kernels=[4, 2], hidden=32)
NARROW_AE = AEConfig(channels=[16, 32, 32], kernels=[4, 4, 2], hidden=128)
FULL_AE = AEConfig(channels=[32, 32, 64, 64], kernels=[4, 4, 2, 2], hidden=256)

TINY_SAE = SAEConfig(channels=8, hidden=[8, 16, 32], pool=[1, 2, 3], upsample=[10, 11, 12])
NARROW_SAE = SAEConfig(channels=16, hidden=[32, 64, 128], pool=[1, 4, 7, 12], upsample=[2, 4, 7, 12])
FULL_SAE = SAEConfig(channels=64, hidden=[64, 128, 256], pool=[1, 4, 7, 10, 12], upsample=[2, 4, 7, 10, 12])

NARROW_VCT = VCTConfig(
    width=64,
    heads=2,
    head_size=32,
    feed_forward=2,
    tokenizer_layers=2,
    detokenizer_layers=2,
    vq=_make_vq_config(grid=4, width=32, steps=2500),
)
TINY_VCT = replace(
    NARROW_VCT, width=16, heads=1, head_size=16, feed_forward=1, vq=_make_vq_config(grid=2, width=8, codes=16, steps=20)
)
COMPACT_VCT = VCTConfig(
    width=128,
    heads=2,
    head_size=64,
    feed_forward=2,
    tokenizer_layers=4,
    detokenizer_layers=3,
    vq=_make_vq_config(grid=8, width=64, steps=2500, batch_size=64, learning_rate=5e-4),
)
FULL_VCT = VCTConfig(
    width=256,
    heads=6,
    head_size=128,
    feed_forward=4,
    tokenizer_layers=6,
    detokenizer_layers=4,
    vq=_make_vq_config(grid=16, width=256, steps=75_000, batch_size=128, learning_rate=2e-4),
)

SMOKE = _make_vae_configs(TrainingConfig(TINY_AE, steps=20, learning_rate=2e-3), [32, 32]) | {
    "sae": TrainingConfig(TINY_SAE, steps=10, learning_rate=2e-3, units=12),
    "vct": TrainingConfig(TINY_VCT, steps=10, learning_rate=1e-3),
}
LAPTOP = _make_vae_configs(TrainingConfig(NARROW_AE, steps=4000, learning_rate=2e-3), [128] * 3) | {
    "sae": TrainingConfig(NARROW_SAE, steps=2000, learning_rate=1e-3, units=12),
    "vct": TrainingConfig(NARROW_VCT, steps=1000, learning_rate=1e-3),
}
GPU = _make_vae_configs(TrainingConfig(FULL_AE, steps=100_000, learning_rate=1e-4), [1000] * 6) | {
    "sae": TrainingConfig(FULL_SAE, steps=15_000, learning_rate=1e-4, units=12),
    "vct": TrainingConfig(COMPACT_VCT, steps=3000, learning_rate=3e-4),
}
PAPER = _make_vae_configs(replace(GPU["ae"], steps=300_000), [1000] * 6) | {
    "sae": replace(GPU["sae"], steps=100_000),
    "vct": TrainingConfig(FULL_VCT, steps=100_000, learning_rate=1e-4),
}


def _make_desktop_configs(
    *, vae_steps: int, ae_learning_rate: float, sae_steps: int, vct_steps: int, vq_steps: int
) -> dict[str, TrainingConfig]:
    """The `laptop` networks with a wider SAE and a finer token grid, and enough steps to reconstruct the scene."""
    sae = replace(NARROW_SAE, channels=32)
    vct = replace(NARROW_VCT, vq=_make_vq_config(grid=8, width=32, steps=vq_steps))
    return {
        "ae": replace(LAPTOP["ae"], steps=vae_steps, learning_rate=ae_learning_rate),
        "factorvae": replace(LAPTOP["factorvae"], steps=vae_steps, learning_rate=5e-4),
        "sae": TrainingConfig(sae, sae_steps, learning_rate=7e-4, units=12, warmup_steps=500),
        "vct": TrainingConfig(vct, vct_steps, learning_rate=1e-3),
    }


DESKTOP = {
    "shapes3d": _make_desktop_configs(
        vae_steps=30_000, ae_learning_rate=2e-3, sae_steps=10_000, vct_steps=3000, vq_steps=4000
    ),
    "cars3d": _make_desktop_configs(
        vae_steps=10_000, ae_learning_rate=1e-3, sae_steps=4000, vct_steps=3000, vq_steps=4000
    ),
    "mpi3d": _make_desktop_configs(
        vae_steps=30_000, ae_learning_rate=1e-3, sae_steps=10_000, vct_steps=8000, vq_steps=8000
    ),
}

REPLICAS = ("shapes3d-replica", "mpi3d-replica")
REPLICAS_AND_CARS3D = ("shapes3d-replica", "cars3d", "mpi3d-replica")
PROFILES = {
    profile.name: profile
    for profile in (
        Profile("smoke", REPLICAS, 16, SMOKE, run_count=2, test_rows=600, train_rows=512, labels=100, protocol="smoke"),
        Profile("laptop", REPLICAS, 32, LAPTOP, run_count=3, test_rows=20_000, has_reduced_curves=True),
        Profile(
            "desktop",
            REPLICAS_AND_CARS3D,
            32,
            DESKTOP["shapes3d"],
            run_count=5,
            test_rows=20_000,
            decay=0.4,
            has_fresh_splits=True,
            by_scene=DESKTOP,
        ),
        Profile("gpu", REPLICAS_AND_CARS3D, 64, GPU, run_count=15, test_rows=50_000),
        Profile("paper", ("shapes3d", "mpi3d"), 64, PAPER, run_count=15, test_rows=100_000, split_count=3),
    )
}


def get_profile(name: str) -> Profile:
    """Return the profile `name`, or raise `StudyError` if there is none."""
    check_choice("profile", name, PROFILES)
    return PROFILES[name]
