"""The shipped records are complete, within the size limit, and reproducible by the current code."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from vecstudy import Study, load_run
from vecstudy.models import FAMILIES, UNTRAINED
from vecstudy.models.recipes import get_code_version
from vecstudy.models.vct import VCT
from vecstudy.models.vqvae import VQVAE
from vecstudy.spec import FIRST_FRESH_SPLIT
from vecstudy.store.codes import CodeSample
from vecstudy.store.run_store import SHIPPED_DIRECTORY, Store, is_shipped, read_planned_keys
from vecstudy.store.suffixes import CODES_SUFFIX
from vecstudy.store.weights import save_weights
from vecstudy.sweep import jobs
from vecstudy.sweep.specs import make_spec
from vecstudy.training.backend import Backend
from vecstudy.training.weights import copy_state_dict


def test_laptop_profile_is_shipped_except_for_composition():
    study = Study("laptop")
    missing_specs = {spec for spec in study.list_specs() if not is_shipped(spec)}
    assert missing_specs <= set(study.list_specs("new_regions", "published_regions"))


def test_shipped_files_match_current_specs_and_total_under_45_mb():
    expected_keys = {
        spec.key for directory in SHIPPED_DIRECTORY.glob("*/") for spec in Study(directory.name).list_specs()
    }
    files = list(SHIPPED_DIRECTORY.glob("*/*"))
    assert {path.name.partition(".")[0] for path in files} <= expected_keys
    assert sum(path.stat().st_size for path in files) < 45e6


def test_read_planned_keys_equals_unshipped_desktop_runs():
    """`scripts/ship_runs.py` writes the planned keys."""
    assert read_planned_keys("desktop") == {spec.key for spec in Study("desktop").list_specs() if not is_shipped(spec)}


def test_shipped_fresh_split_runs_of_table1_have_codes():
    specs = [
        spec
        for spec in Study("desktop").list_specs("table1")
        if spec.split_seed >= FIRST_FRESH_SPLIT and is_shipped(spec)
    ]
    assert specs
    for spec in specs:
        sample = CodeSample.load(Store().find_file(spec, CODES_SUFFIX))
        assert sample.codes.shape == (5500, spec.units)
        np.testing.assert_allclose(sample.codes[500:].std(0), Store().read_record(spec)["unit_std"], rtol=0.15)


@pytest.mark.parametrize("profile", ["laptop", "desktop"])
def test_load_run_finds_shipped_weights_for_every_method(profile):
    for family, vector_size in itertools.product(["beta-tcvae", "factorvae", "sae", "vct"], [1, 32]):
        assert load_run(family, vector_size, profile=profile).record["status"] == "done"


@pytest.mark.parametrize(
    "model_class",
    list(dict.fromkeys([*FAMILIES.values(), *UNTRAINED.values(), VQVAE])),
    ids=lambda model_class: model_class.__name__,
)
def test_get_code_version_equals_released_version(model_class):
    """If a model edit changes no numerical result, run `scripts/release_code.py`."""
    assert get_code_version(model_class) == model_class.recipe


@pytest.mark.parametrize("family", FAMILIES)
def test_first_training_steps_match_shipped_record(family):
    """If this fails, either revert the change, or increment the family's `recipe` and retrain its runs."""
    spec, store = make_spec("laptop", family, 32), Store()
    record = store.read_record(spec)
    assert record, "the recipe or the profile changed, so the shipped runs must be trained again"
    if family == "vct":
        save_weights(store, VCT.get_prerequisite_spec(spec), copy_state_dict(load_run(spec).model.frozen))
    backend = Backend(bf16=record["environment"]["precision"] == "bf16")  # emulated on CPUs without native bf16
    trainer = jobs.prepare_job(store, [replace(spec, steps=100)], backend)  # below MIN_COMPILE_STEPS
    log = trainer.train_steps(len(record["loss"]["first"]))[0]
    assert trainer.terms == record["loss"]["terms"]
    # Rounding differs between CPUs; VCT then samples different tokens, which changes its second loss.
    np.testing.assert_allclose(log, record["loss"]["first"], rtol=0.02 if family == "vct" else 2e-3, atol=0.02)
