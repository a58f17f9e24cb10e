"""Distinguish installed libraries from user files."""

import functools
import itertools
import os
import sys
import sysconfig
from pathlib import Path

# These count as libraries even in an editable install, because they cannot be imported twice.
CORE_PACKAGES = ("vecstudy", "vecbook", "torch", "numpy", "scipy", "sklearn", "pandas")
MODEL_MODULE_PREFIX = "vecstudy_custom_model_"
_library_module_names: set[str] = {"__main__", "__mp_main__"}


@functools.cache
def _list_library_directories() -> tuple[str, ...]:
    directories = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")]
    directories += [path for name in CORE_PACKAGES if name in sys.modules for path in sys.modules[name].__path__]
    entries = {os.path.abspath(entry) for entry in sys.path} - {os.getcwd()}
    directories += [entry for entry in entries if any(Path(entry).glob("*.dist-info"))]  # from `pip install --target`
    return tuple(os.path.join(resolve(path), "") for path in directories for resolve in (str, os.path.realpath))


@functools.cache
def is_library_path(path: str) -> bool:
    """Return whether the absolute `path` belongs to a library. Pseudo-paths such as "<frozen os>" do."""
    if not os.path.isabs(path) or {"site-packages", "dist-packages"} & set(Path(path).parts):
        return True
    return os.path.join(path, "").startswith(_list_library_directories())


def list_user_modules() -> list[str]:
    """Return the names of the imported Python modules and namespace packages that belong to no library."""
    names = list(itertools.filterfalse(_library_module_names.__contains__, list(sys.modules)))
    user_names = [name for name in names if _is_user_module(name) and _is_user_module(name.partition(".")[0])]
    _library_module_names.update(set(names) - set(user_names))
    return user_names


def _is_user_module(name: str) -> bool:
    variables = getattr(sys.modules.get(name), "__dict__", {})
    if name.startswith(MODEL_MODULE_PREFIX) or not (module_spec := variables.get("__spec__")):
        return False
    if file := variables.get("__file__"):
        return file.endswith(".py") and not is_library_path(file)
    directories = list(module_spec.submodule_search_locations or ())
    return bool(directories) and not any(map(is_library_path, directories))
