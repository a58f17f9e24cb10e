"""Table 2(b): the scores of a scalar code after a linear expansion to D dimensions."""

import functools
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vecbook.frames import explode_field
from vecstudy.atomic_io import build_once
from vecstudy.code_scores import load_code_sample
from vecstudy.cpu import limit_threads
from vecstudy.metrics.inference import InferenceOutputs
from vecstudy.metrics.protocol import SCORING
from vecstudy.metrics.scores import LabeledCodes
from vecstudy.metrics.scoring import Scorer
from vecstudy.paths import get_cache_directory
from vecstudy.serialization import to_json_compatible
from vecstudy.spec import Record, Spec
from vecstudy.store.codes import CodeSample
from vecstudy.versioning.hashing import hash_file, hash_json

RECORDED_VECTOR_SIZE = 32  # the D of the entry "lifted" in records of earlier releases
BASELINE_ENTRY = "as learned"


def make_expansion_matrices(unit_count: int, vector_size: int, seed: int) -> dict[str, Tensor]:
    """Return matrices [unit_count, D] that expand a scalar code [N, unit_count, 1] to a vector code by broadcasting."""
    random_matrix = torch.randn((unit_count, vector_size), generator=torch.Generator().manual_seed(seed))
    return {"repeated": torch.ones_like(random_matrix), "embedded": random_matrix}


def score_widened_runs(runs: pd.DataFrame, vector_size: int) -> pd.DataFrame:
    """Return three rows per scalar run in `runs`, whose `entry` is "as learned", "repeated" or "embedded".

    A run is omitted if it has no recorded scores at `vector_size`, and neither stored codes nor weights. A diverged run
    has only the first row.
    """
    records = [record | {"lifted": _get_entries(record, vector_size)} for record in runs["record"]]
    return explode_field(runs.assign(record=records), "lifted")


def _get_entries(record: Record, vector_size: int) -> dict[str, Any]:
    if record["status"] == "failed":
        return {BASELINE_ENTRY: record["scores"]}
    if vector_size == RECORDED_VECTOR_SIZE and record.get("lifted"):
        return {BASELINE_ENTRY: record | record["scores"]} | record["lifted"]
    if not (sample := load_code_sample(record)):
        return {}
    cache_key = hash_json([record, vector_size, SCORING, hash_file(__file__)])
    path = get_cache_directory() / "cache" / f"widened-{cache_key}.json"
    return json.loads(build_once(path, functools.partial(_write_entries, record, sample, vector_size)).read_bytes())


@limit_threads()
def _write_entries(record: Record, sample: CodeSample, vector_size: int, path: Path) -> None:
    """Write the scores of the expanded codes, and of the original code so that all three use the rows of `sample`."""
    spec, codes = Spec(**record["spec"]), torch.from_numpy(np.ascontiguousarray(sample.codes, np.float32))[..., None]
    labeled_codes = LabeledCodes(codes, sample.factors, sample.factors.astype(np.float32))
    train, test = labeled_codes[: sample.label_count], labeled_codes[sample.label_count :]
    scorer = Scorer(
        spec, InferenceOutputs(train, test, labeled_codes.factors, record["factor_names"], record["regressed"], 0)
    )
    scorer.averaging_masks &= pd.notna([record["r2_per_factor"], record["acc_per_factor"]])
    matrices = make_expansion_matrices(codes.shape[1], vector_size, spec.random_seed("embedding"))
    entries = {}
    for name, matrix in {BASELINE_ENTRY: torch.ones(1), **matrices}.items():
        wide_train, wide_test = (replace(subset, codes=subset.codes * matrix) for subset in (train, test))
        scores = scorer.score_all(wide_train, wide_test, scorer.full_config)
        entries[name] = scores | {"rescaled": scorer.score_rescaled(wide_test)}
    path.write_text(json.dumps(to_json_compatible(entries, 5)), "utf-8")
