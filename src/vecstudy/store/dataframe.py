"""Convert records to a DataFrame with one row per run."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from vecstudy.metrics.protocol import SCORES, SCORING
from vecstudy.settings import SETTINGS
from vecstudy.spec import ENCODER_VARIANT, Record, is_custom_family
from vecstudy.store.migrations import get_scoring_version
from vecstudy.store.run_store import get_origin

IDENTITY_COLUMNS = (
    "profile",
    "dataset",
    "family",
    "vector_size",
    "gamma",
    "variant",
    "split",
    "split_seed",
    "seed",
    "steps",
)
MEASUREMENT_COLUMNS = (
    "unit_dci",
    "first_share",
    "factor_vae_rescaled",
    "beta_vae_rescaled",
    "r2_nonlinear",
    "acc_nonlinear",
    "train_error",
    "test_error",
    "learned",
)
METADATA_COLUMNS = (
    "status",
    "method",
    "units",
    "learning_rate",
    "labels",
    "train_seconds",
    "score_seconds",
    "hardware",
    "precision",
    "key",
    "swap",
    "learned_least",
    "scoring",
    "model",
)
EXTRA_READOUT_COLUMNS = ("r2_spline", "acc_spline", "r2_paper_grid", "acc_paper_grid")
EXTRA_SETTING_COLUMNS = (
    *(name for name in SETTINGS if name not in (*IDENTITY_COLUMNS, *METADATA_COLUMNS)),
    "recipe",
    "data_version",
)
FAMILY_NAMES = {
    "ae": "AE",
    "beta-tcvae": "β-TCVAE",
    "factorvae": "FactorVAE",
    "sae": "SAE",
    "vct": "VCT",
    "ideal": "Ideal",
}
BASELINE_NAMES = {"untrained": "untrained encoder", "pixel-pca": "PCA of pixels"}


def get_averaged_factors(score: str, record: Record) -> list[str]:
    """Return the names of the factors that `score` averages over in `record`."""
    names, regressed = record.get("factor_names", []), record.get("regressed")
    if not regressed or not score.startswith(("r2", "acc")):
        return names
    return [name for name in names if (name in regressed) == score.startswith("r2")]


def get_reconstruction_scores(record: Record) -> dict[str, float]:
    """Return, by factor name, the fraction of its effect that is reconstructed. Undefined scores are omitted."""
    pairs = zip(record.get("factor_names", ()), record.get("reconstruction", {}).get("per_factor", ()), strict=False)
    return {name: score for name, score in pairs if score is not None}


def _record_to_row(record: Record) -> dict[str, Any]:
    reconstruction_scores = get_reconstruction_scores(record)
    variance_fractions = [fraction for fraction in record.get("first_share", ()) if fraction is not None]
    discriminator_widths = record["spec"].get("net", {}).get("critic")
    paper_grid = record.get("paper_grid") or record["scores"]  # the only penalty grid before scoring 3
    return {
        **{f"settings.{name}": value for name, value in record["spec"].get("settings", {}).items()},
        **{"width": 1.0, "warmup_steps": 0} | record["spec"],
        **(
            {"discriminator_width": discriminator_widths[0], "discriminator_depth": len(discriminator_widths)}
            if discriminator_widths
            else {}
        ),
        **record["scores"],
        **record["environment"],
        **{f"{name}_rescaled": value for name, value in record.get("rescaled", {}).items()},
        **{f"{name}_nonlinear": value for name, value in record.get("nonlinear", {}).items()},
        **{f"{name}_spline": value for name, value in record.get("spline", {}).items()},
        **{f"{name}_paper_grid": value for name, value in paper_grid.items()},
        **{f"{name}_seconds": value for name, value in record["seconds"].items()},
        **{f"{subset}_error": record.get("reconstruction", {}).get(subset) for subset in ("train", "test")},
        **{name: record.get(name) for name in ("unit_dci", "swap", "status", "key")},
        "first_share": np.mean(variance_fractions) if variance_fractions else None,
        "learned": np.median(list(reconstruction_scores.values())) if reconstruction_scores else None,
        "learned_least": min(
            (
                reconstruction_scores[name]
                for name in get_averaged_factors("r2", record)
                if name in reconstruction_scores
            ),
            default=None,
        ),
        "scoring": get_scoring_version(record),
        "origin": get_origin(record),
        "record": record,
    }


def _add_model_names(rows: list[dict[str, Any]]) -> None:
    """Set `method` and `model`. A custom model's ambiguous name is replaced by its family, and then also its recipe."""

    def get_name(row: dict[str, Any]) -> str:
        family = row["family"]
        return row["record"].get("display_name") or FAMILY_NAMES.get(family) or family.rpartition(":")[2]

    custom_names = {(row["family"], row["recipe"]): get_name(row) for row in rows if is_custom_family(row["family"])}
    builtin_names = {get_name(row) for row in rows if not is_custom_family(row["family"])}
    all_names = [*builtin_names.union(FAMILY_NAMES.values(), BASELINE_NAMES.values()), *custom_names.values()]
    custom_families = [family for family, _ in custom_names]
    for row in rows:
        family, name = row["family"], get_name(row)
        if is_custom_family(family) and all_names.count(name) > 1:
            name = family if custom_families.count(family) == 1 else f"{family} ({row['recipe'][:6]})"
        row["method"] = "vec-" * (row["vector_size"] > 1 and row["variant"] != ENCODER_VARIANT) + name
        row["model"] = BASELINE_NAMES.get(row["variant"], name)


def records_to_frame(records: Iterable[Record]) -> pd.DataFrame:
    """Return one row per record. The `record` column holds the full record, for matrices and curves."""
    rows = list(map(_record_to_row, records))
    _add_model_names(rows)
    custom_setting_columns = sorted({name for row in rows for name in row if name.startswith("settings.")})
    runs = pd.DataFrame(
        rows,
        columns=[
            *IDENTITY_COLUMNS,
            *SCORES,
            *MEASUREMENT_COLUMNS,
            *METADATA_COLUMNS,
            *EXTRA_SETTING_COLUMNS,
            *EXTRA_READOUT_COLUMNS,
            "origin",
            *custom_setting_columns,
            "record",
        ],
    )
    return runs.astype(
        dict.fromkeys((*SCORES, *MEASUREMENT_COLUMNS, *EXTRA_READOUT_COLUMNS, "swap", "learned_least", "gamma"), float)
    )


def get_configuration_ids(runs: pd.DataFrame) -> pd.Series:
    """Return one string per run, equal for runs that differ only in their seeds."""
    return runs["record"].map(
        lambda record: str({name: value for name, value in record["spec"].items() if "seed" not in name})
    )


def find_varied_settings(runs: pd.DataFrame) -> list[str]:
    """Return the names of the spec fields, other than the seeds, in which `runs` differ."""
    specs = [record["spec"] for record in runs["record"]]
    names = dict.fromkeys(name for spec in specs for name in spec if "seed" not in name)
    return [name for name in names if any(spec.get(name) != specs[0].get(name) for spec in specs)]


def summarize_configurations(runs: pd.DataFrame, scores: Iterable[str] = ()) -> pd.DataFrame:
    """Return one row per configuration: the run count, the diverged count, and the mean scores of the other runs.

    Each additional setting that distinguishes two rows gets a column, as does each of the columns `scores`.
    """
    group_columns = [name for name in IDENTITY_COLUMNS if "seed" not in name]
    optional_columns = ["units", "learning_rate", "labels", *EXTRA_SETTING_COLUMNS, *runs.filter(regex=r"^settings\.")]
    optional_columns += ["scoring", "origin", "precision"]
    is_varied = (
        runs[[*group_columns, *optional_columns]].astype(str).fillna("").groupby(group_columns).nunique().max() > 1
    )
    group_columns += [
        name for name in optional_columns if is_varied[name] or (name == "scoring" and runs[name].min() < SCORING)
    ]
    table = runs.assign(failed=runs["status"] == "failed", configuration_id=get_configuration_ids(runs))
    mean_aggregations = {
        name: (name, "mean") for name in ("dci", "mig", "r2", "acc", *scores) if name not in group_columns
    }
    code_counts = {"has_codes": ("has_codes", "sum")} if "has_codes" in runs else {}
    rows = table.groupby([*group_columns, "configuration_id"], dropna=False).agg(
        runs=("key", "size"), failed=("failed", "sum"), **code_counts, **mean_aggregations
    )
    return rows.reset_index().drop(columns="configuration_id")


def filter_runs(runs: pd.DataFrame, **criteria: Any) -> pd.DataFrame:
    """Return the rows that match all `criteria`, each a column name with a value or a list of accepted values."""
    masks = [runs[name].isin(value if isinstance(value, list) else [value]) for name, value in criteria.items()]
    return runs[np.all(masks, axis=0)]
