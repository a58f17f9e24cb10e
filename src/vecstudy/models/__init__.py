"""The registry of model families. To add a family, add a module here and an entry in `FAMILIES`."""

import functools

from vecstudy.errors import StudyError
from vecstudy.models import baselines, custom_model, ideal, pretrained, recipes, sae, vae, vct, vqvae
from vecstudy.models.base import Model
from vecstudy.models.initialization import initialize_model
from vecstudy.spec import Spec

FAMILIES: dict[str, type[Model]] = {
    "ae": vae.AE,
    "beta-tcvae": vae.BetaTCVAE,
    "factorvae": vae.FactorVAE,
    "sae": sae.SAE,
    "vct": vct.VCT,
}
ENCODERS: dict[str, type[Model]] = {"dinov2-small": pretrained.DINOv2Small, "resnet-18": pretrained.ResNet18}
VAE_VARIANTS = ("wide", "weak-kl", "exact-kl", "summed-kl")
# Models that need no training, by family and variant.
UNTRAINED: dict[tuple[str, str], type[Model]] = {
    ("ae", "untrained"): baselines.UntrainedEncoder,
    ("ae", "pixel-pca"): baselines.PixelPCA,
    **{("ideal", variant): ideal.Ideal for variant in ("exact", "shifted", "mixed")},
}


def get_base_family(model_class: type[Model]) -> str:
    """Return the nearest family that `model_class` inherits from, or "ae". It sets the network and training configs."""
    return next(
        (name for base in model_class.__mro__ for name, family_class in FAMILIES.items() if base is family_class), "ae"
    )


def _get_builtin_class(spec: Spec) -> type[Model]:
    classes = FAMILIES | ENCODERS | {"vqvae": vqvae.VQVAE}
    if model_class := UNTRAINED.get((spec.family, spec.variant)) or classes.get(spec.family):
        return model_class
    raise StudyError(f"This release has no family {spec.family!r}, and the run's spec names no model file.")


def has_current_code(spec: Spec) -> bool:
    """Return whether `spec.recipe` is the version of the code that `build_model` would use."""
    if "model" in spec.paths:
        return spec.recipe == recipes.get_custom_code_version(custom_model.ModelSource.from_json(spec.paths["model"]))
    return not spec.is_custom and spec.recipe == recipes.get_code_version(_get_builtin_class(spec))


def can_build(spec: Spec) -> bool:
    """Return whether the current code may build the model of `spec`.

    Unedited code may also resume the checkpoints, and score the weights, of earlier releases of its family.
    """
    if spec.is_custom:
        return has_current_code(spec)
    code_version = recipes.get_code_version(_get_builtin_class(spec))
    return code_version == spec.recipe or "+" not in code_version + spec.recipe


def _check_code_version(spec: Spec) -> None:
    if not can_build(spec):
        raise StudyError(f"The code of {spec.family} was edited after this run was planned. Run the command again.")


def load_class(spec: Spec) -> type[Model]:
    """Return the model class of `spec` without checking its code version. A custom model's file is re-executed."""
    if "model" in spec.paths:
        return custom_model.ModelLoader(custom_model.ModelSource.from_json(spec.paths["model"])).load_class()
    return _get_builtin_class(spec)


@functools.cache
def _load_custom_class(source_json: str) -> type[Model]:
    return custom_model.ModelLoader(custom_model.ModelSource.from_json(source_json)).load_class()


def get_model_class(spec: Spec) -> type[Model]:
    """Return the cached model class of `spec`, for access to its class attributes and class methods."""
    _check_code_version(spec)
    return _load_custom_class(spec.paths["model"]) if "model" in spec.paths else _get_builtin_class(spec)


def build_model(spec: Spec) -> Model:
    """Return the model of `spec` at step 0, on the CPU."""
    _check_code_version(spec)
    return initialize_model(load_class(spec), spec)
