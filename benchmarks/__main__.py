"""Print the tables of docs/speed.md. On a GPU they use the `gpu` profile, and on a CPU `desktop`."""

import argparse
import itertools
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks import precision, scoring, training
from vecstudy import Study, evaluate, load_dataset, load_run
from vecstudy.cpu import get_cpu_count
from vecstudy.log import logger
from vecstudy.store.recording import get_environment
from vecstudy.sweep import memory
from vecstudy.sweep.specs import make_spec
from vecstudy.training.backend import Backend

TABLES = ["training", "scoring", "logistic", "precision"]
VAE_FAMILIES = ("ae", "beta-tcvae", "factorvae")


def print_table(title, rows):
    print(f"\n## {title}\n\n{pd.DataFrame(rows).to_string(index=False, float_format='{:,.2f}'.format)}", flush=True)


def measure_in_batches(profile, cases, batch_size, **options):
    for batch in itertools.batched(cases, batch_size):
        logger.info(f"Timing {', '.join(f'{family} at D = {vector_size}' for family, vector_size, _ in batch)}.")
        yield from zip(batch, training.measure_throughput(profile, batch, **options), strict=True)


def list_gpu_configurations(family, vector_size, run_counts):
    """List the (implementation, run count) pairs to time. A run count is capped at the largest stack that fits."""
    spec, free_bytes = make_spec("gpu", family, vector_size), torch.cuda.mem_get_info()[0]
    max_run_count = next(
        stack_size
        for stack_size in itertools.count(1)
        if not memory.fits_gpu_memory([spec] * (stack_size + 1), free_bytes)
    )
    stock_configurations = [("plain", 1), ("compile + graph", 1)]
    stock_configurations += (
        [("compile + graph", min(15, max_run_count)), ("grouped cuDNN", min(15, max_run_count))]
        if family in VAE_FAMILIES
        else []
    )
    return list(
        dict.fromkeys(
            [*stock_configurations, *(("vecstudy", min(run_count, max_run_count)) for run_count in run_counts)]
        )
    )


def benchmark_gpu_training(options):
    pairs = itertools.product(options.families, options.sizes)
    cases = [(family, size, list_gpu_configurations(family, size, options.runs)) for family, size in pairs]
    for (family, size, _), rows in measure_in_batches("gpu", cases, options.at_once or 1, seconds=0.3):
        table = pd.DataFrame(rows)
        rates, is_stock = table["steps/s"], table["way"] != "vecstudy"
        ratios = {"x plain": rates / rates[0], "x best stock": rates / rates[is_stock].max()}
        print_table(f"{family}, D = {size}", table.assign(**ratios))


def benchmark_cpu_training(options):
    """Print per-core rates. They suffice because every implementation trains one run per core."""
    implementations, sizes, rows = ["plain", "plain bf16", "vecstudy"], options.sizes, []
    cases = [
        (family, size, [(implementation, 1) for implementation in implementations])
        for family, size in itertools.product(options.families, sizes)
    ]
    # By default, load all cores, as a sweep does.
    for (family, size, _), measurements in measure_in_batches("desktop", cases, options.at_once or get_cpu_count()):
        rates = {row["way"]: row["steps/s"] for row in measurements}
        rows.append({"family": family, "D": size} | rates | {"range": max(row["range"] for row in measurements)})
    print_table("Steps per CPU second", rows)

    step_counts = Counter()
    for spec in Study("desktop").list_specs():
        step_counts[spec.family, min(sizes, key=lambda size: abs(size - spec.vector_size))] += spec.steps
    hours = {
        implementation: sum(step_counts[row["family"], row["D"]] / row[implementation] for row in rows) / 3600
        for implementation in implementations
    }
    ratios = {
        f"x {implementation}": hours[implementation] / hours["vecstudy"] for implementation in implementations[:2]
    }
    print_table("Core-hours to train these families' desktop runs, at those rates", [hours | ratios])


def compare_with_disent(python_path):
    """Time both libraries on the same networks, and on the shipped scalar β-TCVAE's codes of the whole factor grid."""
    run, dataset = load_run("beta-tcvae", profile="desktop"), load_dataset("shapes3d-replica")
    codes = np.concatenate(
        [run.encode(dataset.images(row_indices, 32)) for row_indices in np.split(np.arange(len(dataset)), 100)]
    )
    start = time.process_time()
    scores = evaluate(codes, dataset.factors)
    scoring_columns = {"CPU seconds": time.process_time() - start} | {
        name: scores[name] for name in ("mig", "factor_vae", "dci")
    }
    [[measurement]] = training.measure_throughput("desktop", [("beta-tcvae", 1, [("vecstudy", 1)])], seconds=2)
    rate = measurement["steps/s"]
    training_columns = {
        "steps per CPU second": rate,
        f"CPU minutes for {run.spec.steps:,} steps": run.spec.steps / rate / 60,
    }
    print_table("vecstudy: beta-TCVAE, and all scores", [training_columns | scoring_columns])
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_path = Path(temporary_directory, "work.npz")
        np.savez(
            input_path,
            images=dataset.images(np.arange(0, len(dataset), 121), 32),
            grid=codes[..., 0],
            sizes=dataset.factor_sizes,
        )
        subprocess.run([python_path, Path(__file__).with_name("peer.py"), input_path, str(run.spec.steps)], check=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES)
    parser.add_argument("--families", nargs="+", default=[*VAE_FAMILIES, "sae", "vct"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--runs", nargs="+", type=int, default=[1, 15, 150], help="on a GPU")
    parser.add_argument("--at-once", type=int, help="cases that are set up together: by default 1 a GPU, or 1 a core")
    parser.add_argument("--disent", metavar="PYTHON", help="also time disent, with an interpreter that has it")
    options = parser.parse_args()
    tables = options.tables or ([] if options.disent else TABLES)
    backend = Backend.detect()
    is_gpu = backend.device == "cuda"
    print(get_environment(backend))
    if "training" in tables:
        (benchmark_gpu_training if is_gpu else benchmark_cpu_training)(options)
    if "scoring" in tables:
        print_table("Scoring", scoring.measure_cases())
    if "logistic" in tables:
        print_table(
            "CPU seconds to choose C and fit, on 500 labels of the four categorical factors",
            scoring.compare_logistic_solvers(),
        )
    if "precision" in tables:
        step_counts = {
            family: (3000 if is_gpu else 200) * (1 if family in ("sae", "vct") else 5) for family in options.families
        }
        rows = [
            precision.compare_precisions("gpu" if is_gpu else "laptop", family, steps, 5 if is_gpu else 3)
            for family, steps in step_counts.items()
        ]
        print_table("Loss by precision, D = 32", [row for family_rows in rows for row in family_rows])
    if options.disent:
        compare_with_disent(options.disent)


if __name__ == "__main__":
    main()
