"""Assertions that hold for every build of the book."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

import nbformat
import yaml

ROOT = Path(__file__).parents[1]
PARTS = yaml.safe_load((ROOT / "_toc.yml").read_text())["parts"]
PAGES = ["index", *(chapter["file"] for part in PARTS for chapter in part["chapters"])]


def check_links(site):
    for name in PAGES:
        for link in set(re.findall(r'<a [^>]*href="(?!https?:)([^"]+)"', (site / f"{name}.html").read_text())):
            path, _, anchor = unquote(link).partition("#")
            assert (target := site / (path or f"{name}.html")).is_file(), (name, link)
            assert not anchor or f'id="{anchor}"' in target.read_text(), (name, link)


def check_downloads(site):
    for file in [*(site / "_sources" / f"{name}.ipynb" for name in PAGES), *site.glob("student/*.ipynb")]:
        nbformat.validate(notebook := nbformat.read(file, 4))
        assert "install" in notebook.cells[0].source and notebook.metadata.kernelspec.name == "python3"
        assert not re.search(r"\{cite|\{literalinclude|\{bibliography|_static/", json.dumps(notebook)), file
    for file in [*site.glob("*.html"), *site.glob("*/*.ipynb")]:
        assert f"{site.parent}/" not in (text := file.read_text()) and f"{ROOT}/" not in text, file
