"""Format numbers, names and provenance as text."""

import re
from collections.abc import Iterable

import pandas as pd

from vecbook.frames import get_factor_scores
from vecstudy.datasets.split_expressions import is_rule
from vecstudy.metrics.protocol import SCORING
from vecstudy.spec import Spec
from vecstudy.store.dataframe import get_averaged_factors
from vecstudy.store.run_store import is_shipped

DATASET_NAMES = {
    "shapes3d-replica": "the Shapes3D replica",
    "mpi3d-replica": "the MPI3D replica",
    "shapes3d": "Shapes3D",
    "mpi3d": "MPI3D",
    "cars3d": "real Cars3D",
    "dsprites": "dSprites",
}
INTERVAL_PATTERN = r"\[[+−][\d.]+, [+−][\d.]+\]"  # matches the interval in `str(Effect)`


def join_with_and(items: Iterable[object], conjunction: str = "and") -> str:
    words = [str(item) for item in items]
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def make_slug(text: str) -> str:
    """Convert `text` to lowercase words joined by hyphens, for anchors and file names."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def format_number(value: float) -> str:
    return "undefined" if pd.isna(value) else f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")


def format_range(values: pd.Series) -> str:
    """Format as "0.40 to 0.90", or as one number if the minimum and maximum round to the same value."""
    return " to ".join(dict.fromkeys([format_number(values.min()), format_number(values.max())]))


def format_mean_std(values: pd.Series) -> str:
    """Format as mean ± standard deviation, ignoring missing values."""
    values = values.dropna()
    std_suffix = f"\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}{values.std():.2f}" if len(values) > 1 else ""
    return format_number(values.mean()) + std_suffix if len(values) else "–"


def format_effect(effects: pd.DataFrame) -> str:
    """Format the first row of `effects` as "+0.38 [+0.24, +0.53]". With one split, the interval is omitted."""
    return str(effects["effect"].iloc[0]).removesuffix(" (no interval)") if len(effects) else "undefined"


def format_change(effects: pd.DataFrame) -> str:
    """Format as "from 0.40 to 0.90": the unweighted means of the columns `baseline_mean` and `mean`."""
    return f"from {format_number(effects['baseline_mean'].mean())} to {format_number(effects['mean'].mean())}"


def format_count(counts: Iterable[int], noun: str) -> str:
    """Format the range of `counts` as "1 split" or "5 to 10 splits"."""
    values = list(counts) or [0]
    return f"{' to '.join(dict.fromkeys(map(str, (min(values), max(values)))))} {noun}{'s' * (max(values) != 1)}"


def format_factor(name: str) -> str:
    return name.replace("_", " ")


def format_dataset_name(name: str) -> str:
    """Return the dataset's display name without its article, such as "Shapes3D replica"."""
    return DATASET_NAMES.get(name, name).removeprefix("the ")


def describe_datasets(runs: pd.DataFrame) -> str:
    return join_with_and(DATASET_NAMES.get(name, name) for name in runs["dataset"].unique())


def describe_runs(runs: pd.DataFrame) -> str:
    """Name the datasets and profiles of `runs`, as in "the Shapes3D replica (laptop profile)"."""
    groups = runs.groupby("profile", sort=False)
    return join_with_and(f"{describe_datasets(group)} ({profile} profile)" for profile, group in groups)


def describe_evidence(rows: pd.DataFrame) -> str:
    """Describe effects or runs, as in "Shapes3D replica; 5 to 10 splits." Profiles other than `desktop` are named."""
    split_counts = (
        rows["splits"] if "splits" in rows else rows.groupby(["dataset", "method", "split"])["split_seed"].nunique()
    )
    dataset_names = ", ".join(map(format_dataset_name, rows["dataset"].unique()))
    profiles = [f"{profile} profile" for profile in rows["profile"].unique() if profile != "desktop"]
    return "; ".join([dataset_names, *profiles, format_count(split_counts, "split")]) + "."


def describe_split(name: str) -> str:
    """Quote a split expression verbatim, or describe a named split, as in "the range split's region"."""
    return f"“{name}”" if is_rule(name) else f"the {name} split's region"


def describe_averaged_factors(runs: pd.DataFrame, score: str) -> str:
    """List the factors over which `score` ("r2" or "acc") is averaged in `runs`."""
    completed_runs = runs[runs["status"] == "done"]
    factor_scores = get_factor_scores(completed_runs, score).dropna(axis=1, how="all")
    names = [name for name in factor_scores if name in get_averaged_factors(score, completed_runs["record"].iloc[0])]
    return join_with_and(map(format_factor, names)) or "no factor"


def describe_provenance(runs: pd.DataFrame) -> str:
    runs = runs.drop_duplicates("key")
    if runs.empty:
        return "No run finished."
    steps = join_with_and(f"{count:,}" for count in sorted(runs["steps"].unique()) if count)
    failed_count = int((runs["status"] == "failed").sum())
    local_records = runs.loc[runs["origin"] == "local", "record"]
    retrained_count = sum(is_shipped(Spec(**record["spec"])) for record in local_records)
    excluded_count = max(record.get("excluded_test_rows", 0) for record in runs["record"])
    parts = [
        f"{len(runs)} run{'s' * (len(runs) != 1)} on {describe_runs(runs)}",
        f"{steps} steps" if steps else "no training",
    ]
    splits = [f"“{name}”" if is_rule(name) else name for name in runs["split"].unique()]
    parts += [f"split: {join_with_and(splits)}"] * (splits != ["random"])
    parts += [f"{retrained_count} trained again here, in place of shipped runs"] * bool(retrained_count)
    parts += [f"{failed_count} diverged and have no scores"] * bool(failed_count)
    parts += [f"up to {excluded_count:,} test images equal a training image and are left out"] * bool(excluded_count)
    parts += [f"scoring {join_with_and(sorted(runs['scoring'].unique()))}"] * bool(runs["scoring"].min() < SCORING)
    return " ".join(["; ".join(parts) + ".", *describe_undefined_scores(runs[runs["status"] == "done"])])


def describe_undefined_scores(completed_runs: pd.DataFrame) -> list[str]:
    reasons = sorted({reason for record in completed_runs["record"] if (reason := record.get("undefined"))})
    sentences = [f"Disentanglement is undefined where {' or '.join(reasons)}."] * bool(reasons)
    if completed_runs["r2"].isna().any():
        sentences.append("R² is undefined where its factors are text, or constant in the test rows.")
    if completed_runs["acc"].isna().any():
        sentences.append("ACC is undefined where it has no factor whose test values all occur in training.")
    if (completed_runs["swap"].isna() & (completed_runs["steps"] > 0) & (completed_runs["scoring"] > 1)).any():
        sentences.append("The swap score is undefined where no two images differ in one factor alone.")
    return sentences
