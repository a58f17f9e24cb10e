import contextlib
import io
import os
import subprocess
import sys
import time
from types import SimpleNamespace

os.environ.setdefault("OMP_NUM_THREADS", "1")  # multithreading only adds overhead at these tensor sizes

import numpy as np
import pytest
import torch

from vecstudy.cli import main
from vecstudy.sweep import executors
from vecstudy.sweep.specs import make_spec
from vecstudy.training.backend import Backend
from vecstudy.training.setup import get_trainer_class
from vecstudy.versioning import package_code

TRAINER_CLASS = get_trainer_class(Backend.detect(), run_count=1)

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # run the Triton kernels in the CPU interpreter


@pytest.fixture(scope="session")
def render_cache(tmp_path_factory):
    """The cache directory of the replicas' rendered layers, shared by all tests and pytest-xdist workers."""
    base_directory = tmp_path_factory.getbasetemp()
    cache_directory = (base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "cache"
    cache_directory.mkdir(exist_ok=True)
    return cache_directory


def create_home(directory, render_cache):
    directory.mkdir(exist_ok=True)
    (directory / "cache").symlink_to(render_cache)
    return directory


@pytest.fixture(autouse=True)
def home(tmp_path, render_cache, monkeypatch):
    """An empty `VECSTUDY_HOME` for each test. Its name contains spaces and non-ASCII characters."""
    home_directory = create_home(tmp_path / "données à moi", render_cache)
    monkeypatch.setenv("VECSTUDY_HOME", str(home_directory))
    return home_directory


@pytest.fixture(autouse=True)
def in_process_workers(request, monkeypatch):
    """Run workers in the test process: importing PyTorch in a subprocess takes longer than a `smoke` run."""

    def run_worker(worker):
        worker()
        return executors.WorkerHandle(lambda: True, lambda: None, lambda: None)

    if not request.node.get_closest_marker("processes"):
        monkeypatch.setattr(executors, "_launch_subprocess", run_worker)
        monkeypatch.setattr(package_code, "find_patch", lambda: None)  # in-process workers inherit monkeypatches


def run_cli(*arguments, ok=True, input=""):
    """Run the CLI in this process, assert success or failure according to `ok`, and return stdout and stderr."""
    stdout, stderr, exit_code = io.StringIO(), io.StringIO(), 0
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        patch.setattr(sys, "argv", ["vecstudy", *map(str, arguments)])
        patch.setattr(sys, "stdin", io.StringIO(input))
        try:
            main()
        except SystemExit as system_exit:
            exit_code = system_exit.code
    result = SimpleNamespace(stdout=stdout.getvalue(), stderr=stderr.getvalue() + str(exit_code or ""))
    assert (not exit_code) == ok, result.stdout + result.stderr
    return result


def run_cli_process(*arguments, ok=True, **options):
    command = [sys.executable, "-m", "vecstudy", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, input="", **options)
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def start_cli_process(*arguments):
    """Start the CLI as a background process in a new process group."""
    command = [sys.executable, "-m", "vecstudy", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def wait_until(condition):
    """Poll `condition` until it is true. The 300 s timeout only turns a hang into a failure."""
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def make_smoke_spec(family="beta-tcvae", size=1, **options):
    return make_spec("smoke", family, size, **options)


def make_synthetic_codes(rows=1500, sizes=(4, 3, 5), noise=0.3, seed=0):
    """Return noisy codes with one unit per factor, and the factors. Both have shape [rows, len(sizes)]."""
    rng = np.random.default_rng(seed)
    factors = rng.integers(sizes, size=(rows, len(sizes)))
    return factors + noise * rng.normal(size=factors.shape), factors


def write_squares_dataset(path, side=24, shift=0, **extra):
    """Write a custom dataset of 1,200 grayscale images of a square to `path`. Return its images and factors."""
    factors = np.indices((10, 10, 3, 4)).reshape(4, -1).T
    images = np.zeros((len(factors), side, side + 4), np.uint8)
    for image, (x, y, size, gray) in zip(images, factors, strict=True):
        image[y : y + 4 + 3 * size, x : x + 4 + 3 * size] = 100 + 40 * gray + shift
    np.savez(path, **{"images": images, "factors": factors, "factor_names": ["x", "y", "size", "grey"]} | extra)
    return images, factors


@pytest.fixture(scope="session")
def published_site(tmp_path_factory, render_cache):
    """The directory of a site built as by `make book`."""
    directory = tmp_path_factory.mktemp("published")
    home = create_home(directory / "home", render_cache)
    result = run_cli_process("book", "--out", directory / "site", env=os.environ | {"VECSTUDY_HOME": str(home)})
    assert " warns: " not in result.stderr and not (home / "runs").exists(), "it trains no run, and no notebook warns"
    return directory / "site"
