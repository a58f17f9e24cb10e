"""A custom model's key covers every file that the model imports or reads, and its runs load after any edit."""

import importlib
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
import torch
from conftest import make_smoke_spec, run_cli, write_squares_dataset

import vecstudy
from vecstudy import Spec, StudyError
from vecstudy.store import sources
from vecstudy.store.run_store import Store

FAMILY = "models/model.py:Mine"
MODEL_TEMPLATE = """import importlib, json, sys
from pathlib import Path
import torch, vecstudy
{header}

class Mine(vecstudy.VAE):
    def penalty(self, z, mu, logvar, noise):
        {statement}
        return 0 * mu.sum(), {{"weight": float({weight})}}
"""
REGISTRY_SOURCE = """TABLE = {}
def register(function):
    TABLE[function.__name__] = function
@register
def get_weight():
    return 111"""
HELPER_SOURCE = "WEIGHT = 111"
# By name: the model's header, a statement in its method, its expression for the weight, and its other files.
CASES = {
    "decorator": (REGISTRY_SOURCE, "", "TABLE['get_weight']()", {}),
    "globals": ("def get_weight(): return 111", "", "globals()['get_' + 'weight']()", {}),
    "importlib": ("", "", "importlib.import_module('helper').WEIGHT", {"models/helper.py": HELPER_SOURCE}),
    "import in a method": ("", "import helper", "helper.WEIGHT", {"models/helper.py": HELPER_SOURCE}),
    "working directory": ("import helper", "", "helper.WEIGHT", {"helper.py": HELPER_SOURCE}),
    "parent directory": (
        "sys.path.insert(0, str(Path(__file__).parents[2]))\nimport helper",
        "",
        "helper.WEIGHT",
        {"../helper.py": HELPER_SOURCE},
    ),
    "absolute path": (
        "sys.path.insert(0, 'ROOT/lib')\nimport helper",
        "",
        "helper.WEIGHT",
        {"lib/helper.py": HELPER_SOURCE},
    ),
    "relative import": (
        "from .helper import WEIGHT",
        "",
        "WEIGHT",
        {"models/helper.py": HELPER_SOURCE, "models/__init__.py": ""},
    ),
    "file that is written back": (
        "WEIGHT = Path('config.json').read_text().strip()\nPath('config.json').write_text(WEIGHT + ' ')",
        "",
        "WEIGHT",
        {"config.json": "111"},
    ),
    "namespace package": ("", "from tools import helper", "helper.WEIGHT", {"models/tools/helper.py": HELPER_SOURCE}),
    "our prefix": ("import vecstudy_utils", "", "vecstudy_utils.WEIGHT", {"models/vecstudy_utils.py": HELPER_SOURCE}),
    "side effect": (
        "import table, plugin",
        "",
        "table.VALUES[0]",
        {"models/table.py": "VALUES = []", "models/plugin.py": "import table\ntable.VALUES.append(111)"},
    ),
    "default argument": (
        "from helper import WEIGHT\ndef get_weight(WEIGHT=WEIGHT): return WEIGHT",
        "",
        "get_weight()",
        {"models/helper.py": HELPER_SOURCE},
    ),
    "exec": ("exec(open('helper.py').read())", "", "WEIGHT", {"helper.py": HELPER_SOURCE}),
    "file beside the model": (
        "CONFIG = json.loads((Path(__file__).parent / 'config.json').read_text())",
        "",
        "CONFIG['weight']",
        {"models/config.json": '{"weight": 111}'},
    ),
    "file read in a step": ("", "", "json.loads(Path('config.json').read_text())", {"config.json": "111"}),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "project" / "notebooks").mkdir(parents=True)
    monkeypatch.chdir(directory)
    return directory


def write_model(header="", statement="", weight="111", other_files=()):
    source = MODEL_TEMPLATE.format(header=header.replace("ROOT", str(Path.cwd())), statement=statement, weight=weight)
    files = {"models/model.py": source, **dict(other_files)}
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    return list(map(Path, files))


def edit_files(paths, old, new):
    for path in paths:
        path.write_text(path.read_text().replace(old, new))


def train_model(**options):
    return vecstudy.train(FAMILY, profile="smoke", steps=2, **options)


def get_trained_weight(run):
    losses = run.record["loss"]
    return losses["first"][0][losses["terms"].index("weight")]


def get_loaded_weight(run):
    return run.model.penalty(None, run.model.head[0].bias, None, None)[1]["weight"]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_edit_changes_key_and_load_run_uses_stored_source(case):
    paths = write_model(*case)
    old_run = train_model()
    edit_files(paths, "111", "555")
    new_run = train_model()
    assert (get_trained_weight(old_run), get_trained_weight(new_run)) == (111, 555)
    assert get_loaded_weight(vecstudy.load_run(old_run.spec.key)) == 111
    assert get_loaded_weight(vecstudy.load_run(new_run.spec.key)) == 555
    assert not {"helper", "tools", "table"} & set(sys.modules), "the model's imports are private"


@pytest.mark.processes
def test_train_resolves_model_imports_in_worker_process():
    write_model(
        "import near",
        "import helper",
        "helper.WEIGHT + near.WEIGHT",
        {"models/helper.py": HELPER_SOURCE, "near.py": HELPER_SOURCE},
    )
    assert get_trained_weight(train_model()) == 222


def test_key_changes_when_method_override_is_renamed():
    paths = write_model("class Layer(torch.nn.Linear):\n    def reset_parameters(self): pass")
    original_key = make_smoke_spec(FAMILY).key
    edit_files(paths, "reset_parameters", "initialize")
    assert make_smoke_spec(FAMILY).key != original_key


def test_key_ignores_comments_unread_files_and_directory(tmp_path, monkeypatch, working_directory):
    paths = write_model("import helper", "", "helper.WEIGHT", {"helper.py": HELPER_SOURCE})
    original_key = make_smoke_spec(FAMILY).key
    for path in paths:
        path.write_text(f'"""A docstring."""\n# A comment.\n{path.read_text()}')
    Path("models/unused.py").write_text("VALUE = 1")
    monkeypatch.chdir(shutil.copytree(working_directory, tmp_path / "moved"))
    assert make_smoke_spec(FAMILY).key == original_key


@pytest.mark.parametrize("call", ["load_file(PATH)['weight']", "safe_open(PATH, 'np').get_tensor('weight')"])
def test_key_covers_file_read_by_native_code(call):
    write_model("from safetensors.numpy import load_file, safe_open\nPATH = 'w.safetensors'", "", f"{call}[0]")
    keys = set()
    for weight in (1.0, 2.0):
        safetensors.numpy.save_file({"weight": np.array([weight])}, "w.safetensors")
        keys.add(make_smoke_spec(FAMILY).key)
    assert len(keys) == 2


def test_key_changes_when_optional_file_is_created():
    write_model("PATH = Path('data/weight.txt')", "", "PATH.read_text() if PATH.exists() else 111", {"data/a.txt": ""})
    original_key = make_smoke_spec(FAMILY).key
    Path("data/weight.txt").write_text("555")
    assert make_smoke_spec(FAMILY).key != original_key


def test_key_ignores_log_and_cache_files_written_by_model():
    header = "if not Path('cache.txt').exists(): Path('cache.txt').write_text('111')"
    write_model(header, "with open('log.txt', 'a') as log: log.write('step')", "Path('cache.txt').read_text()")
    assert train_model().spec.key == make_smoke_spec(FAMILY, steps=2).key and "step" in Path("log.txt").read_text()


def test_key_covers_file_only_for_specs_that_read_it():
    weight = "Path('weight.txt').read_text() if self.spec.vector_size > 1 else 0"
    paths = write_model(weight=weight, other_files={"weight.txt": "111"})
    original_keys = [make_smoke_spec(FAMILY, size).key for size in (1, 2)]
    edit_files(paths, "111", "555")
    assert [make_smoke_spec(FAMILY, size).key == key for size, key in zip((1, 2), original_keys, strict=True)] == [
        True,
        False,
    ]


def test_key_covers_file_read_by_model_thread():
    header = "from concurrent import futures\nPOOL = futures.ThreadPoolExecutor(1)\nPOOL.submit(int).result()"
    paths = write_model(header, "", "POOL.submit(Path('weight.txt').read_text).result()", {"weight.txt": "111"})
    original_key = make_smoke_spec(FAMILY).key
    edit_files(paths, "111", "555")
    assert make_smoke_spec(FAMILY).key != original_key


def test_train_ignores_file_opened_by_unrelated_thread(monkeypatch):
    """The thread simulates the checkpoint writer, which opens files during a training step."""
    write_model(statement="getattr(torch, 'step_hook', int)()", other_files={"checkpoint.part": ""})
    spec, path = make_smoke_spec(FAMILY, steps=2), Path("checkpoint.part").resolve()
    with ThreadPoolExecutor(1) as writer:
        step_hook = mock.Mock(side_effect=lambda: writer.submit(path.read_bytes).result())
        step_hook()  # starts the thread
        monkeypatch.setattr(torch, "step_hook", step_hook, raising=False)
        assert vecstudy.train(spec).record["status"] == "done"
    assert step_hook.call_count > spec.steps


def test_train_rejects_file_first_read_in_later_step():
    weight = "Path('late.txt').read_text() if len(STEPS) > 1 else 0"
    write_model("STEPS = []", "STEPS.append(1)", weight, {"late.txt": "111"})
    with pytest.raises(StudyError, match=r"late\.txt, which its run's key does not cover"):
        train_model()
    assert vecstudy.results("smoke").empty


def test_train_rejects_file_edited_after_planning():
    paths = write_model(*CASES["import in a method"])
    spec = make_smoke_spec(FAMILY, steps=2)
    edit_files(paths, "111", "555")
    with pytest.raises(StudyError, match=r"helper\.py was edited after this run was planned"):
        vecstudy.train(spec)


def test_train_uses_source_on_disk_when_imported_module_is_stale(working_directory, monkeypatch):
    paths = write_model(*CASES["working directory"])
    monkeypatch.syspath_prepend(working_directory)
    monkeypatch.setitem(sys.modules, "helper", helper := importlib.import_module("helper"))
    try:
        edit_files(paths, "111", "555")
        assert get_trained_weight(train_model()) == 555 and sys.modules["helper"] is helper
        exec("def get_weight(): pass", cell := {"__name__": "__main__"})
        helper.get_weight = cell["get_weight"]
        with pytest.raises(StudyError, match=r"helper\.get_weight was replaced in this process"):
            train_model()
    finally:
        monkeypatch.undo()
        del sys.modules["helper"]


def test_models_import_same_named_modules_in_isolation():
    write_model(*CASES["import in a method"])
    shutil.copytree("models", "other")
    edit_files([Path("other/helper.py")], "111", "555")
    runs = [train_model(), vecstudy.train("other/model.py:Mine", profile="smoke", steps=2)]
    assert list(map(get_loaded_weight, runs * 2)) == [111, 555] * 2


@pytest.mark.parametrize("max_copied_bytes", [2**20, 0])
def test_load_run_loads_from_record_in_another_working_directory(max_copied_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_COPIED_BYTES", max_copied_bytes)
    write_model(*CASES["file beside the model"])
    write_squares_dataset("squares.npz")
    run = train_model(dataset="squares.npz")
    if max_copied_bytes:
        shutil.rmtree("models")
    monkeypatch.chdir(tmp_path)
    loaded = vecstudy.load_run(Spec(**run.record["spec"]))
    assert np.array_equal(loaded.encode(loaded.test_images()), run.encode(run.test_images()))
    assert get_trained_weight(vecstudy.train(replace(loaded.spec, seed=1))) == 111


def test_results_import_stores_model_source_without_executing_it(tmp_path, monkeypatch, working_directory):
    write_model(*CASES["working directory"])
    write_squares_dataset("squares.npz")
    run = train_model(dataset="squares.npz")
    images, key = run.test_images(), run.spec.key
    run_cli("results", "export", archive_path := tmp_path / "runs.zip", "--profile", "smoke")
    monkeypatch.setenv("VECSTUDY_HOME", str(tmp_path / "other"))
    monkeypatch.chdir(tmp_path)
    run_cli("results", "import", archive_path)
    with pytest.raises(StudyError, match=r"model=PATH.*imported-source\.zip"):
        vecstudy.load_run(key)
    with zipfile.ZipFile(Store().get_path(run.spec, ".imported-source.zip")) as source_archive:
        source_archive.extractall("reviewed")
    loaded = vecstudy.load_run(key, model="reviewed/models/model.py")
    assert np.array_equal(loaded.decode(loaded.encode(images)), run.decode(run.encode(images)))
    with pytest.raises(StudyError, match="dataset=PATH"):
        loaded.test_images()
    loaded = vecstudy.load_run(key, model="reviewed/models/model.py", dataset=working_directory / "squares.npz")
    assert np.array_equal(loaded.test_images(), images)


def test_load_run_rejects_unknown_key():
    with pytest.raises(StudyError, match="No stored run has the key 0123456789abcdef"):
        vecstudy.load_run("0123456789abcdef")


def test_make_spec_and_load_run_preserve_existing_model_outputs():
    write_model("LOG = open('log.txt', 'w')", "print('step', file=LOG, flush=True); torch.save(mu, 'last.pt')")
    run = train_model()
    for name in ("log.txt", "last.pt"):
        Path(name).write_text("days of training")
    assert make_smoke_spec(FAMILY, 2).key != vecstudy.load_run(run.spec.key).spec.key
    assert {path.read_text() for path in Path().glob("*.*")} == {"days of training"}


def test_loaded_model_methods_use_working_directory():
    [path] = write_model()
    methods = (
        "    def save(self, path): Path(path).write_text('1')\n    def read(self, path): return open(path).read()\n"
    )
    path.write_text(path.read_text() + methods)
    Path("input.txt").write_text("2")
    run = vecstudy.load_run(train_model().spec.key)
    run.model.save("output.txt")
    assert Path("output.txt").exists() and run.model.read("input.txt") == "2"
    assert run.decode(run.model.encode(torch.rand(2, 3, 16, 16))).shape == (2, 16, 16, 3)


def test_key_covers_files_of_nested_loaded_model():
    write_model(*CASES["import in a method"])
    Path("models").rename("teacher")
    vecstudy.train("teacher/model.py:Mine", profile="smoke", steps=2)
    write_model("TEACHER = vecstudy.load_run('teacher/model.py:Mine', profile='smoke', steps=2)")
    original_key = make_smoke_spec(FAMILY, steps=2).key
    Path("unrelated.txt").touch()
    assert train_model().spec.key == original_key and "teacher/helper.py" in make_smoke_spec(FAMILY).paths["model"]


@pytest.mark.parametrize(
    ("header", "message"),
    [(f"vecstudy.train({FAMILY!r})", "__name__ == "), ("sys.exit(2)", "could not be imported: SystemExit")],
)
def test_make_spec_rejects_script_that_trains_or_exits_on_import(header, message):
    write_model(header)
    with pytest.raises(StudyError, match=message):
        make_smoke_spec(FAMILY)
