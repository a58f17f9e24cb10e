"""A package edit that can affect a run's results changes its key. An edit to a comment does not."""

import os
import shutil
import subprocess
import sys

import pytest
from conftest import make_smoke_spec

import vecstudy
from vecstudy import StudyError
from vecstudy.datasets import splits
from vecstudy.datasets.render_cache import load_cached_array
from vecstudy.models import FAMILIES, losses, recipes
from vecstudy.models.vae import BetaTCVAE
from vecstudy.models.vct import VCT
from vecstudy.sweep.specs import make_spec
from vecstudy.training import trainer
from vecstudy.versioning import import_tracker, package_code
from vecstudy.versioning.hashing import hash_source

VAE_FAMILIES = {"ae", "beta-tcvae", "factorvae"}


@pytest.fixture
def edit_module(tmp_path, monkeypatch):
    """Returns a function that edits a copy of a module. `is_imported=False` simulates an edit after the import."""

    def edit_module(name, old, new, is_imported=True):
        paths, name = package_code._list_tracked_files(), f"vecstudy.{name}"
        source = import_tracker.IMPORTED_SOURCES[name].decode()
        assert old in source
        (path := tmp_path / f"{name}.py").write_text(source.replace(old, new))
        monkeypatch.setitem(paths, name, str(path))
        if is_imported:
            monkeypatch.setitem(import_tracker.IMPORTED_SOURCES, name, path.read_bytes())

    return edit_module


def get_keys():
    return {family: make_smoke_spec(family).key for family in FAMILIES}


@pytest.mark.parametrize(
    ("module", "old", "new", "expected_families"),
    [
        ("models.vae", "(self.gamma - 1) * tc", "self.gamma * tc", VAE_FAMILIES),
        ("models.vqvae", "0.5 * compute_distance", "0.25 * compute_distance", {"vct"}),
        ("models.base", "mul_(1 / 255)", "mul_(1 / 256)", set(FAMILIES)),
        ("models.losses", "logvar.exp() - logvar - 1", "logvar.exp() - logvar", set(FAMILIES)),
        ("training.trainer", "spec.get_learning_rate(step)", "10 * spec.get_learning_rate(step)", set(FAMILIES)),
        ("training.cuda.train_step", "eps=1e-8", "eps=1e-3", set(FAMILIES)),
        ("datasets.splits", "TRAIN_FRACTION = 0.1", "TRAIN_FRACTION = 0.5", set(FAMILIES)),
        ("metrics.readouts", "import torch", "import torch\nEDITED = 1", set(FAMILIES)),
        ("models.vae", "# of the smallest feature map", "# a comment", set()),
        ("models.losses", "The minibatch estimate", "A docstring", set()),
        ("training.trainer", "CHUNK_STEPS = 50", "CHUNK_STEPS = (\n    50\n)", set()),
    ],
)
def test_module_edit_changes_keys_of_dependent_families_only(module, old, new, expected_families, edit_module):
    original_keys = get_keys()
    edit_module(module, old, new)
    assert {family for family, key in get_keys().items() if key != original_keys[family]} == expected_families


def test_vct_prerequisite_key_depends_on_vqvae_module_and_not_on_vct_module(edit_module):
    def get_prerequisite_key():
        return VCT.get_prerequisite_spec(make_smoke_spec("vct")).key

    original_key = get_prerequisite_key()
    edit_module("models.vct", "reconstruction + dis", "reconstruction + 2 * dis")
    assert get_prerequisite_key() == original_key
    edit_module("models.vqvae", "0.5 * compute_distance", "0.25 * compute_distance")
    assert get_prerequisite_key() != original_key


def test_is_released_ignores_trainer_edit_and_detects_model_edit(edit_module):
    edit_module("training.trainer", "CHUNK_STEPS = 50", "CHUNK_STEPS = 40")
    assert recipes.is_released(BetaTCVAE)
    edit_module("models.vae", "x.relu_()", "x.sigmoid()")
    assert not recipes.is_released(BetaTCVAE) and recipes.is_released(FAMILIES["sae"])


def test_custom_model_key_changes_on_package_edit_and_is_restored_on_release(edit_module, tmp_path, monkeypatch):
    (path := tmp_path / "mine.py").write_text("import vecstudy\nclass Mine(vecstudy.VAE): pass")
    original_key = make_smoke_spec(f"{path}:Mine").key
    edit_module("models.losses", "logvar.exp() - logvar - 1", "logvar.exp() - 1 - logvar")
    assert make_smoke_spec(f"{path}:Mine").key != original_key
    monkeypatch.setattr(package_code, "_read_released_hashes", package_code.hash_modules)
    assert make_smoke_spec(f"{path}:Mine").key == original_key


def test_load_cached_array_invalidates_cache_on_renderer_edit(edit_module, monkeypatch, tmp_path):
    monkeypatch.setenv("VECSTUDY_HOME", str(tmp_path))
    assert load_cached_array("render", lambda: [1]) == load_cached_array("render", lambda: [2]) == [1]
    edit_module("datasets.shapes3d_replica", 'VERSION = "1"', 'VERSION = "1"\nEDITED = 1')
    assert load_cached_array("render", lambda: [2]) == [2]


def test_train_requires_restart_after_imported_module_is_edited(edit_module):
    run = vecstudy.train("ae", profile="smoke")
    edit_module("models.vae", "# of the smallest feature map", "# a comment", is_imported=False)
    assert vecstudy.train("ae", profile="smoke").record == run.record
    edit_module("models.vae", "x.relu_()", "x.sigmoid()", is_imported=False)
    for argument in ("ae", run.spec, run.spec.key):
        with pytest.raises(StudyError, match="Restart the kernel"):
            vecstudy.train(argument, profile="smoke")


def test_load_run_loads_by_key_after_edit_that_preserves_model_outputs(edit_module):
    run = vecstudy.train("beta-tcvae", profile="smoke")
    edit_module("models.vae", "(self.gamma - 1) * tc", "self.gamma * tc")
    with pytest.raises(StudyError, match=f"With other code, it is stored as {run.spec.key}"):
        vecstudy.load_run("beta-tcvae", profile="smoke")
    assert vecstudy.load_run(run.spec.key).record == run.record


@pytest.mark.processes
@pytest.mark.parametrize(
    ("target", "name"),
    [
        (BetaTCVAE, "penalty"),
        (BetaTCVAE, "loss"),
        (losses, "vector_kl"),
        (trainer, "CHUNK_STEPS"),
        (splits, "TRAIN_FRACTION"),
    ],
)
def test_in_process_patch_of_tracked_code_is_rejected(target, name, monkeypatch):
    spec = make_smoke_spec()
    monkeypatch.setattr(target, name, lambda *arguments: None, raising=False)
    for call in (make_smoke_spec, lambda: vecstudy.runs([spec]), lambda: vecstudy.train(spec)):
        with pytest.raises(StudyError, match=rf"\.{name} was replaced in this process"):
            call()


def test_hash_source_is_stable_across_python_versions():
    """The value was checked under 3.12, 3.14 and 3.15. If it changes, every released hash changes."""
    source = b"import os\ndef f(a, *b: int, c=0) -> str:\n    return f'{a!r:>{c}} \xc3\xa9' if b else u''\n"
    assert hash_source(source) == "678251ce3ffba024"
    assert len({hash_source(b"x = " + value) for value in (b"0", b"False", b"None", b"''", b"0.0", b"[]")}) == 6


@pytest.mark.slow
def test_train_steps_uses_edited_forward_method(tmp_path):
    """No optimized implementation replaces the edited method, and its key differs from the shipped run's."""
    package_directory = shutil.copytree(package_code.PACKAGE_DIRECTORY, tmp_path / "src" / "vecstudy")
    (package_directory / "models/vae.py").write_text(
        (package_directory / "models/vae.py").read_text().replace("x.relu_()", "x.sigmoid()")
    )
    code = f"""
import torch
from vecstudy.sweep.jobs import prepare_job
from vecstudy.sweep.specs import make_spec
from vecstudy.store.run_store import Store
from vecstudy.training.backend import Backend
from vecstudy.training.trainer import sample_batches
from vecstudy.models.base import to_float

spec = make_spec("laptop", "ae")
assert spec.key != {make_spec("laptop", "ae").key!r}
trainer = prepare_job(Store(), [make_spec("smoke", "ae")], Backend())
row_indices = sample_batches(trainer.models[0], len(trainer.data[0]), 0, "cpu")[0][0]
expected = trainer.models[0](to_float(trainer.data[0][row_indices]), {{}})["loss"].item()
assert abs(trainer.train_steps(1)[0, 0, 0] / expected - 1) < 1e-6
"""
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(package_directory.parent)}, check=True
    )
