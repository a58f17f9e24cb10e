"""The package installed from a wheel or from a git URL."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from conftest import create_home, run_cli_process
from sites import ROOT, check_downloads, check_links

pytestmark = pytest.mark.slow
REPOSITORY = "https://example.org/owner/name"
BOOK_ARGUMENTS = (
    "book",
    "--out",
    "site",
    "-p",
    "profile=smoke",
    "-p",
    "dataset=shapes3d-replica",
    "-p",
    "runs=1",
    "-p",
    "trials=20",
    "--repository",
    REPOSITORY,
)
# pip interprets PIP_NO_BUILD_ISOLATION=0 as disabling build isolation.
PIP_ENVIRONMENT = {"PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_INDEX": "1"}


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def process_options(tmp_path_factory, render_cache):
    """The subprocess `cwd` (an empty directory) and `env` for a wheel installed outside the checkout."""
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", directory, ROOT], check=True, capture_output=True
    )
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--target",
        directory / "packages",
        *directory.glob("*.whl"),
    ]
    subprocess.run(command, check=True, env=os.environ | PIP_ENVIRONMENT)
    (directory / "mon livre é").mkdir()
    home = create_home(directory / "home", render_cache)
    return {
        "cwd": directory / "mon livre é",
        "env": os.environ | {"PYTHONPATH": str(directory / "packages"), "VECSTUDY_HOME": str(home)},
    }


@pytest.fixture(scope="module")
def site_directory(process_options):
    site_packages = Path(process_options["env"]["PYTHONPATH"])
    mtimes = get_modification_times(site_packages)
    assert " warns: " not in run_cli_process(*BOOK_ARGUMENTS, **process_options).stderr
    assert get_modification_times(site_packages) == mtimes, "an install may be read-only"
    return process_options["cwd"] / "site"


def test_book_command_from_wheel_builds_site_with_repository_links(site_directory):
    check_links(site_directory)
    check_downloads(site_directory)
    assert REPOSITORY in (html := (site_directory / "controls.html").read_text()) and "mybinder.org" in html


def test_book_rebuild_executes_only_changed_notebooks_reports_warnings_and_keeps_other_files(
    site_directory, process_options
):
    (site_directory / "CNAME").write_text("mine")
    with Path(process_options["env"]["PYTHONPATH"], "vecstudy/project/notebooks/status.py").open("a") as notebook:
        notebook.write("\n# %%\nimport warnings\nwarnings.warn('An addition.')\n")
    stderr = run_cli_process(*BOOK_ARGUMENTS, **process_options).stderr
    assert re.findall(r"Executed (\w+)", stderr) == ["status"] and "status warns: " in stderr
    assert "An addition" in (site_directory / "status.html").read_text() and (site_directory / "CNAME").exists()


def test_book_command_fails_and_keeps_site_if_notebook_fails(site_directory, process_options):
    notebook_path = Path(process_options["env"]["PYTHONPATH"], "vecstudy/project/notebooks/walkthroughs/factors.py")
    original_source, mtimes = notebook_path.read_text(), get_modification_times(site_directory)
    notebook_path.write_text("# %%\n1 / 0\n" + original_source)
    result = subprocess.run(
        [sys.executable, "-m", "vecstudy", *BOOK_ARGUMENTS], capture_output=True, text=True, **process_options
    )
    notebook_path.write_text(original_source)
    assert (
        result.returncode == 1
        and "factors failed" in result.stderr
        and get_modification_times(site_directory) == mtimes
    )


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs the repository")
def test_downloaded_notebook_installs_package_from_git_url_and_runs(
    site_directory, process_options, tmp_path, monkeypatch
):
    """The kernel's `sys.path` includes the dependencies and excludes the checkout's `vecstudy` and `vecbook`."""
    run_cli_process(*BOOK_ARGUMENTS[:2], tmp_path / "site", *BOOK_ARGUMENTS[3:-1], ROOT.as_uri(), **process_options)
    notebook = nbformat.read(tmp_path / "site" / "student" / "01-factors.ipynb", 4)
    (site_packages := tmp_path / "packages").mkdir()
    checkout_paths = [str(ROOT / "src"), str(ROOT / "book")]
    sys_path_code = (
        f"import sys; sys.path = [{str(site_packages)!r}, *(p for p in sys.path if p not in {checkout_paths!r})]"
    )
    notebook.cells.insert(0, nbformat.v4.new_code_cell(sys_path_code))
    notebook.cells.append(nbformat.v4.new_code_cell("print(sys.modules['vecstudy'].__file__)"))
    for name, value in (PIP_ENVIRONMENT | {"PIP_TARGET": str(site_packages)}).items():
        monkeypatch.setenv(name, value)
    nbclient.execute(notebook, cwd=tmp_path)
    assert notebook.cells[-1].outputs[0].text.startswith(str(site_packages)) and "No answer yet" in json.dumps(notebook)
