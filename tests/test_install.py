"""The pinned requirements and the PyTorch build that `make` installs."""

import os
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
PINNED_VERSIONS = dict(
    line.split("==") for line in (ROOT / "requirements.txt").read_text().splitlines() if line[0] != "#"
)


def test_pinned_packages_are_installed_and_support_minimum_python():
    minimum_python = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"].removeprefix(
        ">="
    )
    for name, version in PINNED_VERSIONS.items():
        package_metadata = metadata.metadata(name)
        assert package_metadata["Version"].partition("+")[0] == version, f"{name} is not installed as it is pinned"
        assert f"{minimum_python}.0" in SpecifierSet(package_metadata.get("Requires-Python", "")), name


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have one build")
@pytest.mark.parametrize("has_gpu", [True, False])
def test_cpu_torch_script_requests_cpu_build_only_without_gpu_and_tolerates_failure(has_gpu, tmp_path):
    for name, script in {"nvidia-smi": f"exit {int(not has_gpu)}", "python": 'echo "$@"; exit 1'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = subprocess.run(["sh", "scripts/cpu-torch.sh"], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and (f"/whl/cpu torch=={PINNED_VERSIONS['torch']}" in result.stdout) != has_gpu
