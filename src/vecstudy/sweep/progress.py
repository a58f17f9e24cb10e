"""Progress reporting for sweeps."""

import contextlib
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from vecstudy.log import logger
from vecstudy.spec import Spec
from vecstudy.store.run_store import Store
from vecstudy.sweep import cost_model


class ProgressMonitor(contextlib.ExitStack):
    """A progress bar that polls the store, so it covers both local and remote workers."""

    def __init__(self, missing_specs: list[Spec], store: Store, costs: cost_model.CostModel, estimated_seconds: float):
        super().__init__()
        self.missing_specs, self.store, self.estimated_seconds = missing_specs, store, estimated_seconds
        self.seconds_by_spec = {spec: costs.estimate_seconds([spec]) for spec in missing_specs}
        self.start_time = self.last_log_time = time.time()
        self.initial_fraction = self._get_completed_fraction()
        console = Console(stderr=True)
        self.is_interactive = console.is_terminal or console.is_jupyter
        columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"))
        self.bar = self.enter_context(
            Progress(*columns, console=console, disable=not self.is_interactive, transient=True)
        )
        self.task_id = self.bar.add_task("", total=1)

    def _get_completed_fraction(self) -> float:
        remaining_seconds = 0.0
        started_keys = {path.stem for path in (self.store.root / "unfinished").glob("*.step")}
        for spec in self.missing_specs:
            step = 0
            if spec.key in started_keys:
                with contextlib.suppress(OSError, ValueError):  # the file is being rewritten or was just deleted
                    step = int(self.store.get_checkpoint_path(spec, ".step").read_text())
            remaining_seconds += self.seconds_by_spec[spec] * (1 - 0.85 * step / max(1, cost_model.count_steps(spec)))
        return 1 - remaining_seconds / sum(self.seconds_by_spec.values())

    def poll_store(self) -> bool:
        """Update `missing_specs` and the bar from the store. Return whether any run is still missing."""
        stored_keys = {
            path.stem
            for profile in {spec.profile for spec in self.missing_specs}
            for path in (self.store.user_directory / profile).glob("*.json")
        }
        self.missing_specs = [spec for spec in self.missing_specs if spec.key not in stored_keys]
        fraction, elapsed_seconds = self._get_completed_fraction(), time.time() - self.start_time
        # `estimated_seconds` is a prior with the weight of 10 seconds of observation, which stabilizes early estimates.
        speed = (max(0, fraction - self.initial_fraction) + 10 / self.estimated_seconds) / (elapsed_seconds + 10)
        run_count = len(self.seconds_by_spec)
        description = (
            f"{run_count - len(self.missing_specs)}/{run_count} runs, {format_duration((1 - fraction) / speed)} left"
        )
        self.bar.update(self.task_id, completed=fraction, description=description)
        if not self.is_interactive and time.time() - self.last_log_time > 30:
            self.last_log_time = time.time()
            logger.info(f"{fraction:.0%}: {description}")
        return bool(self.missing_specs)


def format_duration(seconds: float) -> str:
    """Format `seconds` in days, hours, minutes or seconds."""
    for unit, unit_seconds, minimum in (("days", 86400, 2), ("hours", 3600, 1.5), ("minutes", 60, 1.5)):
        if seconds >= minimum * unit_seconds:
            return (
                f"{seconds / unit_seconds:,.0f} {unit}"
                if seconds >= 10 * unit_seconds
                else f"{seconds / unit_seconds:.1f} {unit}"
            )
    return f"{seconds:.0f} seconds"
