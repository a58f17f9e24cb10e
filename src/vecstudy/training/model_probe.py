"""Find a custom model's input files by running it: initialization, one training step, encoding and decoding."""

import contextlib
import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from vecstudy.cpu import limit_threads
from vecstudy.errors import StudyError
from vecstudy.models.base import Model, to_float
from vecstudy.models.custom_model import ModelLoader, ModelSource
from vecstudy.models.encoder import get_code_shape
from vecstudy.models.initialization import initialize_model
from vecstudy.spec import Spec
from vecstudy.training.trainer import sample_batches
from vecstudy.versioning.file_observer import FileObserver
from vecstudy.versioning.hashing import Stamp, get_stamp
from vecstudy.versioning.libraries import is_library_path, list_user_modules
from vecstudy.versioning.output_backups import preserve_outputs
from vecstudy.versioning.package_code import make_patch_error

PROBE_IMAGE_COUNT = 128
ENCODER_PROBE_IMAGE_COUNT = 1024  # an encoder's `fit` must succeed, and may need as many rows as it has outputs


@dataclass
class ObservedModel:
    """A model class, with the files that it was observed to read."""

    model_class: type[Model]
    source: ModelSource
    stamps: dict[str, Stamp]  # of the files read or looked up, and of their directories
    probe_result: Any

    @property
    def is_current(self) -> bool:
        return all(get_stamp(path) == stamp for path, stamp in self.stamps.items())


_observed_models: dict[tuple[str, str], ObservedModel] = {}


def observe_model(
    source: ModelSource, probe_key: str = "", probe: Callable[[type[Model]], object] = lambda model_class: None
) -> ObservedModel:
    """Load the class of `source` and call `probe` on it, recording the files that are read.

    The result is cached under `probe_key` until one of those files changes.
    """
    source = replace(source, hashes=None)
    cache_key = source.to_json(), probe_key
    if cache_key not in _observed_models or not _observed_models[cache_key].is_current:
        _observed_models[cache_key] = _observe_files(source, probe)
    observed = _observed_models[cache_key]
    _check_for_patches(observed.source)
    if outer_observer := FileObserver.active:  # one model loads another, such as its teacher
        for path in observed.source.hashes or ():
            outer_observer.record_open(path, is_write=False)
    return observed


def _observe_files(source: ModelSource, probe: Callable[[type[Model]], object]) -> ObservedModel:
    for _ in range(2):  # the second pass observes reads of files that the first pass wrote, such as a cache
        loader = ModelLoader(source)
        with preserve_outputs(), loader.observer.observe_arguments():
            probe_result = probe(model_class := loader.load_class())
        if not loader.observer.written_paths:
            break
    hashes = loader.observer.hash_inputs()
    paths = [*hashes, *loader.observer.looked_up_paths]
    stamps = {path: get_stamp(path) for path in {*paths, *map(os.path.dirname, paths), source.directory}}
    entries = dict.fromkeys(os.path.normpath(Path(source.directory, entry)) for entry in loader.scope.search_paths)
    search_paths = source.search_paths if source.is_copy else [entry for entry in entries if not is_library_path(entry)]
    return ObservedModel(model_class, replace(source, search_paths=search_paths, hashes=hashes), stamps, probe_result)


def _check_for_patches(source: ModelSource) -> None:
    """Raise if `__main__` has patched a function into this process's imported copy of one of the model's modules."""
    for module in (sys.modules[name] for name in list_user_modules()):
        if vars(module).get("__file__") in (source.hashes or {}):
            classes = [value for value in vars(module).values() if isinstance(value, type)]
            owners: list[Any] = [module, *classes]
            for owner in owners:
                for name, value in vars(owner).items():
                    if inspect.isfunction(value) and value.__module__ == "__main__":
                        raise make_patch_error(f"{owner.__name__}.{name}")


def _observe_run(source: ModelSource, spec: Spec) -> ObservedModel:
    spec = replace(spec, split_seed=0, seed=0, recipe="", paths={})
    return observe_model(
        source, spec.key, functools.partial(_run_encoder if spec.is_encoder else _run_first_step, spec=spec)
    )


def observe_source(source: ModelSource, spec: Spec) -> ModelSource:
    """Return `source` with the hashes of the files that the model reads under `spec`, with both seeds set to 0."""
    return _observe_run(source, spec).source


def observe_code_shape(source: ModelSource, spec: Spec) -> tuple[int, int]:
    """Return the (units, D) of the output of the custom encoder `source` under `spec`."""
    return _observe_run(source, spec).probe_result


def make_random_images(image_count: int, image_size: int) -> torch.Tensor:
    shape = (image_count, image_size, image_size, 3)
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@limit_threads()
def _run_encoder(model_class: type[Model], spec: Spec) -> tuple[int, int]:
    """Fit on random images, and return the output's (units, D). The spec depends on it, so any error is reported."""
    images = make_random_images(ENCODER_PROBE_IMAGE_COUNT, spec.image_size)
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            model = initialize_model(model_class, spec)
            model.fit(images)
            return get_code_shape(model.eval(), to_float(images[:3]))
    except StudyError:
        raise
    except Exception as error:
        raise StudyError(
            f"{spec.family} failed on random images of {spec.image_size} px: {type(error).__name__}: {error}"
        ) from error


@limit_threads()
def _run_first_step(model_class: type[Model], spec: Spec) -> None:
    """Use random images. An error ends only its stage; the worker reports it if real images also cause it."""
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        model = initialize_model(model_class, spec)
        images = make_random_images(PROBE_IMAGE_COUNT, spec.image_size)
        with contextlib.suppress(Exception):
            model.fit(images)
        with contextlib.suppress(Exception):
            data = model.prepare_training_data(images)
            model.train().build_optimizer(spec.learning_rate)
            row_indices, noise, _ = sample_batches(model, len(data), 0, "cpu")
            losses = model(to_float(data[row_indices[0]]), {name: values[0] for name, values in noise.items()})
            losses["loss"].backward()
        with torch.no_grad():
            model.decode_to_images(model.eval().encode(to_float(images[:2])))
