"""The user files that a stored run depends on: a copy of its custom model's files, and its custom dataset's path."""

import ast
import contextlib
import json
import os
import zipfile
from dataclasses import replace
from pathlib import Path

from vecstudy.atomic_io import write_atomically, write_bytes
from vecstudy.datasets import GRIDS
from vecstudy.errors import StudyError, translate_read_errors
from vecstudy.importers.loading import resolve_custom_path
from vecstudy.locks import make_lock
from vecstudy.models.custom_model import ModelSource
from vecstudy.paths import get_cache_directory
from vecstudy.spec import Spec
from vecstudy.store.run_store import Store
from vecstudy.store.suffixes import DATASET_SUFFIX, IMPORTED_SOURCE_SUFFIX, SOURCE_SUFFIX
from vecstudy.training.model_probe import observe_source
from vecstudy.versioning.hashing import compute_sha256

MAX_COPIED_BYTES = 4 * 2**20  # a larger file, such as pretrained weights, is symlinked instead
MANIFEST_NAME = "vecstudy-manifest.json"


def save_sources(store: Store, spec: Spec) -> None:
    """Store the custom dataset's path and a copy of the custom model's files.

    Call this before building the model, which fails if a file was edited after `spec` was created.
    """
    if "dataset" in spec.paths:
        write_bytes(store.get_path(spec, DATASET_SUFFIX), os.fsencode(spec.paths["dataset"]))
    if "model" not in spec.paths:
        return
    source = ModelSource.from_json(spec.paths["model"])
    paths = [path for path in source.hashes or () if os.path.isfile(path)]
    root = os.path.commonpath([source.directory, os.path.dirname(source.path), *paths])
    search_paths = [path for path in source.search_paths if any(Path(file).is_relative_to(path) for file in paths)]
    links = {os.path.relpath(path, root): path for path in paths if os.path.getsize(path) > MAX_COPIED_BYTES}
    manifest = {
        "path": os.path.relpath(source.path, root),
        "directory": os.path.relpath(source.directory, root),
        "search_paths": [os.path.relpath(path, root) for path in search_paths if Path(path).is_relative_to(root)],
        "links": links,
    }
    with (
        write_atomically(store.get_path(spec, SOURCE_SUFFIX)) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        archive.writestr(zipfile.ZipInfo(MANIFEST_NAME), json.dumps(manifest))
        if manifest["directory"] != os.curdir:
            archive.mkdir(str(manifest["directory"]))
        for path in sorted(set(paths) - set(links.values())):
            archive.write(path, os.path.relpath(path, root))


def attach_paths(store: Store, spec: Spec, model: str | Path | None = None, dataset: str | Path | None = None) -> Spec:
    """Return `spec`, which may come from a record, with the paths of its custom model and dataset, if they are found.

    The search order is the arguments `model` and `dataset`, the store, and a file of the same name in the working
    directory.
    """
    if spec.settings and (record := store.read_record(spec)) and "settings_repr" in record:
        spec = _restore_settings(spec, record["settings_repr"])
    paths = dict(spec.paths)
    if dataset or "dataset" not in paths:
        dataset_path = resolve_custom_path(dataset) if dataset else _find_dataset(store, spec)
        paths |= {"dataset": str(dataset_path)} if dataset_path else {}
    if model and not spec.is_custom:
        raise StudyError(f"{spec.family} is a built-in family, so it takes no `model`.")
    if spec.is_custom and (model or "model" not in paths) and (source := _find_model(store, spec, model)):
        paths["model"] = observe_source(source, spec).to_json()
    return replace(spec, paths=paths)


def _restore_settings(spec: Spec, settings_repr: str) -> Spec:
    """`settings_repr` preserves the integer dict keys that JSON converts to strings."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        if (restored_spec := replace(spec, settings=ast.literal_eval(settings_repr))).key == spec.key:
            return restored_spec
    raise StudyError(f"The entry `settings_repr` of the record {spec.key} does not match its spec.")


def check_model_path(store: Store, spec: Spec) -> None:
    """Raise `StudyError` if `spec` has a custom model and no path for it."""
    if spec.is_custom and "model" not in spec.paths:
        imported_path = store.get_path(spec, IMPORTED_SOURCE_SUFFIX)
        hint = f" The imported {imported_path} is never executed automatically: unzip and review it first."
        raise StudyError(
            f"The run {spec.key} needs the file of {spec.family}, which is not in the working directory. Give its "
            f"path, as in load_run({spec.key!r}, model=PATH).{hint * imported_path.exists()}"
        )


def _find_dataset(store: Store, spec: Spec) -> Path | None:
    candidates = [] if spec.dataset in GRIDS else [Path(Path(spec.dataset).name)]
    if (stored_path := store.get_path(spec, DATASET_SUFFIX)).exists():
        candidates.insert(0, Path(os.fsdecode(stored_path.read_bytes())))
    return next((path.resolve() for path in candidates if path.exists()), None)


def _find_model(store: Store, spec: Spec, model: str | Path | None) -> ModelSource | None:
    file_name, _, class_name = spec.family.rpartition(":")
    if model:
        source = ModelSource.from_name(f"{str(model).removesuffix(f':{class_name}')}:{class_name}")
        root = next((parent for parent in Path(source.path).parents if (parent / MANIFEST_NAME).is_file()), None)
        return replace(_read_manifest(root, class_name), path=source.path) if root else source
    if (archive_path := store.get_path(spec, SOURCE_SUFFIX)).exists():
        return _extract_source(archive_path, class_name)
    path = Path(Path(file_name).name)
    return ModelSource.from_name(f"{path}:{class_name}") if path.is_file() else None


def _extract_source(archive_path: Path, class_name: str) -> ModelSource:
    root = get_cache_directory() / "sources" / compute_sha256(archive_path)[:16]
    with (
        make_lock(root.with_suffix(".lock")),
        translate_read_errors(archive_path),
        zipfile.ZipFile(archive_path) as archive,
    ):
        manifest = json.loads(archive.read(MANIFEST_NAME))
        for name in archive.namelist():
            if name.endswith("/"):
                (root / name).mkdir(parents=True, exist_ok=True)
            elif not (root / name).exists():
                write_bytes(root / name, archive.read(name))
        for name, target in manifest["links"].items():
            if not (link := root / name).is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)
    return _read_manifest(root, class_name)


def _read_manifest(root: Path, class_name: str) -> ModelSource:
    """`root` contains an extracted copy of a model's files."""
    with translate_read_errors(root / MANIFEST_NAME):
        manifest = json.loads((root / MANIFEST_NAME).read_bytes())
        names = [manifest["path"], manifest["directory"], *manifest["search_paths"]]
    path, directory, *search_paths = (os.path.normpath(root / name) for name in names)
    return ModelSource(path, class_name, directory, search_paths, is_copy=True)
