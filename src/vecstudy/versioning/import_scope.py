"""Isolated imports for one custom model, with a separate `sys.path` and separate instances of user modules."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, ClassVar
from unittest import mock

import torch

from vecstudy.versioning.file_observer import FileObserver
from vecstudy.versioning.libraries import is_library_path, list_user_modules

_get_cached_code, _original_torch_save = SourceFileLoader.get_code, torch.save


def _get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
    """Compile user files from source, since cached bytecode may be stale."""
    if is_library_path(loader.path):
        return _get_cached_code(loader, name)
    return loader.source_to_code(loader.get_data(loader.path), loader.path)


def _pop_user_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list_user_modules()}


def _save_observed(value: Any, file: Any, *args: Any, **kwargs: Any) -> None:
    """Record the write explicitly: `torch.save` writes from native code, which raises no audit event."""
    if FileObserver.active and isinstance(file, str | os.PathLike):
        FileObserver.active.record_open(file, is_write=True)
    _original_torch_save(value, file, *args, **kwargs)


class ImportScope:
    """The import state of one model. Modules in `pinned_paths` take precedence over any `sys.path` entry."""

    active: ClassVar["ImportScope | None"] = None

    def __init__(self, search_paths: list[str], pinned_paths: list[str]):
        self.search_paths, self.pinned_paths = [*search_paths, *sys.path], pinned_paths
        self.modules: dict[str, ModuleType] = {}
        importlib.invalidate_caches()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Find top-level modules in `pinned_paths`, as a `sys.meta_path` finder."""
        spec = PathFinder.find_spec(name, self.pinned_paths) if path is None and self.pinned_paths else None
        return spec if spec and spec.origin else None

    @contextlib.contextmanager
    def activate_scope(self) -> Iterator[None]:
        """Swap in this scope's `sys.path` and user modules for the duration of the context. Reentrant."""
        if ImportScope.active is self:
            yield
            return
        outer_scope, outer_modules, outer_paths = ImportScope.active, _pop_user_modules(), sys.path[:]
        ImportScope.active, sys.path[:] = self, self.search_paths
        sys.modules.update(self.modules)
        sys.meta_path.insert(0, self)
        try:
            with (
                mock.patch.object(SourceFileLoader, "get_code", _get_code),
                mock.patch.object(torch, "save", _save_observed),
            ):
                yield
        finally:
            sys.meta_path.remove(self)
            ImportScope.active, self.modules = outer_scope, _pop_user_modules()
            sys.modules.update(outer_modules)
            library_paths = [path for path in map(str, sys.path) if os.path.isabs(path) and is_library_path(path)]
            added_paths = [path for path in library_paths if path not in self.search_paths]  # added by library imports
            self.search_paths, sys.path[:] = sys.path[:], outer_paths + added_paths
