"""Display paragraphs, figures and tables in a notebook, with their provenance and download links.

All text is HTML-escaped, so dataset and factor names are never interpreted as markup.
"""

import base64
import html
import io
import os
import re
from collections.abc import Callable
from typing import Any

import pandas as pd
from IPython.display import HTML, display
from matplotlib.figure import Figure
from PIL import Image

from vecbook import formatting, table_files, tables
from vecstudy.metrics.verdicts import VERDICTS
from vecstudy.store.csv_export import to_csv

MIME_TYPES = {"csv": "text/csv", "tex": "text/x-tex", "pdf": "application/pdf", "png": "image/png"}


def format_text(sentence: str) -> str:
    """Convert `sentence` to HTML. `**bold**` is the only supported markup."""
    markup = re.sub(r"\*\*(.+?)\*\*", r"<strong>\1</strong>", html.escape(sentence))
    return re.sub(formatting.INTERVAL_PATTERN, r'<small class="effect">\g<0></small>', markup)


def format_paragraph(*sentences: str) -> str:
    return f'<p class="finding">{format_text(" ".join(sentences))}</p>' if any(sentences) else ""


def show_html(*parts: Any) -> None:
    """Display HTML strings, or objects that have `_repr_html_`."""
    display(HTML("".join(part if isinstance(part, str) else part._repr_html_() for part in parts)))


def show_paragraph(*sentences: str) -> None:
    """Display a paragraph whose text is computed from the results."""
    show_html(format_paragraph(*sentences))


def show_heading(title: str) -> None:
    show_html(f'<p class="panel">{html.escape(title[:1].upper() + title[1:])}</p>')


def format_site_link(url: str, label: str) -> str:
    """Format a link to another file of the site. Single-page builds and downloads keep only `label`."""
    return f'<a class="site" href="{html.escape(url)}">{html.escape(label)}</a>'


def format_badge(verdict: str) -> str:
    return f'<span class="verdict {formatting.make_slug(verdict)}">{verdict}</span>'


def make_data_url(suffix: str, content: bytes) -> str:
    return f"data:{MIME_TYPES[suffix]};base64,{base64.b64encode(content).decode()}"


def format_figure(
    name: str,
    body: str,
    caption: str,
    runs: pd.DataFrame | None,
    files: dict[str, tuple[str, bytes]],
    has_verdicts: bool = False,
) -> str:
    """Format a `<figure>`. `name` sets its anchor and download names; `files` maps labels to (suffix, content)."""
    notebook_name, name = os.environ.get("VECSTUDY_PAGE"), formatting.make_slug(name)
    if runs is not None:
        files = files | {"Runs (CSV)": ("-runs.csv", to_csv(runs).encode())}
    stem = f"{notebook_name}-{name}" if notebook_name else name
    links = ['<a href="#verdicts">Verdicts</a>'] * has_verdicts + [
        f'<a download="{stem}{suffix}" href="{make_data_url(suffix[-3:], content)}">{label}</a>'
        for label, (suffix, content) in files.items()
    ]
    provenance = (
        "" if runs is None else f' <span class="provenance">{html.escape(formatting.describe_provenance(runs))}</span>'
    )
    figcaption = f"<figcaption>{format_text(caption)}{provenance} {' · '.join(links)}</figcaption>"
    return f'<figure class="study" id="{name}">{body}{figcaption}</figure>'


def format_image(figure: Figure, alt_text: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=170, bbox_inches="tight", metadata={"Software": None})
    width = Image.open(buffer).width * 100 // 170
    return f'<img alt="{html.escape(alt_text)}" width="{width}" src="{make_data_url("png", buffer.getvalue())}">'


def make_pdf_download(figure: Figure) -> dict[str, tuple[str, bytes]]:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="pdf", bbox_inches="tight", metadata={"CreationDate": None})
    return {"PDF": (".pdf", buffer.getvalue())}


def show_figure(
    name: str,
    figure: Figure,
    caption: str,
    alt_text: str,
    runs: pd.DataFrame | None = None,
    *,
    summary: str = "",
    data: pd.DataFrame | None = None,
    has_verdicts: bool = False,
) -> None:
    """Display `figure` and, below it, the paragraph `summary`. `has_verdicts` adds a link to the section "Verdicts"."""
    files = make_pdf_download(figure) | ({} if data is None else {"Data (CSV)": (".csv", to_csv(data).encode())})
    show_html(
        format_figure(name, format_image(figure, alt_text), caption, runs, files, has_verdicts),
        format_paragraph(summary),
    )


def show_table(
    name: str,
    rows: pd.DataFrame,
    caption: str,
    runs: pd.DataFrame | None = None,
    *,
    summary: str = "",
    fold_title: str | None = None,
    has_verdicts: bool = False,
) -> None:
    """Display `rows` as a table. With `fold_title`, it is collapsed under that title."""
    formatted_rows = rows.map(
        lambda value: "–" if pd.isna(value) else formatting.format_number(value) if isinstance(value, float) else value
    )
    body = formatted_rows.to_html(index=False, border=0, classes="study", justify="left")
    body = re.sub(f"<td>({'|'.join(VERDICTS)})</td>", lambda match: f"<td>{format_badge(match[1])}</td>", body)
    body = re.sub(r"<td>([+−][\d.]+)(?= \[\+[\d.]+, \+| \[−[\d.]+, −)", _emphasize_effect, body)
    body = re.sub(r"\xa0±\xa0([\d.]+)</td>", r"<small>&thinsp;±\1</small></td>", body)
    body = re.sub(r"(\[[+−][\d.]+, [+−][\d.]+\])(?=;|</td>)", r'<small class="interval">\1</small>', body)
    body = re.sub(r"; ([^;<]* not learned)</td>", r'<small class="missed">\1</small></td>', body)
    body = f'<div class="scroll" tabindex="0">{body}</div>'
    body = f"<details><summary>{html.escape(fold_title)}</summary>{body}</details>" if fold_title else body
    full_caption = caption if runs is None else f"{caption} {formatting.describe_provenance(runs)}"
    files = {
        "CSV": (".csv", to_csv(table_files.split_numeric_columns(rows)).encode("utf-8-sig")),
        "LaTeX": (".tex", table_files.to_latex(formatted_rows, full_caption, formatting.make_slug(name)).encode()),
    }
    show_html(format_figure(name, body, caption, runs, files, has_verdicts), format_paragraph(summary))


def _emphasize_effect(match: re.Match[str]) -> str:
    return f"<td><strong>{match[1]}</strong>" if float(match[1][1:]) else match[0]


def show_effects(
    name: str, effects: pd.DataFrame, caption: str, runs: pd.DataFrame, fold_title: str | None = None
) -> None:
    """Display the result of `estimate_effects` as a table, unless it is empty."""
    if len(effects):
        legend = "Brackets hold 95% intervals, and bold marks those that exclude zero."
        if "dataset" in effects:
            runs = runs[runs["dataset"].isin(effects["dataset"])]
        show_table(name, tables.pivot_effects(effects), f"{caption} {legend}", runs, fold_title=fold_title)


def check_answer(answer: Any, is_correct: Callable[[Any], object], hint: str) -> None:
    """Print whether `is_correct` accepts `answer`, with `hint` if it does not."""
    if answer is None:
        print("No answer yet: set `answer` in the cell above.")
        return
    try:
        print("Right." if is_correct(answer) else f"Not yet. {hint}")
    except (TypeError, ValueError, AttributeError, IndexError, KeyError, RuntimeError) as error:
        print(f"That is not the kind of answer that the exercise asks for ({error}). {hint}")
