"""The full study: the experiments in the design cells of all chapters."""

import re
from typing import Any

import pandas as pd

from vecstudy.api import runs
from vecstudy.errors import check_choice
from vecstudy.importers.image_directory import reuse_scans
from vecstudy.log import logger
from vecstudy.parameters import convert_parameters
from vecstudy.spec import Spec
from vecstudy.sweep import notebook_cells
from vecstudy.sweep.design import ParameterGrid, order_specs


class Study:
    """The experiments of all chapters, under one set of notebook parameters.

    Args:
        profile: `smoke`, `laptop`, `desktop`, `gpu`, `paper` or `auto`. With `auto`, the runs on each dataset come from
            the largest profile that ships them or plans to, and otherwise from `laptop`.
        **parameters: Notebook parameters, such as `dataset`, `runs` or `families`. Each is passed to the chapters that
            declare it.
    """

    def __init__(self, profile: str = "auto", **parameters: Any):
        types = notebook_cells.get_parameter_types(*notebook_cells.list_design_notebooks())
        self.profile, self.parameters = profile, convert_parameters(parameters, types)

    def load_experiments(self, *names: str) -> dict[str, list[ParameterGrid]]:
        """Return the grids of the experiments `names`, or of all. Only the chapters that define them are executed."""
        experiments: dict[str, list[ParameterGrid]] = {}
        used_parameters = set()
        for chapter in notebook_cells.list_design_notebooks():
            if not names or set(names) & set(
                re.findall(r"^(\w+) =", notebook_cells.get_tagged_code(chapter, "design"), re.MULTILINE)
            ):
                experiments |= notebook_cells.load_experiments(chapter, self.parameters | {"profile": self.profile})
                used_parameters |= set(notebook_cells.get_parameter_types(chapter))
        for name in set(names) - set(experiments):
            check_choice("experiment", name, self.load_experiments())
        for name in set(self.parameters) - used_parameters:
            logger.warning(f"The parameter {name} plays no part in {', '.join(names)}.")
        return {name: experiments[name] for name in names or experiments}

    @reuse_scans()
    def _plan_runs(self, experiments: dict[str, list[ParameterGrid]]) -> list[Spec]:
        """With the profile "auto", all runs on one dataset come from the same profile."""
        grid_by_dataset: dict[object, ParameterGrid] = {}
        for grid in (grid for grids in experiments.values() for grid in grids):
            for configuration in grid.configurations:
                dataset = configuration.make_spec("laptop" if self.profile == "auto" else self.profile, 0).dataset
                grid_by_dataset.setdefault(dataset, ParameterGrid(self.profile)).configurations.append(configuration)
        return order_specs(grid_by_dataset.values())

    @reuse_scans()
    def list_specs(self, *experiments: str) -> list[Spec]:
        """List the runs of `experiments`, without training.

        Args:
            *experiments: Experiment names, such as `table1` or `size_sweep`. The default is all of them.

        Returns:
            The specs in sweep order. It is breadth first, so a partial sweep covers the study with fewer runs per
            configuration.
        """
        return self._plan_runs(self.load_experiments(*experiments))

    def load_book_runs(self) -> pd.DataFrame:
        """Return the table of the runs that the chapters show. With "auto", each grid selects its profile."""
        return runs(order_specs(grid for grids in self.load_experiments().values() for grid in grids))

    def frame(self, *experiments: str, yes: bool = False) -> pd.DataFrame:
        """Train the missing runs of `experiments`, and return a table of all of their runs.

        Args:
            *experiments: Experiment names, such as `table1` or `size_sweep`. The default is all of them.
            yes: Skip the confirmation prompt for training that is estimated at over 30 minutes.

        Returns:
            The table of `vecstudy.runs`, with one Boolean column per experiment that marks the experiment's runs.
        """
        grids_by_experiment = self.load_experiments(*experiments)
        table = runs(self._plan_runs(grids_by_experiment), yes=yes)
        for name, grids in grids_by_experiment.items():
            profile_grids = (
                ParameterGrid(profile, grid.configurations) for profile in table["profile"].unique() for grid in grids
            )
            table[name] = table["key"].isin([spec.key for grid in profile_grids for spec in grid])
        return table
