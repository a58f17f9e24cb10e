"""Code versions. `Spec.recipe` identifies a run's code in its key, and changes when that code is edited."""

import sys

from vecstudy.models.base import Model
from vecstudy.models.custom_model import ModelSource
from vecstudy.versioning.hashing import hash_json
from vecstudy.versioning.package_code import find_edits, format_edit_suffix


def is_builtin(model_class: type) -> bool:
    """Return whether `model_class` is defined in `vecstudy.models`."""
    return model_class.__module__.startswith("vecstudy.models.")


def _list_builtin_classes(base: type[Model] = Model) -> list[type[Model]]:
    subclasses = filter(is_builtin, base.__subclasses__())
    return [model_class for subclass in subclasses for model_class in (subclass, *_list_builtin_classes(subclass))]


def _find_family_edits(model_class: type[Model]) -> dict[str, str]:
    """Return the package's edits, excluding family modules that `model_class` neither inherits from nor imports."""
    if not (edits := find_edits()):
        return {}
    other_modules = {model_class.__module__ for model_class in _list_builtin_classes()}
    for base in filter(is_builtin, model_class.__mro__):
        variables = vars(sys.modules[base.__module__]).values()
        other_modules -= {getattr(value, "__module__", None) or getattr(value, "__name__", None) for value in variables}
    return {name: value for name, value in edits.items() if name not in other_modules}


def is_released(model_class: type[Model]) -> bool:
    """Return whether `model_class` is built in and unedited. Only then may optimized layers replace its own."""
    return is_builtin(model_class) and not any(
        name.startswith("vecstudy.models.") for name in _find_family_edits(model_class)
    )


def get_code_version(model_class: type[Model]) -> str:
    """Return the `Spec.recipe` of a built-in class: its released version, with a suffix if its code is edited."""
    return model_class.recipe + format_edit_suffix(_find_family_edits(model_class))


def get_custom_code_version(source: ModelSource) -> str:
    """Return the `Spec.recipe` of a custom model: a hash of its files, the released versions and the package's edits.

    It covers all families, because a custom model may use the code of any.
    """
    # Version "1" is omitted, so that adding a family does not change the hash.
    versions = sorted(model_class.recipe for model_class in _list_builtin_classes() if model_class.recipe != "1")
    return hash_json([source.hash_files(), versions, find_edits()])
