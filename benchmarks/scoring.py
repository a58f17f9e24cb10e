"""CPU seconds and memory of scoring, on learned and synthetic codes of Shapes3D's factors."""

import json
import os
import resource
import tempfile
import time
import warnings
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import torch
from sklearn.linear_model import LogisticRegressionCV

from vecstudy import Spec, Study, evaluate, load_run, results
from vecstudy.cpu import limit_threads
from vecstudy.datasets.base import SHAPES3D
from vecstudy.metrics import readouts
from vecstudy.metrics.protocol import FULL
from vecstudy.store.record_format import serialize_record
from vecstudy.store.run_store import Store
from vecstudy.training.data import load_split


def load_learned_codes(row_count=20_000, vector_size=32):
    """Return the shipped β-TCVAE's codes of `row_count` test images, and their factors."""
    run = load_run("beta-tcvae", vector_size)
    dataset, split = load_split(run.spec)
    return run.encode(dataset.images(split.test[:row_count], 32)), dataset.factors[split.test[:row_count]]


def _make_synthetic_codes(row_count):
    rng = np.random.default_rng(0)
    factors = rng.integers(SHAPES3D.sizes, size=(row_count, 6), dtype=np.uint8)
    return np.tanh(factors / 10 @ rng.normal(size=(6, 40)) / 2).reshape(row_count, 10, 4).astype("f"), factors


def _compute_reference_dci(codes, factors):
    """Fit DCI's classifiers as disentanglement_lib does: scikit-learn's default gradient boosting on 10,000 rows."""
    from sklearn.ensemble import GradientBoostingClassifier

    from vecstudy.metrics.unit_probes import compute_first_components

    z = compute_first_components(torch.from_numpy(codes))[0]
    for column in factors.T:
        GradientBoostingClassifier().fit(z[:10_000], column[:10_000]).score(z[10_000:15_000], column[10_000:15_000])


def _create_store(record_count):
    os.environ["VECSTUDY_HOME"] = (temporary_directory := tempfile.TemporaryDirectory()).name
    store = Store()
    record = store.read_record(Study("laptop").list_specs("table1")[0])
    (store.user_directory / "smoke").mkdir(parents=True)
    for seed in range(record_count):
        spec = replace(Spec(**record["spec"]), profile="smoke", seed=seed)
        store.get_path(spec, ".json").write_bytes(
            serialize_record(record | {"key": spec.key, "spec": json.loads(json.dumps(spec.to_json()))})
        )
    return (temporary_directory,)


def _list_store(_temporary_directory):
    results("smoke")


CASES = {
    "evaluate: a trained run, 20,000 x 10 x 32": (evaluate, load_learned_codes, 20_000),
    "the reference's DCI alone, same codes": (_compute_reference_dci, load_learned_codes, 20_000),
    "evaluate: 100,000 x 10 x 4": (evaluate, _make_synthetic_codes, 100_000),
    "evaluate: 1,000,000 x 10 x 4": (evaluate, _make_synthetic_codes, 1_000_000),
    "results: 1,000 records": (_list_store, _create_store, 1000),
    "results: 10,000 records": (_list_store, _create_store, 10_000),
}


@limit_threads()
def compare_logistic_solvers():
    """Time vecstudy's and scikit-learn's solvers to convergence, with the same penalties and fold count."""
    rows = []
    for vector_size in (1, 32):
        codes, factors = load_learned_codes(5500, vector_size)
        x, y = codes.reshape(len(codes), -1), factors[:, [0, 1, 2, 4]]

        def predict_with_vecstudy(x=x, y=y):
            return readouts.predict_linear(
                torch.from_numpy(x[:500]), y[:500], y[:500], torch.from_numpy(x[500:]), FULL
            )[1]

        def predict_with_sklearn(x=x, y=y):
            solver = LogisticRegressionCV(alphas=FULL.penalty_count, cv=FULL.fold_count, max_iter=FULL.max_iterations)
            return np.stack([solver.fit(x[:500], column[:500]).predict(x[500:]) for column in y.T], 1)

        for name, predict in {"vecstudy": predict_with_vecstudy, "scikit-learn": predict_with_sklearn}.items():
            start = time.process_time()
            with warnings.catch_warnings(action="ignore"):
                accuracy = (predict() == y[500:]).mean()
            rows.append({"D": vector_size, "solver": name, "CPU seconds": time.process_time() - start, "ACC": accuracy})
    return rows


def _measure_case(name):
    workload, prepare_inputs, input_size = CASES[name]
    with limit_threads():
        inputs = prepare_inputs(input_size)
        start = time.process_time()
        workload(*inputs)
    return {
        "job": name,
        "CPU seconds": time.process_time() - start,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }


def measure_cases():
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return pool.map(_measure_case, CASES, chunksize=1)
