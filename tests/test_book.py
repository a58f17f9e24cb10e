"""The published book, built from the checkout."""

import re
import shutil
import subprocess

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sites import PAGES, check_downloads, check_links


def test_book_internal_links_resolve(published_site):
    check_links(published_site)


def test_book_notebook_downloads_are_self_contained_and_contain_no_local_paths(published_site):
    check_downloads(published_site)


def test_book_download_names_are_unique_and_table_1_csv_matches_its_runs(published_site):
    pages = "".join((published_site / f"{name}.html").read_text() for name in PAGES)
    links = re.findall(r'download="([^"]+)" href="([^"]+)"', pages)
    files = dict(links)
    assert len(files) == len(links) > 100
    stem = "main_comparison-table-1-shapes3d-replica"
    table, runs = (pd.read_csv(published_site / files[f"{stem}{suffix}.csv"]) for suffix in ("", "-runs"))
    assert len(table) == 8 and table.runs.sum() == len(runs)
    assert table["R²"][7] == pytest.approx(runs[runs.method == table.method[7]].r2.mean(), abs=0.005)
    assert all(
        (published_site / files[name]).read_bytes().startswith(b"%PDF") for name in files if name.endswith(".pdf")
    )


def test_book_solutions_print_a_conclusion_and_pass_their_checks(published_site):
    outputs_by_tag = {"solution": [], "check": []}
    for file in published_site.glob("_sources/*.ipynb"):
        for cell in nbformat.read(file, 4).cells:
            for tag in set(cell.metadata.get("tags", ())) & set(outputs_by_tag):
                outputs_by_tag[tag].append("".join(output.get("text", "") for output in cell.outputs).strip())
    assert (
        outputs_by_tag["check"] == ["Right."] * len(outputs_by_tag["solution"]) and len(outputs_by_tag["check"]) >= 12
    )
    assert all(len(text.split()) > 8 for text in outputs_by_tag["solution"])


def test_book_omits_repository_buttons_without_a_repository_url(published_site):
    assert not re.search(r"mybinder\.org|github\.com/exec", (published_site / "controls.html").read_text())


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs Poppler")
def test_paper_pdf_has_book_abstract_and_at_most_12_pages_before_appendices(published_site):
    text = subprocess.run(["pdftotext", published_site / "paper.pdf", "-"], capture_output=True, text=True).stdout
    pages = [" ".join(page.replace("\N{SOFT HYPHEN}\n", "").split()) for page in text.split("\f")]
    abstract = BeautifulSoup((published_site / "index.html").read_text(), "html.parser").find(id="abstract").get_text()
    assert abstract in pages[0] and "does not apply" not in text
    assert next(index for index, page in enumerate(pages) if page.startswith("A Verdicts on")) <= 12
