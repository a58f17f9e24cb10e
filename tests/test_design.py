"""The specs that the chapters define, their order, and the parameters that override them."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace

import jupytext
import papermill
import pytest
from conftest import make_smoke_spec

import vecstudy
from vecbook.notebook_export import set_kernel
from vecstudy import Study, StudyError, parameters
from vecstudy.models import build_model
from vecstudy.spec import FIRST_FRESH_SPLIT
from vecstudy.sweep import notebook_cells

SETTINGS = {"units": 5, "batch_size": 8, "image_size": 32, "width": 2.0, "train_fraction": 0.01}


def count_runs_per_configuration(specs):
    return Counter(replace(spec, seed=0, split_seed=0) for spec in specs)


def test_list_specs_gives_each_run_a_distinct_split_except_in_paper_profile():
    for profile, expected in (("gpu", {(k, 0) for k in range(15)}), ("paper", {(k % 3, k // 3) for k in range(15)})):
        specs = Study(profile, families=["sae"], sizes=[1]).list_specs("size_sweep")
        assert {(spec.split_seed, spec.seed) for spec in specs} == expected


def test_desktop_sweep_starts_with_three_fresh_splits_of_table_1a_and_regions():
    study = Study("desktop", encoders=[])
    specs, table1, regions = study.list_specs(), set(study.list_specs("table1")), set(study.list_specs("new_regions"))
    expected = {
        spec for spec in table1 | regions if spec.dataset == "shapes3d-replica" and spec.split_seed in (100, 101, 102)
    }
    assert set(specs[: len(expected)]) == expected and len(expected) == 3 * (8 + 2 * 4 + 3)
    first_old_index = next(index for index, spec in enumerate(specs) if spec.split_seed < FIRST_FRESH_SPLIT)
    assert set(count_runs_per_configuration(specs[:first_old_index]).values()) == {5}


def test_list_specs_orders_breadth_first_without_fresh_splits():
    specs = Study("gpu").list_specs()
    assert list(count_runs_per_configuration(specs[:57]).values()) == [3] * 19, "Table 1a, and the regions with PCA"
    first_control_index = next(index for index, spec in enumerate(specs) if spec.variant == "wide" or spec.gamma == 1)
    assert min(count_runs_per_configuration(specs[:first_control_index]).values()) == 5


def test_table_1_has_documented_split_counts():
    actual = {
        (spec.dataset, spec.family == "sae", count)
        for spec, count in count_runs_per_configuration(Study("desktop").list_specs("table1")).items()
    }
    other_datasets = {
        (name, is_sae, count) for name, count in (("cars3d", 15), ("mpi3d-replica", 10)) for is_sae in (True, False)
    }
    assert actual == {("shapes3d-replica", False, 20), ("shapes3d-replica", True, 15)} | other_datasets


def test_auto_profile_omits_planned_runs_and_uses_laptop_for_others(monkeypatch):
    def list_runs(**options):
        return [(spec.profile, spec.split_seed) for spec in vecstudy.Design().grid(family="ae", fresh=2, **options)]

    planned_keys = {spec.key for spec in vecstudy.Design("desktop").grid(family="ae", vector_size=7, fresh=2)}
    monkeypatch.setattr("vecstudy.sweep.design.read_planned_keys", lambda profile: planned_keys)
    assert list_runs(vector_size=7) == []
    assert list_runs(vector_size=8) == [("laptop", 0), ("laptop", 1), ("laptop", 2)]


def test_custom_warmup_steps_setting_applies_only_to_custom_model(tmp_path):
    path = tmp_path / "annealed.py"
    path.write_text("import vecstudy\n\nclass Annealed(vecstudy.VAE):\n    settings = {'warmup_steps': 5}\n")
    study = Study("smoke", runs=1, families=["ae"], models=[f"{path}:Annealed"], settings=["warmup_steps=9"])
    actual = {(spec.warmup_steps, spec.settings.get("warmup_steps")) for spec in study.list_specs("size_sweep")}
    assert actual == {(0, None), (0, 9)}


def test_scalar_and_vector_specs_differ_only_in_vector_size():
    specs = Study("desktop", runs=1).list_specs("table1")
    assert {replace(spec, vector_size=1) for spec in specs} == {spec for spec in specs if spec.vector_size == 1}


def test_weak_kl_variant_uses_inverse_vector_size_as_kl_weight():
    specs = Study("smoke", vector_size=8, runs=1).list_specs("priors")
    assert [build_model(spec).kl_weight for spec in specs if spec.variant == "weak-kl"] == [1 / 8]


def test_spec_key_changes_only_for_non_default_settings():
    assert (
        make_smoke_spec(units=10, batch_size=32, image_size=16, width=1, train_fraction=0.1).key
        == make_smoke_spec().key
    )
    assert (
        len({make_smoke_spec().key, *(make_smoke_spec(**{name: value}).key for name, value in SETTINGS.items())}) == 6
    )


@pytest.mark.parametrize("chapter", notebook_cells.list_design_notebooks())
def test_load_experiments_applies_every_setting(chapter):
    values = SETTINGS | {"profile": "smoke", "runs": 1, "families": ["beta-tcvae"]}
    specs = [
        spec for grids in notebook_cells.load_experiments(chapter, values).values() for grid in grids for spec in grid
    ]
    trained_specs = [spec for spec in specs if spec.steps]
    assert trained_specs and all(
        getattr(spec, name) == value for spec in trained_specs for name, value in SETTINGS.items()
    )


@pytest.mark.parametrize("family", ["factorvae", "sae", "vct"])
def test_train_applies_settings_to_every_family(family):
    run = vecstudy.train(family, 2, profile="smoke", steps=2, **SETTINGS)
    assert run.encode(run.test_images(1)).shape == (1, 5, 2) and run.test_images(1).shape == (1, 32, 32, 3)


def test_study_frame_has_a_boolean_column_per_experiment():
    runs = Study("laptop").frame("size_sweep", "floors")
    assert (runs.size_sweep.sum(), runs.floors.sum(), len(runs)) == (36, 24, 60)


def test_list_specs_reports_unused_parameter_and_unknown_experiment(capsys):
    Study("smoke", gammas=[3]).list_specs("size_sweep")
    assert "gammas plays no part" in capsys.readouterr().err
    with pytest.raises(StudyError, match="Did you mean 'table1'"):
        Study("smoke").list_specs("table_1")


@pytest.mark.parametrize("name", notebook_cells.list_notebooks())
def test_papermill_lists_every_parameter(name, tmp_path):
    jupytext.write(set_kernel(jupytext.read(notebook_cells.list_notebooks()[name])), path := tmp_path / "page.ipynb")
    assert set(papermill.inspect_notebook(path)) == set(notebook_cells.get_parameter_types(name))


@pytest.mark.slow
def test_papermill_rejects_misspelled_parameter_and_accepts_valid_ones(tmp_path):
    jupytext.write(
        set_kernel(jupytext.read(notebook_cells.list_notebooks()["ablation"])), path := tmp_path / "page.ipynb"
    )

    def run_papermill(*arguments):
        command = [sys.executable, "-m", "papermill", path, tmp_path / "out.ipynb", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    invalid_result, valid_result = (
        run_papermill("-p", "valeus", "3"),
        run_papermill("-p", "runs", "1", "-p", "values", "[1,2]", "-p", "families", "vct"),
    )
    assert invalid_result.returncode and "Did you mean 'values'" in invalid_result.stderr
    assert valid_result.returncode == 0 and "unknown parameter" not in valid_result.stderr.lower(), valid_result.stderr


@pytest.mark.slow
def test_study_runs_without_book_dependencies():
    blocked_modules = [
        "IPython",
        "jupytext",
        "nbformat",
        "papermill",
        "matplotlib",
        "seaborn",
        "plotly",
        "yaml",
        "submitit",
    ]
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); import vecstudy; "
    code += "vecstudy.Study('smoke').list_specs(); assert len(vecstudy.Study('smoke', runs=1).frame('low_gamma')) == 1"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[a, 'b', \"c\"]", ["a", "b", "c"]),
        ("a,b,", ["a", "b"]),
        ('[x > 1 and shape == "cube", range]', ['x > 1 and shape == "cube"', "range"]),
        ('shape in ["cube", "cone"]', ['shape in ["cube", "cone"]']),
        ("""['shape in ["cube", "cone"]', x in (1, 2)]""", ['shape in ["cube", "cone"]', "x in (1, 2)"]),
    ],
)
def test_parse_parameters_preserves_quotes_and_commas_in_split_expressions(text, expected):
    assert parameters.parse_parameters([f"regions={text}"], {"regions": "list[str]"}) == {"regions": expected}
