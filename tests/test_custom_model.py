"""Custom models: loading, validation and settings."""

import math

import pytest
import torch
from conftest import make_smoke_spec, run_cli, write_squares_dataset

import vecstudy
from vecstudy import Study, StudyError
from vecstudy.models import build_model
from vecstudy.sweep import notebook_cells

MODEL_SOURCE = """
import torch, vecstudy
from torch import nn

class Mine(vecstudy.Model):
    def __init__(self, spec):
        super().__init__(spec)
        pixels, width = 3 * spec.image_size**2, spec.units * spec.vector_size
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(pixels, width), nn.BatchNorm1d(width), nn.Dropout(0.1))
        self.decoder = nn.Linear(width, pixels)

    def encode(self, x):
        return self.encoder(x).view(len(x), self.spec.units, -1)

    def decode(self, z):
        return self.decoder(z.flatten(1)).view(len(z), 3, self.spec.image_size, -1)
"""


BETA_VAE_SOURCE = """
import vecstudy
from vecstudy.models.losses import vector_kl

class BetaVAE(vecstudy.VAE):
    settings = {"beta": 4.0}

    def penalty(self, z, mu, logvar, noise):
        return (self.settings["beta"] - 1) * vector_kl(mu, logvar), {"a float": 0.5}
"""


def write_source(directory, source, name="model.py"):
    (directory / name).write_text(source)
    return directory / name


def test_custom_setting_is_applied_and_listed_in_results(tmp_path):
    family = f"{write_source(tmp_path, BETA_VAE_SOURCE)}:BetaVAE"
    for beta in (1, 3000):
        log = vecstudy.train(family, profile="smoke", beta=beta, steps=2).record["loss"]
        first_losses = dict(zip(log["terms"], log["first"][0], strict=True))
        assert first_losses["loss"] == pytest.approx(
            first_losses["reconstruction"] + beta * first_losses["kl"], rel=1e-4
        )
    assert first_losses["a float"] == 0.5 and "settings.beta" in run_cli("results", "--profile", "smoke").stdout
    assert make_smoke_spec(family, beta=4).key == make_smoke_spec(family).key
    with pytest.raises(StudyError, match="Did you mean 'beta'"):
        make_smoke_spec(family, betta=2)


@pytest.mark.parametrize("chapter", notebook_cells.list_design_notebooks())
def test_load_experiments_includes_custom_model_with_its_settings(chapter, tmp_path):
    values = {
        "profile": "smoke",
        "runs": 1,
        "models": [f"{write_source(tmp_path, BETA_VAE_SOURCE)}:BetaVAE"],
        "settings": ["beta=8"],
    }
    specs = [
        spec for grids in notebook_cells.load_experiments(chapter, values).values() for grid in grids for spec in grid
    ]
    assert {spec.settings["beta"] for spec in specs if spec.family == "model.py:BetaVAE"} == {8}


@pytest.mark.parametrize("base_class_name", ["BetaTCVAE", "FactorVAE"])
def test_family_subclass_inherits_gamma_and_networks(base_class_name, tmp_path):
    path = write_source(
        tmp_path, f"from vecstudy.models.vae import {base_class_name}\nclass Mine({base_class_name}):\n    pass"
    )
    assert vecstudy.train(f"{path}:Mine", profile="smoke", gamma=2, steps=2).model.gamma == 2


def test_train_imports_sibling_module_and_detects_its_edits(tmp_path):
    family = f"{write_source(tmp_path, 'from layers import RATE' + MODEL_SOURCE.replace('0.1', 'RATE'))}:Mine"
    runs = []
    for source in ("RATE = 0.1", "RATE = 0.1  # a comment", "RATE = 0.5"):
        write_source(tmp_path, source, "layers.py")
        runs.append(vecstudy.train(family, profile="smoke", steps=2))
    assert runs[0].spec.key == runs[1].spec.key != runs[2].spec.key and runs[2].model.encoder[3].p == 0.5


def test_runs_distinguishes_models_with_equal_class_names(tmp_path):
    names = [
        f"{write_source(tmp_path, MODEL_SOURCE.replace('Mine', name), file_name)}:{name}"
        for file_name, name in (("a.py", "Sparse"), ("b.py", "Sparse"), ("c.py", "SAE"))
    ]
    runs = vecstudy.runs(make_smoke_spec(family, steps=2) for family in ["sae", *names])
    assert list(runs.method) == ["SAE", "a.py:Sparse", "b.py:Sparse", "c.py:SAE"]


def test_train_suggests_writefile_for_class_defined_in_notebook():
    with pytest.raises(StudyError, match="%%writefile"):
        vecstudy.train(type("Mine", (vecstudy.VAE,), {}))


@pytest.mark.slow
@pytest.mark.processes
def test_study_trains_custom_model_and_dataset_in_workers_and_detects_edits(tmp_path):
    write_squares_dataset(dataset_path := tmp_path / "squares.npz")
    (model_path := tmp_path / "my model.py").write_text(MODEL_SOURCE)
    study = Study("smoke", dataset=str(dataset_path), runs=1, vector_size=2, models=[f"{model_path}:Mine"])
    original_runs = study.frame("table1").set_index("method")
    assert list(original_runs.index[-2:]) == ["Mine", "vec-Mine"] and original_runs.acc.notna().all()

    model_path.write_text(MODEL_SOURCE.replace("0.1", "0.5"))
    edited_runs = study.frame("table1").set_index("method")
    assert list(original_runs.index[original_runs.key != edited_runs.key]) == ["Mine", "vec-Mine"]
    assert original_runs.record["Mine"]["loss"] != edited_runs.record["Mine"]["loss"]


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (MODEL_SOURCE, "Other", "no subclass of vecstudy.Model named 'Other'"),
        (MODEL_SOURCE + "\n1 +", "Mine", "could not be imported: SyntaxError"),
        (MODEL_SOURCE.replace("self.spec.units, -1", "-1"), "Mine", r"`encode` must give \[batch, units, D\]"),
        (MODEL_SOURCE + "\n    def loss(self, x, noise):\n        return x.sum()", "Mine", "must return a dict"),
        (MODEL_SOURCE + "\n    def loss(self, x, noise):\n        return {'loss': 1.0}", "Mine", "must be a tensor"),
    ],
)
def test_train_reports_errors_in_custom_model(source, name, message, tmp_path):
    (tmp_path / "model.py").write_text(source)
    with pytest.raises(StudyError, match=message):
        vecstudy.train(f"{tmp_path / 'model.py'}:{name}", profile="smoke")


def test_train_rejects_model_that_ignores_vector_size(tmp_path):
    (path := tmp_path / "scalar.py").write_text(MODEL_SOURCE.replace("spec.units * spec.vector_size", "spec.units"))
    with pytest.raises(StudyError, match=r"spec\.vector_size, such as \[2, 10, 4\]; got \[2, 10, 1\]"):
        vecstudy.train(f"{path}:Mine", 4, profile="smoke")


def test_setting_with_integer_keys_round_trips_through_store(tmp_path):
    schedule = {0: 0.0, 500: 1.0, 1000: 4.0}
    path = tmp_path / "scheduled.py"
    path.write_text(f"import vecstudy\n\nclass Scheduled(vecstudy.VAE):\n    settings = {{'schedule': {schedule}}}\n")
    run = vecstudy.train(f"{path}:Scheduled", profile="smoke")
    assert run.model.settings == {"schedule": schedule} and vecstudy.results("smoke").key.tolist() == [run.spec.key]
    assert vecstudy.load_run(run.spec.key).model.settings == {"schedule": schedule}


def save_model_with_settings(directory, settings):
    source = f"import vecstudy\nfrom torch import nn\nclass Mine(vecstudy.VAE):\n    settings = {settings}"
    return f"{write_source(directory, source)}:Mine"


def test_make_spec_applies_setting_with_built_in_name_unless_ambiguous(tmp_path):
    family = save_model_with_settings(tmp_path, '{"width": 64, "gamma": 1.0}')
    assert make_smoke_spec(family, gamma=3).settings == {"width": 64, "gamma": 3}
    with pytest.raises(StudyError, match="width=8 is ambiguous"):
        make_smoke_spec(family, width=8)


def test_study_parses_list_and_dict_settings_from_command_line(tmp_path):
    family = save_model_with_settings(tmp_path, '{"hidden": (8,), "schedule": {}, "cap": None, "name": "a"}')
    pairs = "hidden=[32,32],schedule={0: 1, 5: 2},cap=True,name=[b]"
    specs = Study("smoke", families=[family], settings=pairs).list_specs("size_sweep")
    assert specs[0].settings == {"hidden": [32, 32], "schedule": {0: 1, 5: 2}, "cap": True, "name": "[b]"}
    with pytest.raises(StudyError, match=r"hidden must be a list, such as \[8\]; got 32"):
        make_smoke_spec(family, hidden=32)


def test_class_valued_setting_is_applied_and_cannot_be_overridden(tmp_path):
    family = save_model_with_settings(tmp_path, '{"activation": nn.ReLU, "cap": None}')
    assert vecstudy.train(family, profile="smoke", steps=2).model.settings["activation"] is torch.nn.ReLU
    for settings in ({"activation": torch.nn.Tanh}, {"activation": "tanh"}, {"cap": torch.nn.Tanh}):
        with pytest.raises(StudyError, match="of type type"):
            make_smoke_spec(family, **settings)


def test_settings_accept_infinite_default_and_path_value(tmp_path):
    family = save_model_with_settings(tmp_path, '{"clip": float("inf"), "range": [1, float("inf")], "file": "a"}')
    assert build_model(make_smoke_spec(family)).settings == {"clip": math.inf, "range": [1, math.inf], "file": "a"}
    assert make_smoke_spec(family, clip=2, file=tmp_path).settings == {"clip": 2, "file": str(tmp_path)}
