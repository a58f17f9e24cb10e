"""Load a custom model class, named as `FILE.py:Class`."""

import contextlib
import functools
import inspect
import itertools
import json
import os
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from vecstudy.errors import StudyError
from vecstudy.models.base import Model
from vecstudy.versioning.file_observer import FileObserver
from vecstudy.versioning.hashing import hash_file, hash_json
from vecstudy.versioning.import_scope import ImportScope
from vecstudy.versioning.libraries import MODEL_MODULE_PREFIX, is_library_path

# An override under a hook's former name is an error, since ignoring it would silently change the model.
RENAMED_HOOKS = {
    "draw": "decode_to_images",
    "prepare": "prepare_training_data",
    "first_stage": "get_prerequisite_spec",
    "adam_betas": "get_adam_betas",
    "rate_factor": "get_lr_multiplier",
}


@dataclass(frozen=True)
class ModelSource:
    """The information that a process needs to load a custom model. `Spec.paths["model"]` holds it as JSON."""

    path: str
    class_name: str
    directory: str  # the working directory of the model's code
    search_paths: list[str]  # the entries of `sys.path` that belong to no library
    hashes: dict[str, str] | None = None  # of the files that the model reads, by path, once they have been observed
    is_copy: bool = False  # the files are a stored run's copy, whose modules take import precedence

    @classmethod
    def from_name(cls, name: str) -> "ModelSource":
        """Parse `name`, of the form `FILE.py:Class`, and record the current working directory and `sys.path`."""
        file_name, _, class_name = name.rpartition(":")
        if not file_name.endswith(".py"):
            raise StudyError(f"A custom model's name must have the form FILE.py:ClassName; got {name!r}.")
        if not (path := Path(file_name).expanduser().resolve()).is_file():
            raise StudyError(f"The model file {file_name} does not exist.")
        entries = dict.fromkeys(map(os.path.abspath, sys.path))
        return cls(str(path), class_name, os.getcwd(), [entry for entry in entries if not is_library_path(entry)])

    @classmethod
    def from_json(cls, text: str) -> "ModelSource":
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def hash_files(self) -> str:
        """Return a combined hash of `hashes`, which is invariant to moving the model's directory."""
        prefix = os.path.join(os.path.dirname(self.path), "")
        relative_paths = (
            path.removeprefix(prefix) if path.startswith(prefix) else Path(path).name for path in self.hashes or {}
        )
        return hash_json(sorted(zip(relative_paths, (self.hashes or {}).values(), strict=True)))


class ModelLoader:
    """Re-executes a model's file on each load, so that runs share no module state."""

    def __init__(self, source: ModelSource):
        self.source, self.path = source, Path(source.path)
        packages = list(itertools.takewhile(lambda parent: (parent / "__init__.py").is_file(), self.path.parents))
        self.package_name = ".".join(package.name for package in reversed(packages))
        package_roots = [str(package.parent) for package in packages[-1:]]
        search_paths = [str(self.path.parent), source.directory, *source.search_paths, *package_roots]
        self.scope = ImportScope(search_paths, source.search_paths if source.is_copy else [])
        self.observer = FileObserver(source.path)

    def load_class(self) -> type[Model]:
        """Return the model class, with its methods wrapped to run in this loader's import scope.

        The hooks that vecstudy calls also run under the file observer.
        """
        self._check_files({path: hash_file(path) for path in self.source.hashes or ()})
        module, class_name = self._execute_file(), self.source.class_name
        model_class = getattr(module, class_name, None)
        if not (isinstance(model_class, type) and issubclass(model_class, Model)):
            raise StudyError(f"{self.path.name} has no subclass of vecstudy.Model named {class_name!r}.")
        if model_class.__module__ not in (module.__name__, *self.scope.modules):  # a library's class is not modified
            model_class = type(
                class_name,
                (model_class,),
                {"__module__": module.__name__, "display_name": getattr(model_class, "display_name", None)},
            )
        if name := next((name for name in RENAMED_HOOKS if callable(getattr(model_class, name, None))), None):
            raise StudyError(f"{class_name}.{name} would never be called. Rename it to `{RENAMED_HOOKS[name]}`.")
        if not isinstance(display_name := inspect.getattr_static(model_class, "display_name"), str | None):
            raise StudyError(f"{class_name}.display_name must be a string; got {display_name!r}.")
        bases = [base for base in model_class.__mro__ if issubclass(base, Model)]
        hook_names = {
            "train",
            *(name for base in bases if base.__module__.startswith("vecstudy.") for name in vars(base)),
        }
        for name in hook_names | {name for base in bases for name in vars(base)}:
            method = inspect.getattr_static(model_class, name)
            if inspect.isfunction(method) and (name == "__init__" or not name.startswith("__")):
                setattr(
                    model_class,
                    name,
                    _wrap_method(method, self._observe_call if name in hook_names else self.scope.activate_scope),
                )
        return model_class

    def _execute_file(self) -> types.ModuleType:
        if (outer_observer := FileObserver.active) and outer_observer.model_path == self.source.path:
            raise StudyError(
                f"{self.path.name} uses itself as a model while it is imported. Put that call under "
                '`if __name__ == "__main__":`.'
            )
        module = types.ModuleType(MODEL_MODULE_PREFIX + hash_json(self.source.path))
        module.__file__, module.__package__ = self.source.path, self.package_name
        sys.modules[module.__name__] = module
        self.observer.hashes[self.source.path] = hash_file(self.source.path)
        with self._observe_call():
            try:
                exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))
            except (Exception, SystemExit) as error:
                raise StudyError(f"{self.path.name} could not be imported: {type(error).__name__}: {error}") from error
        return module

    @contextlib.contextmanager
    def _observe_call(self) -> Iterator[None]:
        if FileObserver.active is self.observer:
            yield
            return
        directory = self.source.directory if os.path.isdir(self.source.directory) else os.curdir
        with self.scope.activate_scope(), contextlib.chdir(directory), self.observer.observe_opens():
            yield
        if self.source.hashes is not None:
            hashes, self.observer.hashes = self.observer.hashes, {}
            output_paths = self.observer.written_paths - self.source.hashes.keys()
            self._check_files({path: file_hash for path, file_hash in hashes.items() if path not in output_paths})

    def _check_files(self, hashes: dict[str, str]) -> None:
        """Raise `StudyError` if a path in `hashes` is absent from `source.hashes`, or has a different hash there."""
        for path, actual_hash in hashes.items():
            if (expected_hash := (self.source.hashes or {}).get(path)) is None:
                raise StudyError(
                    f"The model read {path}, which its run's key does not cover: it was not read up to the first "
                    "step with both seeds at 0. Import or read it in `__init__` too."
                )
            if actual_hash != expected_hash:
                raise StudyError(f"{path} was edited after this run was planned. Run the command again.")


def _wrap_method(method: Callable[..., Any], make_context: Callable[[], Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call_in_context(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return method(*args, **kwargs)
        with make_context():
            return method(*args, **kwargs)

    return call_in_context
