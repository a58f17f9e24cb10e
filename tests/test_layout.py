"""Each layer of the package imports only earlier layers, and only the CLI imports `vecbook`."""

import ast

import pytest

from vecstudy.versioning.package_code import PACKAGE_DIRECTORY

FOUNDATION = "errors log locks paths atomic_io serialization precision cpu parameters spec settings versioning"
LAYERS = [
    *FOUNDATION.split(),
    *["datasets", "importers", "models", "profiles", "training", "metrics", "store", "sweep"],
    *[
        "trained_run",
        "code_scores",
        "run_listing",
        "comparison",
        "api",
        "reproduction",
        "study",
        "plotting",
        "__init__",
        "cli",
        "__main__",
    ],
]


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize(
    "layer", [path.stem for path in sorted(PACKAGE_DIRECTORY.iterdir()) if path.stem != "__pycache__"]
)
def test_imports_follow_layer_order(layer):
    paths = [*PACKAGE_DIRECTORY.glob(f"{layer}.py"), *PACKAGE_DIRECTORY.glob(f"{layer}/**/*.py")]
    names = {name for path in paths for name in list_imports(path)}
    imported_layers = {name.split(".")[1] for name in names if name.startswith("vecstudy.")}
    assert imported_layers <= set(LAYERS[: LAYERS.index(layer) + 1])
    assert layer == "cli" or not any(name.startswith("vecbook") for name in names)
