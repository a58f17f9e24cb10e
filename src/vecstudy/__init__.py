"""An independent reproduction of "Vector-based Representation is the Key" (arXiv 2305.18063)."""

import importlib
from typing import Any

from vecstudy.versioning.import_tracker import install_tracker

__version__ = "0.2.0"

# The module and attribute of each public name. Imports are lazy, so `vecstudy --help` does not import PyTorch.
_PUBLIC = {
    "Design": ("sweep.design", "Design"),
    "Encoder": ("models.encoder", "Encoder"),
    "Model": ("models.base", "Model"),
    "Spec": ("spec", "Spec"),
    "Study": ("study", "Study"),
    "StudyError": ("errors", "StudyError"),
    "VAE": ("models.vae", "VAE"),
    "compare": ("comparison", "compare"),
    "evaluate": ("metrics.evaluate", "evaluate"),
    "heatmap": ("plotting", "plot_heatmap"),
    "load_dataset": ("importers.loading", "load_dataset"),
    "load_run": ("api", "load_run"),
    "loss_curves": ("plotting", "plot_loss_curves"),
    "make_split": ("api", "make_split"),
    "reproduce": ("reproduction", "reproduce"),
    "results": ("run_listing", "results"),
    "runs": ("api", "runs"),
    "train": ("api", "train"),
}
__all__ = list(_PUBLIC)
install_tracker()


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'vecstudy' has no attribute {name!r}")
    module_name, attribute = _PUBLIC[name]
    return getattr(importlib.import_module(f"vecstudy.{module_name}"), attribute)
