"""Validate a user's settings and make the spec of one run."""

import functools
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from vecstudy import models
from vecstudy.datasets import split_expressions
from vecstudy.datasets.base import Dataset
from vecstudy.datasets.splits import TRAIN_FRACTION, check_labels, make_split, resolve_split_name
from vecstudy.errors import StudyError, check_choice, check_limit
from vecstudy.importers import loading
from vecstudy.models import custom_model, recipes
from vecstudy.models.base import Model, overrides_hook
from vecstudy.models.custom_settings import convert_settings
from vecstudy.models.encoder import Encoder
from vecstudy.models.vae import VAE, FactorVAEConfig
from vecstudy.profiles import Profile, get_profile
from vecstudy.settings import SETTINGS, validate_setting
from vecstudy.spec import ENCODER_VARIANT, Spec, is_custom_family
from vecstudy.training.model_probe import observe_code_shape, observe_model, observe_source
from vecstudy.versioning.package_code import check_imported_code

# An explicit value for one of these goes to a custom model that declares a setting of the same name.
OVERRIDABLE_SETTINGS = ("gamma", "warmup_steps", "discriminator_width", "discriminator_depth")
UNTRAINED_VALUES = {"steps": 0, "batch_size": 32, "learning_rate": 0.0, "decay": 0.0, "warmup_steps": 0}


def resolve_model_class(family: Any, variant: str = "standard") -> type[Model]:
    """Validate `family`, a family name or `FILE.py:Class`, and `variant`. Return the model class."""
    if not isinstance(family, str):
        name = getattr(family, "__name__", type(family).__name__)
        raise StudyError(
            f"Runs train in other processes, which cannot see a class defined here. Put {name} in a file (in a "
            f'notebook, start its cell with `%%writefile mine.py`), and name it as "mine.py:{name}".'
        )
    if (family, variant) in models.UNTRAINED:
        return models.UNTRAINED[family, variant]
    if is_custom_family(family):
        model_class = observe_model(custom_model.ModelSource.from_name(family)).model_class
    else:
        check_choice("family", family, builtin_classes := models.FAMILIES | models.ENCODERS)
        model_class = builtin_classes[family]
    untrained_variants = [name for variant_family, name in models.UNTRAINED if variant_family == family]
    variants = models.VAE_VARIANTS if issubclass(model_class, VAE) else untrained_variants
    variants = [ENCODER_VARIANT] if issubclass(model_class, Encoder) else variants
    check_choice(f"variant of {family}", variant, ["standard", *variants])
    return model_class


def accepts_setting(family: Any, setting: str, variant: str = "standard") -> bool:
    """Return whether `make_spec` accepts `setting` for `family` and `variant`."""
    model_class = resolve_model_class(family, variant)
    return model_class.has_gamma if setting == "gamma" else setting in (*SETTINGS, *model_class.settings)


def make_spec(profile: str, family: str, vector_size: int = 1, **options: Any) -> Spec:
    """Make the validated spec of one run.

    Args:
        profile: a name in `profiles.PROFILES`, which supplies the default of each setting.
        family: a name in `models.FAMILIES` or `models.ENCODERS`, or `FILE.py:Class`.
        vector_size: D, the number of dimensions in one unit.
        options: any of `settings.SETTINGS`, and the settings that a custom model declares. None selects the default.
    """
    check_imported_code()
    profile_config = get_profile(profile)
    model_class = resolve_model_class(family, options.get("variant") or "standard")
    overrides, custom_values = _partition_options(options | {"vector_size": vector_size}, family, model_class)

    dataset_name = overrides.get("dataset") or profile_config.datasets[0]
    dataset, dataset_path = loading.open_dataset(dataset_name), loading.resolve_custom_path(dataset_name)
    training_config = profile_config.get_training_config(models.get_base_family(model_class), dataset.scene)
    values = (
        {name: setting.default for name, setting in SETTINGS.items()} | vars(profile_config) | vars(training_config)
    )
    values |= {name: validate_setting(name, value) for name, value in overrides.items()}
    check_limit("numbers per code", values["units"] * values["vector_size"])
    values |= _resolve_split(values, dataset, profile_config)

    net = training_config.net.scale_width(values["width"], values["image_size"])
    values["net"] = asdict(_resize_discriminator(net, family, values))
    if (family, values["variant"]) in models.UNTRAINED:
        values |= UNTRAINED_VALUES
    if issubclass(model_class, Encoder):
        if overrides_hook(model_class, "loss"):
            raise StudyError(f"{family} is an Encoder, so its `loss` would never be called. Subclass vecstudy.Model.")
        values |= UNTRAINED_VALUES | {"variant": ENCODER_VARIANT, "net": {}, "width": 1.0}
        if recipes.is_builtin(model_class):
            values["units"], values["vector_size"] = model_class.code_shape
    if not model_class.has_gamma:
        values["gamma"] = None
    if values["variant"] != "weak-kl":
        values["weaker_by"] = SETTINGS["weaker_by"].default
    values |= {
        "profile": profile,
        "dataset": dataset.name,
        "data_version": dataset.version,
        "family": family,
        "recipe": recipes.get_code_version(model_class) if recipes.is_builtin(model_class) else "",
        "settings": convert_settings(custom_values, model_class.settings),
        "paths": {"dataset": str(dataset_path)} if dataset_path else {},
    }
    spec = Spec(**{field.name: values[field.name] for field in fields(Spec)})
    return _add_model_source(spec) if spec.is_custom else spec


def _partition_options(
    options: dict[str, Any], family: str, model_class: type[Model]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Partition `options` into built-in settings, omitting those that are None, and custom model settings."""
    overrides, custom_values = {}, {}
    for name, value in options.items():
        check_choice(f"setting of {family}", name, [*SETTINGS, *model_class.settings])
        is_declared = name in model_class.settings
        if name not in SETTINGS:
            custom_values[name] = value
        elif value is None and (SETTINGS[name].is_shared or SETTINGS[name].default is None):
            continue
        elif is_declared and name in OVERRIDABLE_SETTINGS and not (name == "gamma" and model_class.has_gamma):
            custom_values[name] = value
        elif is_declared and (SETTINGS[name].is_shared or value != SETTINGS[name].default):
            raise StudyError(
                f"{name} is a setting of every run, and {family} also declares one of that name, so "
                f"{name}={value!r} is ambiguous. Rename the model's setting."
            )
        else:
            overrides[name] = value
    if "gamma" in overrides and not model_class.has_gamma:
        raise StudyError(f"{family} has no total-correlation term, so it takes no gamma.")
    return overrides, custom_values


def _resolve_split(values: dict[str, Any], dataset: Dataset, profile: Profile) -> dict[str, Any]:
    """Return the canonical `split` and `train_fraction`. Raise if there are too few training rows for `labels`."""
    split, train_fraction = resolve_split_name(dataset, values["split"]), values["train_fraction"]
    if train_fraction == TRAIN_FRACTION and dataset.train_mask is None:
        train_fraction = None
    row_count = round((train_fraction or TRAIN_FRACTION) * len(dataset))
    if dataset.scene == "own" or split_expressions.is_rule(split):
        row_count = _count_training_rows(dataset, split, values["split_seed"], train_fraction)
    check_labels(values["labels"], min(row_count, profile.train_rows or row_count), dataset.name)
    return {"split": split, "train_fraction": train_fraction}


@functools.lru_cache(maxsize=256)
def _count_training_rows(dataset: Dataset, split: str, split_seed: int, train_fraction: float | None) -> int:
    return len(make_split(dataset, split, split_seed, train_fraction).train)


def _resize_discriminator(net: Any, family: str, values: dict[str, Any]) -> Any:
    """Apply `discriminator_width` and `discriminator_depth` from `values` to `net`. None keeps the profile's value."""
    width, depth = values["discriminator_width"], values["discriminator_depth"]
    if not (width or depth):
        return net
    if not isinstance(net, FactorVAEConfig):
        raise StudyError(f"{family} has no discriminator, so it takes no discriminator_width or discriminator_depth.")
    return replace(net, critic=[width or net.critic[0]] * (depth or len(net.critic)))


def _add_model_source(spec: Spec) -> Spec:
    """The key depends on the file name and on the content of every file that the model reads, not on any directory."""
    source = custom_model.ModelSource.from_name(spec.family)
    spec = replace(spec, family=f"{Path(source.path).name}:{source.class_name}")
    if spec.is_encoder:
        spec = _set_code_shape(spec, *observe_code_shape(source, spec))
    source = observe_source(source, spec)
    return replace(spec, recipe=recipes.get_custom_code_version(source), paths=spec.paths | {"model": source.to_json()})


def _set_code_shape(spec: Spec, unit_count: int, vector_size: int) -> Spec:
    sizes = {"units": unit_count, "vector_size": vector_size, "numbers per code": unit_count * vector_size}
    for limit_name, size in sizes.items():
        check_limit(limit_name, size, f"Reshape or shrink the output of {spec.family} as [batch, units, D]. Its ")
    return replace(spec, units=unit_count, vector_size=vector_size)
