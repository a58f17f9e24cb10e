"""The command-line interface. Imports are local to the commands, to keep `--help` fast."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vecstudy import parameters
from vecstudy.errors import StudyError, check_choice

START_TIME = time.time()
app = typer.Typer(
    help="An independent reproduction of 'Vector-based Representation is the Key' (arXiv 2305.18063).",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
results_app = typer.Typer(rich_markup_mode=None)
app.add_typer(results_app, name="results")

ParametersOption = Annotated[list[str] | None, Option("-p", "--parameter", metavar="NAME=VALUE", help="Repeatable.")]
YesOption = Annotated[bool, Option("--yes", "-y", help="Start long training without asking.")]
ProfileOption = Annotated[str | None, Option(help="Only this profile.")]


@app.command()
def book(
    out: Annotated[Path, Option(help="The site's output directory.")] = Path("_build/html"),
    pairs: ParametersOption = None,
    repository: Annotated[
        str | None, Option(envvar="VECSTUDY_REPOSITORY", help="URL for the repository and launch buttons.")
    ] = None,
    yes: YesOption = False,
) -> None:
    """Execute every notebook and render the site."""
    from vecbook import build

    print(build.build_book(out, pairs or [], repository, yes))


@app.command()
def paper(
    out: Annotated[Path, Option(help="The PDF file.")] = Path("_build/paper.pdf"),
    pairs: ParametersOption = None,
    yes: YesOption = False,
) -> None:
    """Execute every notebook and typeset the study as a PDF."""
    from vecbook import build

    print(build.build_paper(out, pairs or [], yes))


@app.command()
def run(
    notebook: str,
    pairs: ParametersOption = None,
    out: Annotated[Path | None, Option(help="The page's output directory. By default, in the cache.")] = None,
    yes: YesOption = False,
) -> None:
    """Execute one notebook with new parameters, train its missing runs, and print the path of its page."""
    from vecbook import build

    print(build.build_page(notebook, out, pairs or [], yes))


@app.command()
def lab(
    folder: Annotated[Path, Argument(help="Existing notebooks are not overwritten.")] = Path("vecstudy-notebooks"),
    start: Annotated[bool, Option("--open/--no-open", help="Start JupyterLab.")] = True,
    student: Annotated[bool, Option("--student", help="Only the walkthroughs, with blanks for answers.")] = False,
) -> None:
    """Write the notebooks as .ipynb files and open them in JupyterLab."""
    from vecbook.lab import open_lab

    open_lab(folder, start, student)


@app.command()
def sweep(
    profile: Annotated[str, Option(help="smoke, laptop, desktop, gpu or paper.")],
    minutes: Annotated[float | None, Option(help="End within this time. The same command continues.")] = None,
    executor: Annotated[str, Option(help="local or slurm.")] = "local",
    workers: Annotated[int | None, Option(help="By default one per GPU or core, or 4 Slurm jobs.")] = None,
    slurm: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Such as partition=gpu. Repeatable.")] = None,
    experiment: Annotated[list[str] | None, Option(help="Only this experiment, such as table1. Repeatable.")] = None,
    pairs: ParametersOption = None,
    retrain: Annotated[bool, Option("--retrain", help="Also runs that are shipped, or in another precision.")] = False,
    yes: YesOption = False,
) -> None:
    """Train and score the runs that the store lacks."""
    from vecstudy import study
    from vecstudy.store import run_store
    from vecstudy.sweep import executors, notebook_cells, retraining, scheduler, slurm_options

    parameter_types = notebook_cells.get_parameter_types(*notebook_cells.list_design_notebooks())
    del parameter_types["profile"]
    specs = study.Study(profile, **parameters.parse_parameters(pairs or [], parameter_types)).list_specs(
        *experiment or ()
    )
    options = slurm_options.parse_options(slurm or ())
    if executor == "slurm":
        options = slurm_options.apply_defaults(options, needs_gpu=profile in ("gpu", "paper"))
    sweep_executor = executors.Executor(executor, workers, options)
    train_runs = retraining.retrain_runs if retrain else scheduler.train_missing_runs
    pending = retraining.select_retrained_runs(specs) if retrain else specs
    unfinished = train_runs(pending, minutes=minutes, executor=sweep_executor, yes=yes, start_time=START_TIME)
    store = run_store.Store()
    failed_count = sum(record["status"] == "failed" for spec in specs if (record := store.read_record(spec)))
    print(
        f"{len(specs) - len(unfinished)} of {len(specs)} runs are stored; {failed_count} diverged.",
        end=" " if unfinished else "\n",
    )
    if unfinished:
        print("The same command continues.")


@app.command()
def reproduce(
    family: Annotated[str, Argument(help="A family, or the key of a shipped run.")] = "beta-tcvae",
    profile: Annotated[str, Option(help="laptop or desktop. A key implies its profile.")] = "laptop",
    pairs: Annotated[
        list[str] | None,
        Option("-p", "--parameter", metavar="NAME=VALUE", help="Such as vector_size=32 or split_seed=1. Repeatable."),
    ] = None,
    yes: YesOption = False,
) -> None:
    """Train a shipped run again, and compare it with its record. The exit status is 1 if it does not reproduce."""
    from vecstudy import reproduction
    from vecstudy.settings import SETTINGS

    options = parameters.parse_parameters(
        pairs or [], {name: setting.value_type.__name__ for name, setting in SETTINGS.items()}
    )
    report = reproduction.reproduce(family, profile=profile, yes=yes, **options)
    print(report)
    if not report.is_reproduced:
        raise typer.Exit(1)


@results_app.callback(invoke_without_command=True)
def results(
    context: typer.Context,
    profile: ProfileOption = None,
    csv: Annotated[Path | None, Option(help="Write one row per run to this file.")] = None,
    scores: Annotated[
        list[str] | None,
        Option("--score", help="Add sap, info_m, info_e, info_c or FILE.py:function, from stored codes. Repeatable."),
    ] = None,
) -> None:
    """List, export and import run records."""
    if context.invoked_subcommand:
        options = {"--csv": csv, "--score": scores, "--profile": profile and context.invoked_subcommand != "export"}
        if option_name := next((name for name, value in options.items() if value), None):
            raise StudyError(f"{option_name} cannot be combined with `{context.invoked_subcommand}`.")
        context.obj = profile
        return
    from vecstudy import run_listing
    from vecstudy.errors import match_names
    from vecstudy.store import csv_export, dataframe

    runs = run_listing.results(profile, scores or ())
    if csv:
        csv_export.write_csv(runs, csv)
        print(f"Wrote {len(runs)} runs to {csv}.")
    elif runs.empty:
        print("No runs are stored yet. `vecstudy sweep` trains some.")
    else:
        summary = dataframe.summarize_configurations(runs, match_names("score", scores or [], list(runs)))
        print(summary.to_string(index=False, float_format="{:.2f}".format, na_rep="-"))


@results_app.command()
def export(
    context: typer.Context,
    file: Path,
    profile: ProfileOption = None,
    weights: Annotated[bool, Option(help="Include the weights, and each custom model's source files.")] = True,
    codes: Annotated[bool, Option(help="Include the code samples.")] = True,
) -> None:
    """Export the runs to one zip file."""
    from vecstudy.store import archive, run_store

    if profile and context.obj not in (None, profile):
        raise StudyError(f"--profile is given twice, as {context.obj} and as {profile}.")
    record_count = archive.export_archive(run_store.Store(), file, profile or context.obj, weights, codes)
    print(f"Wrote {record_count} records to {file} ({file.stat().st_size / 1e6:.1f} MB).")


@results_app.command("import")
def import_results(file: Path) -> None:
    """Add the records of an exported file to the store."""
    from vecstudy.store import archive, run_store

    new_count, present_count, conflicts = archive.import_archive(run_store.Store(), file)
    print(f"Imported {new_count} records; {present_count} were here already.")
    if conflicts:
        conflict_lines = "".join(f"\n  {spec.key}: {spec}" for spec in conflicts)
        raise StudyError(f"{len(conflicts)} records differ from the stored ones, which were kept:{conflict_lines}")


@app.command()
def score(
    file: Annotated[Path, Argument(help="An .npz with `codes` and `factors`, or a CSV table.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    factor: Annotated[list[str] | None, Option(help="A table's factor column. Repeatable; by default all.")] = None,
    regress: Annotated[list[str] | None, Option(help="A factor for R2; ACC takes the others. Repeatable.")] = None,
    labels: Annotated[int, Option(help="Labelled rows for the readouts.")] = 500,
    seed: int = 0,
    only: Annotated[
        list[str] | None, Option("--score", help="Such as mig, info_m or FILE.py:function. Repeatable.")
    ] = None,
    heatmap: Annotated[Path | None, Option(help="Plot factors against units to this .png, .svg or .pdf.")] = None,
) -> None:
    """Score your own codes."""
    from vecstudy.atomic_io import check_replaceable
    from vecstudy.importers.codes import read_file
    from vecstudy.log import logger
    from vecstudy.metrics import evaluate

    if heatmap:
        check_choice("heat map type", heatmap.suffix.lower(), (".png", ".svg", ".pdf"))
        check_replaceable(heatmap, b"Matplotlib", "a figure")
    arrays, notices = read_file(file, factor)
    if regress and arrays.get("regress"):
        notices.append(f"--regress takes the place of the array `regress` in {file.name}.")
    arrays |= {"regress": regress} if regress else {}
    result = evaluate.evaluate(**arrays, labels=labels, seed=seed, scores=only)
    result["notices"][:0] = notices
    for message in result["notices"]:
        logger.warning(message)
    print(json.dumps(result) if as_json else evaluate.format_result(result))
    if heatmap:
        from vecstudy.plotting import plot_heatmap

        plot_heatmap(result).savefig(heatmap)


@app.command()
def data(
    name: Annotated[str, Argument(help="shapes3d, mpi3d, cars3d, dsprites, a replica, or a custom file or directory.")],
    source: Annotated[Path | None, Option("--from", help="Import this copy instead of downloading.")] = None,
) -> None:
    """Download or import a dataset, verify it and convert it."""
    from vecstudy.datasets import published
    from vecstudy.importers.loading import load_dataset

    if source:
        check_choice("published dataset", name, published.SOURCES)
        published.prepare_dataset(name, source)
    print(load_dataset(name))


def main() -> None:
    try:
        app()
    except (StudyError, OSError) as error:
        sys.exit(f"Error: {error}")
