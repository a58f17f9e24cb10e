"""The table of run settings, which drives validation, the notebook parameters and the columns of `results`."""

import math
from dataclasses import dataclass
from typing import Any

from vecstudy.errors import LIMITS, StudyError, validate_float, validate_int

MIN_LABELS = 10


@dataclass(frozen=True)
class Setting:
    """The type and range of one setting. A `default` of None selects the profile's or the dataset's value."""

    value_type: type
    default: Any = None
    minimum: float = 0
    maximum: float = math.inf
    is_shared: bool = True  # a notebook parameter of this name applies to all of the notebook's runs


SETTINGS = {
    "vector_size": Setting(int, 1, minimum=1, maximum=LIMITS["vector_size"], is_shared=False),
    "dataset": Setting(str),
    "gamma": Setting(float, 10.0),
    "variant": Setting(str, "standard", is_shared=False),
    "split": Setting(str),
    "split_seed": Setting(int, 0, is_shared=False),
    "seed": Setting(int, 0, is_shared=False),
    "steps": Setting(int, minimum=1),
    "learning_rate": Setting(float, minimum=1e-12),
    "labels": Setting(int, minimum=MIN_LABELS),
    "units": Setting(int, minimum=2, maximum=LIMITS["units"]),
    "batch_size": Setting(int, 32, minimum=2, maximum=4096),
    "image_size": Setting(int),
    "width": Setting(float, 1.0, minimum=0.01, maximum=16),
    "train_fraction": Setting(float, minimum=1e-6),
    "weaker_by": Setting(int, 32, minimum=1, is_shared=False),
    "warmup_steps": Setting(int),
    "discriminator_width": Setting(int, minimum=1, maximum=4096, is_shared=False),
    "discriminator_depth": Setting(int, minimum=1, maximum=16, is_shared=False),
}


def validate_setting(name: str, value: Any) -> Any:
    """Return `value` as the type of the setting `name`, or raise `StudyError` if it is out of range."""
    setting = SETTINGS[name]
    if setting.value_type is str:
        return value
    if name == "image_size":
        if value not in (16, 32, 64):
            raise StudyError(f"image_size must be 16, 32 or 64; got {value!r}.")
        return int(value)
    if setting.value_type is int:
        value = validate_int(name, value, int(setting.minimum))
    else:
        value = validate_float(name, value, setting.minimum)
    if value > setting.maximum:
        raise StudyError(f"{name}: got {value:,.10g}, but the limit is {setting.maximum:,}.")
    if name == "train_fraction" and value >= 1:
        raise StudyError(f"train_fraction must be below 1; got {value}.")
    return value
