"""The immutable specification of a run. Its hash is the run's key in the store."""

import functools
import hashlib
import json
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

PROFILE_NAMES = ("smoke", "laptop", "desktop", "gpu", "paper")  # smallest first
FIRST_FRESH_SPLIT = 100  # the first `split_seed` that no run had used when the verdict rule was amended
ENCODER_VARIANT = "encoder"  # the variant of every `Encoder`


def is_custom_family(family: str) -> bool:
    """Return whether `family` names a custom model, as `FILE.py:Class`, instead of a built-in family."""
    return ":" in family or ".py" in family


@dataclass(frozen=True)
class Spec:
    """All settings that determine a run's results. Their hash, `key`, identifies the run in the store.

    Get one from `Run.spec`, `Study.list_specs` or `Design.grid`, and derive others with `dataclasses.replace`.

    Attributes:
        profile: The name of the profile that supplied the defaults.
        dataset: The dataset's name.
        data_version: The renderer's version, or the hash of a custom dataset.
        family: A built-in family, or `FILE.py:Class`.
        recipe: The version of the model's code, from `models/recipes.py`.
        variant: `standard`, `encoder` for an `Encoder`, or the name of a control.
        vector_size: D, the number of dimensions per unit.
        units: The number of units per code.
        gamma: The weight of the total correlation. None if the family has no such term.
        split: A split name, or an expression that selects the held-out rows.
        split_seed: The seed of the split.
        seed: With `split_seed`, the seed of initialization and training.
        steps: The number of optimizer steps.
        batch_size: The number of images per step.
        learning_rate: The peak learning rate.
        image_size: The height and width of the images, in pixels.
        train_rows: The maximum number of training rows. None keeps all rows of the split.
        test_rows: The maximum number of test rows that are scored.
        labels: The number of labeled training rows for the readouts.
        protocol: The name of an evaluation configuration in `metrics.protocol`.
        net: The layer sizes, in the family's format.
        decay: The final fraction of `steps` over which the learning rate decays linearly to zero.
        width: The multiplier that was applied to the sizes in `net`.
        train_fraction: The fraction of the dataset's rows that is used for training. None means 0.1, or all rows that a
            custom dataset marks as `train`.
        weaker_by: The divisor of the KL term in the variant `weak-kl`.
        settings: The settings of a custom model.
        warmup_steps: The number of initial steps over which the learning rate rises linearly to `learning_rate`.
        paths: The locations of a custom model and dataset. The key depends on their content, not on these paths.
    """

    profile: str
    dataset: str
    data_version: str
    family: str
    recipe: str
    variant: str
    vector_size: int
    units: int
    gamma: float | None
    split: str
    split_seed: int
    seed: int
    steps: int
    batch_size: int
    learning_rate: float
    image_size: int
    train_rows: int | None
    test_rows: int
    labels: int
    protocol: str
    net: dict[str, Any]
    # A field with a default enters the key only if its value differs from the default, so adding one changes no key.
    decay: float = 0.0
    width: float = 1.0
    train_fraction: float | None = None
    weaker_by: int = 32
    settings: dict[str, Any] = field(default_factory=dict)
    warmup_steps: int = 0
    paths: dict[str, str] = field(default_factory=dict, compare=False)

    def to_json(self) -> dict[str, Any]:
        """Return the fields that enter the key: all except `paths` and those that equal their default."""
        defaults: dict[str, Any] = {setting.name: setting.default for setting in fields(self)} | {"settings": {}}
        return {name: value for name, value in asdict(self).items() if name != "paths" and value != defaults[name]}

    @functools.cached_property
    def key(self) -> str:
        normalized = json.loads(json.dumps(self.to_json()))  # integer dict keys sort differently as strings
        text = json.dumps(normalized, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @functools.cached_property
    def stack_key(self) -> str:
        """Runs with equal stack keys can train in one stack."""
        return replace(self, seed=0, split_seed=0, split="", gamma=None).key

    @property
    def is_custom(self) -> bool:
        return is_custom_family(self.family)

    @property
    def is_encoder(self) -> bool:
        return self.variant == ENCODER_VARIANT

    @property
    def is_priority_run(self) -> bool:
        """Whether this is one of the runs that a sweep trains for every configuration before any further run."""
        return self.split_seed % FIRST_FRESH_SPLIT < 3 and self.seed == 0

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate at the zero-based `step`, with decay and without warmup."""
        remaining_fraction = max(0, 1 - step / self.steps)
        return self.learning_rate * (remaining_fraction / self.decay if remaining_fraction < self.decay else 1)

    def get_warmup_multiplier(self, step: int) -> float:
        """Return the learning rate multiplier at the zero-based `step`. It rises from 1 / `warmup_steps` to 1."""
        return min(1.0, (step + 1) / max(1, self.warmup_steps))

    def random_seed(self, *purpose: object) -> int:
        """Derive a 56-bit seed that depends only on `split_seed`, `seed` and `purpose`."""
        text = repr((self.split_seed, self.seed, *purpose))
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        variant = "" if self.variant == "standard" else f" ({self.variant})"
        seeds = f"split {self.split_seed}, seed {self.seed}"
        return f"{self.family}{variant} D={self.vector_size} on {self.dataset}, {seeds}"


Record = dict[str, Any]
