"""Write the front page's abstract and figure, and a table of the main effects, into the README."""

import re
import textwrap

import pandas as pd

from vecbook import formatting, summary
from vecstudy.paths import get_project_root
from vecstudy.store.dataframe import filter_runs
from vecstudy.sweep import notebook_cells

FIGURE_PATH = "docs/result.png"
GENERATED_BLOCK = re.compile(r"(?<=<!-- scripts/update_readme.py writes from here -->\n).*?(?=<!-- to here -->)", re.S)


def load_front_page() -> dict:
    front_page = notebook_cells.execute_cells("index", {}, ["summary"])
    if not front_page["abstract"].holds:
        raise SystemExit("The abstract is false on these runs. Run `make book` to identify the false finding.")
    return front_page


def format_table(effects: pd.DataFrame) -> str:
    by_dataset = dict(list(filter_runs(effects, score="r2").groupby("dataset", sort=False)))
    header = [
        "Gain in R² [95% interval]",
        *map(formatting.format_dataset_name, by_dataset),
    ]
    lines = [header, ["---"] * len(header)]
    for model in effects["model"].unique():
        cells = (filter_runs(rows, model=model) for rows in by_dataset.values())
        lines.append([model, *map(format_cell, cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_cell(effect: pd.DataFrame) -> str:
    return (
        f"{formatting.format_effect(effect)}, {formatting.format_count(effect['splits'], 'split')}"
        if len(effect)
        else "no runs yet"
    )


def format_block(front_page: dict) -> str:
    table1 = front_page["table1"]
    paragraphs = [
        textwrap.fill(front_page["abstract"].text, 120),
        f"![R² of scalar and vector models on each dataset, beside PCA of the pixels]({FIGURE_PATH})",
        textwrap.fill(" ".join(front_page["RESULT_CAPTION"].split()), 120),
        format_table(table1.effects),
        summary.describe_progress(table1.verdicts),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    variables, readme_path = load_front_page(), get_project_root() / "README.md"
    variables["result_figure"].savefig(get_project_root() / FIGURE_PATH, dpi=120, metadata={"Software": None})
    readme_path.write_text(
        GENERATED_BLOCK.sub(lambda _: format_block(variables), readme_path.read_text("utf-8")), "utf-8"
    )
