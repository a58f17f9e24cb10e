"""Experiment designs: the grids of configurations that a chapter defines from its notebook parameters."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from vecstudy import parameters
from vecstudy.datasets.splits import SPLITS, TEST_MASK_FUNCTIONS
from vecstudy.errors import StudyError, check_choice, validate_int
from vecstudy.importers.image_directory import reuse_scans
from vecstudy.importers.loading import open_dataset
from vecstudy.metrics.protocol import LABELS
from vecstudy.metrics.score_functions import is_custom_score, resolve_scores
from vecstudy.models import ENCODERS
from vecstudy.models.encoder import Encoder
from vecstudy.profiles import PROFILES, Profile, get_profile
from vecstudy.settings import SETTINGS
from vecstudy.spec import FIRST_FRESH_SPLIT, Spec
from vecstudy.store.run_store import SHIPPED_DIRECTORY, is_shipped, read_planned_keys
from vecstudy.sweep import specs

MIN_RUN_COUNT = 3  # runs per configuration that "auto" requires of a profile
AUTO_PROFILES = ("gpu", "desktop", "laptop")  # in order of preference. The last is the fallback.


@dataclass
class Configuration:
    """A set of runs that differ only in their seeds."""

    options: dict[str, Any]  # for `make_spec`
    requested_run_count: int | None  # the notebook parameter `runs`
    run_count_by_profile: dict[str, int]  # the chapter's overrides of `Profile.run_count`
    priority: int
    is_optional: bool
    fresh_run_count: int = 0  # runs on fresh splits, if the profile has such splits
    defer_fresh: bool = False
    is_shipped_only: bool = False

    def get_run_numbers(self, profile: Profile) -> tuple[list[int], int]:
        """Return the run numbers in `profile`, and the minimum run count that a figure requires."""
        first_count = self.run_count_by_profile.get(profile.name, profile.run_count)
        fresh_count = self.fresh_run_count if profile.has_fresh_splits else 0
        if self.requested_run_count and (first_count or fresh_count):
            first_count, fresh_count = (self.requested_run_count, 0) if first_count else (0, self.requested_run_count)
        run_numbers = [*range(first_count), *range(FIRST_FRESH_SPLIT, FIRST_FRESH_SPLIT + fresh_count)]
        return run_numbers, self.requested_run_count or MIN_RUN_COUNT

    def make_spec(self, profile: str, run_number: int) -> Spec:
        options: dict[str, Any] = PROFILES[profile].get_seeds(run_number) | self.options
        return specs.make_spec(profile, **options)


@dataclass
class ParameterGrid:
    """An iterable of specs that all have one profile. Concatenate the grids of one figure with `+`."""

    profile: str
    configurations: list[Configuration] = field(default_factory=list)

    def __add__(self, other: "ParameterGrid") -> "ParameterGrid":
        return ParameterGrid(self.profile, self.configurations + other.configurations)

    def __iter__(self) -> Iterator[Spec]:
        return (spec for *_, spec in self._list_runs())

    def _is_available(self, profile_name: str) -> bool:
        """Whether the profile ships, or plans to ship, the minimum run count of each configuration."""
        if not (SHIPPED_DIRECTORY / profile_name).is_dir():
            return False
        is_empty = True
        for configuration in self.configurations:
            run_numbers, required_count = configuration.get_run_numbers(PROFILES[profile_name])
            for spec in (
                configuration.make_spec(profile_name, run_number) for run_number in run_numbers[:required_count]
            ):
                if is_shipped(spec) or spec.key in read_planned_keys(profile_name):
                    is_empty = False
                elif not configuration.is_shipped_only:
                    return False
        return not is_empty

    @reuse_scans()
    def _list_runs(self) -> list[tuple[Configuration, int, Spec]]:
        selected_runs = []
        is_auto = self.profile == "auto"
        profile = get_profile(
            next(filter(self._is_available, AUTO_PROFILES), AUTO_PROFILES[-1]) if is_auto else self.profile
        )
        for configuration in self.configurations:
            if configuration.is_optional and configuration.options["dataset"] not in profile.datasets:
                continue
            run_numbers, required_count = configuration.get_run_numbers(profile)
            for index, run_number in enumerate(run_numbers):
                spec = configuration.make_spec(profile.name, run_number)
                is_required = index < required_count and spec.key not in read_planned_keys(profile.name)
                if is_shipped(spec) or (not configuration.is_shipped_only and (not is_auto or is_required)):
                    selected_runs.append((configuration, run_number, spec))
        return selected_runs

    def list_labeled_specs(self) -> list[tuple[dict[str, Any], Spec]]:
        """Return `(options, spec)` for each run, where `options` are the settings that it was requested with."""
        return [(configuration.options, spec) for configuration, _, spec in self._list_runs()]


@reuse_scans()
def order_specs(grids: Iterable[ParameterGrid]) -> list[Spec]:
    """Return the distinct specs of `grids` in breadth-first order.

    Runs on fresh splits come first: three per configuration of priority 1, and then five per configuration. The first
    splits follow: three runs per configuration except the controls, and then five per configuration. The remaining runs
    on fresh splits precede any sixth run on the first splits, unless `defer_fresh` is set.
    """

    def get_sort_key(run: tuple[Configuration, int, Spec]) -> tuple[int, int, int]:
        configuration, run_number, _ = run
        priority, index = configuration.priority, run_number % FIRST_FRESH_SPLIT
        if run_number >= FIRST_FRESH_SPLIT:
            stage = 5 if configuration.defer_fresh else 4 if index >= 5 else int(index >= MIN_RUN_COUNT or priority > 1)
        else:
            stage = 5 if index >= 5 else 2 + int(index >= MIN_RUN_COUNT or priority > 2)
        return stage, priority, index

    return list(
        dict.fromkeys(
            spec for *_, spec in sorted((run for grid in grids for run in grid._list_runs()), key=get_sort_key)
        )
    )


class Design:
    """The settings that all of a chapter's runs share, from which `grid` builds sets of runs.

    Args:
        profile: `smoke`, `laptop`, `desktop`, `gpu`, `paper` or `auto`. For each grid, `auto` selects the largest
            profile that ships its runs or plans to, and otherwise `laptop`. It omits planned runs that are not yet
            shipped.
        runs: The number of runs per configuration. None selects the profile's or the grid's count.
        **shared: Run settings, such as `dataset`, `steps` or `gamma`. Each applies to the families that accept it. None
            selects the profile's value.
    """

    def __init__(self, profile: str = "auto", runs: int | None = None, **shared: Any):
        check_choice("profile", profile, ["auto", *PROFILES])
        self.profile, self.runs = profile, None if runs is None else validate_int("runs", runs, 1)
        self.shared_settings = {name: value for name, value in shared.items() if value is not None}
        self.model_settings: dict[str, Any] = {}  # for the models that declare them

    @classmethod
    def from_namespace(cls, notebook: dict[str, Any]) -> "Design":
        """Create a design from the parameters of a notebook.

        Args:
            notebook: The notebook's `globals()`.

        Returns:
            A design with the notebook's `profile`, `runs`, shared run settings and custom model `settings`.

        Raises:
            StudyError: If a parameter is invalid, or papermill injected one that the notebook does not declare.
        """
        parameters.check_injected(notebook)
        for name in ("sizes", "gammas", "values", "families", "scores"):
            if name in notebook and not len(notebook[name]):
                raise StudyError(f"{name} is empty; give at least one value.")
        if "vector_size" in notebook and "vary" not in notebook:
            validate_int("vector_size, the D of the vector models,", notebook["vector_size"], 2)
        model_settings = parameters.parse_settings(notebook.get("settings", ()))
        families = [*notebook.get("families", ()), *notebook.get("models", ()), *(notebook.get("encoders") or ())]
        for name in model_settings:
            check_choice(
                "model setting",
                name,
                [setting_name for family in families for setting_name in specs.resolve_model_class(family).settings],
            )
        shared_names = ["profile", "runs", *(name for name, setting in SETTINGS.items() if setting.is_shared)]
        shared = {name: notebook[name] for name in shared_names if name in notebook}
        design = cls(**shared)
        design.model_settings = model_settings
        return design

    @property
    def datasets(self) -> Sequence[str]:
        """The `dataset` parameter as a list, or else all datasets of the profile."""
        dataset = self.shared_settings.get("dataset")
        return [dataset] if dataset else PROFILES["desktop" if self.profile == "auto" else self.profile].datasets

    def filter_families(self, setting: str, families: Sequence[str]) -> list[str]:
        """Return the `families` that accept `setting`."""
        return [family for family in families if specs.accepts_setting(family, setting)]

    def filter_splits(self, splits: Sequence[str]) -> list[str]:
        """Return `splits` without the named splits that the first dataset lacks."""
        scene = open_dataset(self.datasets[0]).scene
        return [split for split in splits if split not in SPLITS[1:] or (scene, split) in TEST_MASK_FUNCTIONS]

    def grid_encoders(self, encoders: Sequence[str] | None, **options: Any) -> ParameterGrid:
        """Build the `grid` of `encoders`. None selects the built-in ones' shipped runs, which need no extra library."""
        families = list(ENCODERS if encoders is None else encoders)
        for family in families:
            if not issubclass(specs.resolve_model_class(family), Encoder):
                raise StudyError(f"`encoders` takes {', '.join(ENCODERS)} or a vecstudy.Encoder; got {family}.")
        return self.grid(family=families, shipped_only=encoders is None, **options)

    def validate_ablation(self, setting: str, families: Sequence[str], scores: Sequence[str]) -> None:
        """Raise `StudyError` if one of `families` lacks `setting`, `setting` is also fixed, or a score is unknown."""
        for family in families:
            setting_names = [*SETTINGS, *specs.resolve_model_class(family).settings]
            check_choice(f"setting of {family}", setting, [name for name in setting_names if name != "split_seed"])
        fixed_settings = self.shared_settings | self.model_settings
        if setting in fixed_settings and (setting, fixed_settings[setting]) != ("gamma", SETTINGS["gamma"].default):
            raise StudyError(f"{setting} is what varies, so give it in `values` alone.")
        self.validate_scores(scores)

    def validate_scores(self, scores: Sequence[str]) -> None:
        """Raise `StudyError` if one of `scores` is unknown, or is a custom score that cannot be imported."""
        for score in (score for score in scores if not is_custom_score(score)):
            check_choice("score", score, LABELS)
        resolve_scores(scores, LABELS)

    def grid(
        self,
        *,
        more: dict[str, int] | None = None,
        fresh: int = 0,
        defer_fresh: bool = False,
        priority: int = 2,
        optional: bool = False,
        shipped_only: bool = False,
        **axes: Any,
    ) -> ParameterGrid:
        """Build the Cartesian product of `axes`, under the design's shared settings.

        Args:
            more: The number of runs per configuration, by profile name. It overrides the profile's count.
            fresh: The number of additional runs on fresh splits, which only `desktop` has. If the design has `runs`,
                only the first splits are used, unless `more` sets their count to 0.
            defer_fresh: Schedule the runs on fresh splits last in a sweep.
            priority: The order in a sweep, 1 first. The controls have 3, and start after the others have five runs.
            optional: Leave the grid empty in a profile that lacks its `dataset`.
            shipped_only: Omit the runs that are not shipped, instead of training them.
            **axes: Run settings, each a value or a list, tuple or range of values. `family` is required.

        Returns:
            An iterable of `Spec` objects for `vecstudy.runs`. Grids can be concatenated with `+`.
        """
        axis_values = {
            name: value if isinstance(value, list | tuple | range) else [value] for name, value in axes.items()
        }
        if "family" not in axis_values:
            raise StudyError("A grid needs a `family`, or a list of them.")
        grid = ParameterGrid(self.profile)
        for values in itertools.product(*axis_values.values()):
            options: dict[str, Any] = dict(zip(axis_values, values, strict=True))
            family, variant = options["family"], options.get("variant", "standard")
            shared = {
                name: value
                for name, value in self.shared_settings.items()
                if specs.accepts_setting(family, name, variant)
            }
            declared_settings = specs.resolve_model_class(family, variant).settings
            shared |= {name: value for name, value in self.model_settings.items() if name in declared_settings}
            configuration = Configuration(
                shared | options, self.runs, more or {}, priority, optional, fresh, defer_fresh, shipped_only
            )
            grid.configurations.append(configuration)
        return grid
