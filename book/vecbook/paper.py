"""Typeset the PDF from the book's passages, findings, figures and tables that `book/paper.yml` lists."""

import re
import shutil
import tempfile
from pathlib import Path

import typst
import yaml
from bs4 import BeautifulSoup, Tag
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from nbformat import NotebookNode

from vecbook import formatting
from vecbook.typst_markup import TypstWriter, escape_text
from vecstudy.errors import StudyError
from vecstudy.paths import get_project_root

HEADING_TAGS = ("h1", "h2", "h3")


def render_paper(pages: dict[str, NotebookNode], is_strict: bool) -> bytes:
    """Return the PDF. A part that is missing from `pages` is an error if `is_strict`.

    Otherwise it is omitted, because non-default parameters may remove it.
    """
    book_directory = get_project_root() / "book"
    documents = {name: _parse_page(notebook) for name, notebook in pages.items()}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        writer, body = TypstWriter(directory), [(book_directory / "paper.typ").read_text("utf-8")]
        for entry in yaml.safe_load((book_directory / "paper.yml").read_text("utf-8")):
            if "heading" in entry:
                body.append(f"#heading(level: {entry.get('level', 1)})[{escape_text(entry['heading'])}]\n")
            for reference in entry.get("parts", ()):
                if not (elements := _select_elements(documents, reference)) and is_strict:
                    raise StudyError(f"book/paper.yml references {reference}, which matches no heading or output.")
                body += map(writer.convert_node, elements)
            body.append(entry.get("typst", ""))
        # Typst's bibliography styles do not print `howpublished`.
        references = (book_directory / "references.bib").read_text("utf-8")
        (directory / "references.bib").write_text(references.replace("howpublished =", "publisher ="), "utf-8")
        shutil.copytree(book_directory / "_static", directory / "_static")
        (directory / "paper.typ").write_text("\n".join(body), "utf-8")
        return typst.compile(directory / "paper.typ", ignore_system_fonts=True)


def _parse_page(notebook: NotebookNode) -> BeautifulSoup:
    """Parse the page into one document: its Markdown cells as HTML, an empty heading, and then its HTML outputs."""
    markdown = "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    markdown = re.sub(r"\{cite:([tp])\}`(\w+)`", _format_citation, markdown)
    markdown_html = MarkdownIt("commonmark").enable("table").use(dollarmath_plugin).render(markdown)
    outputs = (output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ()))
    return BeautifulSoup(
        f"{markdown_html}<h1></h1>{''.join(data.get('text/html', '') for data in outputs)}", "html.parser"
    )


def _format_citation(match: re.Match[str]) -> str:
    return f'<cite data-key="{match[2]}" data-form="{"prose" if match[1] == "t" else "normal"}"></cite>'


def _select_elements(documents: dict[str, BeautifulSoup], reference: str) -> list[Tag]:
    """Resolve `reference`: PAGE#ID for an output, or PAGE#HEADING for a passage. A suffix `:0,2` selects its blocks."""
    name, _, anchor = reference.partition("#")
    anchor, _, indices = anchor.partition(":")
    for heading in documents[name].find_all(HEADING_TAGS):
        if formatting.make_slug(heading.get_text()) == anchor:
            blocks = []
            for block in heading.find_next_siblings(True):
                if block.name in HEADING_TAGS:
                    break
                blocks.append(block)
            return [blocks[int(index)] for index in indices.split(",")] if indices else blocks
    return list(documents[name].find_all(id=anchor))
