"""Snapshot each module that affects a run's results on import, to detect later edits and monkey patches."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

TRACKED_MODULES = re.compile(
    r"""vecstudy\.(
        spec
        | models\.(?!(__init__|custom_\w+|recipes)$)\w+
        | training\.(cuda\.)?(?!(__init__|backend|checkpoint|cuda|model_probe|parity_check)$)\w+
        | metrics\.(?!(__init__|evaluate|infomec|intervals|sap|score_functions|verdicts)$)\w+
        | datasets\.(base|raycast|split_expressions|splits|\w+_replica)
    )""",
    re.VERBOSE,
)


@dataclass
class Namespace:
    """The current and import-time variables of a module, or of a class or dict in it."""

    name: str
    current: Mapping[Any, Any]
    original: dict[Any, Any]
    allows_additions: bool = False

    def find_changed_name(self) -> str | None:
        """Return the dotted name of the first replaced, deleted or disallowed new variable, or None."""
        for name, value in self.original.items():
            if self.current.get(name) is not value:
                return f"{self.name}.{name}"
        added = () if self.allows_additions else self.current.keys() - self.original.keys()
        return next((f"{self.name}.{name}" for name in added if not str(name).startswith("_")), None)


IMPORTED_SOURCES: dict[str, bytes] = {}  # by module name
_namespaces: list[Namespace] = []


def find_patch() -> str | None:
    """Return the dotted name of a tracked variable, method or dict entry replaced after its import, or None."""
    return next(filter(None, (namespace.find_changed_name() for namespace in _namespaces)), None)


def _copy_variables(variables: Mapping[Any, Any]) -> dict[Any, Any]:
    """Copy `variables`, excluding entries that the interpreter maintains, such as `__annotations__`."""
    return {name: value for name, value in variables.items() if not str(name).startswith("__") or name == "__init__"}


class _TrackingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        source = self.get_data(self.path)
        super().exec_module(module)
        if self.name in IMPORTED_SOURCES:  # a reload counts as a patch: other modules keep the old objects
            return
        IMPORTED_SOURCES[self.name] = source
        variables = _copy_variables(vars(module))
        _namespaces.append(Namespace(self.name, vars(module), variables, allows_additions=True))
        for name, value in variables.items():
            entries = vars(value) if isinstance(value, type) and value.__module__ == self.name else value
            if isinstance(entries, Mapping) and not name.startswith("_"):
                _namespaces.append(Namespace(f"{self.name}.{name}", entries, _copy_variables(entries)))


class _TrackingFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if TRACKED_MODULES.fullmatch(name) else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _TrackingLoader(name, spec.loader.path)
        return spec


def install_tracker() -> None:
    """Track subsequent imports of the modules that match `TRACKED_MODULES`."""
    sys.meta_path.insert(0, _TrackingFinder())
