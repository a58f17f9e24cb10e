"""Render the executed notebooks and Markdown pages as a static site that loads nothing from other hosts."""

import base64
import hashlib
import importlib.metadata
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
import yaml
from nbformat import NotebookNode

from vecbook import cell_layout, execution, notebook_export, paper, portable_markdown, student_copies
from vecstudy import parameters
from vecstudy.atomic_io import check_replaceable, write_bytes
from vecstudy.errors import StudyError
from vecstudy.locks import make_lock
from vecstudy.paths import get_cache_directory, get_project_root
from vecstudy.sweep import notebook_cells
from vecstudy.versioning.package_code import PACKAGE_DIRECTORY

MANIFEST_NAME = ".vecstudy-files"  # lists the files of a build; a later build may delete only these
JAVASCRIPT_LIBRARIES = {
    "sphinx-mathjax-offline": "sphinx-mathjax-offline/static/mathjax/tex-svg-full.js",
    "plotly": "plotly/package_data/plotly.min.js",
}


def build_book(output_directory: Path, assignments: list[str], repository: str | None, yes: bool) -> Path:
    """Build the site and return its index page. Each of `assignments` goes to the notebooks with that parameter."""
    if repository and not re.fullmatch(r"(https://[\w.-]+|file://)/[\w./%-]+", repository):
        raise StudyError(f"--repository must be a URL such as https://HOST/OWNER/NAME; got {repository!r}.")
    _check_output_directory(output_directory)
    pages = _make_pages(assignments, yes)
    files = {"paper.pdf": paper.render_paper(pages, is_strict=not assignments)}
    return _render_site(
        pages, (get_project_root() / "_toc.yml").read_text("utf-8"), output_directory, repository, files
    )


def build_paper(path: Path, assignments: list[str], yes: bool) -> Path:
    check_replaceable(path, b"The vecstudy authors", "an earlier build of the paper")
    write_bytes(path, paper.render_paper(_make_pages(assignments, yes), is_strict=not assignments))
    return path.resolve()


def _make_pages(assignments: list[str], yes: bool) -> dict[str, NotebookNode]:
    """Return the executed notebooks, and the Markdown pages as one-cell notebooks, by page name."""
    names = list(notebook_cells.list_notebooks())
    parameter_types = {
        key: type_name for name in names for key, type_name in execution.get_page_parameter_types(name).items()
    }
    pages = execution.execute_notebooks(names, parameters.parse_parameters(assignments, parameter_types), yes)
    for path in (get_project_root() / "book").glob("*.md"):
        markdown = path.read_text("utf-8")
        pages[path.stem] = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(markdown)])
    return pages


def build_page(name: str, output_directory: Path | None, assignments: list[str], yes: bool) -> Path:
    name = notebook_cells.resolve_notebook_name(name)
    parameter_values = parameters.parse_parameters(assignments, execution.get_page_parameter_types(name))
    output_directory = (
        output_directory
        or get_cache_directory()
        / "pages"
        / f"{name}-{hashlib.sha256(repr(sorted(parameter_values.items())).encode()).hexdigest()[:8]}"
    )
    _check_output_directory(output_directory)
    pages = execution.execute_notebooks([name], parameter_values, yes)
    for cell in pages[name].cells:
        if cell.cell_type == "markdown":  # a single-page build has no other pages, so remove links to them
            cell.source = re.sub(
                r"\[([^]]*)\]\(\w+\.ipynb[^)]*\)", r"\1", portable_markdown.to_portable_markdown(cell.source)
            )
    return _render_site(pages, f"format: jb-book\nroot: {name}\n", output_directory, None, {}).with_name(f"{name}.html")


def _check_output_directory(output_directory: Path) -> None:
    if (
        output_directory.exists()
        and not (output_directory / MANIFEST_NAME).exists()
        and (output_directory.is_file() or any(output_directory.glob("[!.]*")))
    ):
        raise StudyError(
            f"{output_directory} contains files that are not from an earlier build. Set --out to a new or empty folder."
        )


def _render_site(
    pages: dict[str, NotebookNode],
    toc_yaml: str,
    output_directory: Path,
    repository: str | None,
    extra_files: dict[str, bytes],
) -> Path:
    with tempfile.TemporaryDirectory() as temporary_directory:
        staging_directory = Path(temporary_directory)
        for path in (get_project_root() / "book" / "_static").iterdir():
            write_bytes(staging_directory / "_static" / path.name, path.read_bytes())
        for name in ("references.bib", "book_theme.py"):
            shutil.copyfile(get_project_root() / "book" / name, staging_directory / name)
        for name in ("models", "training"):  # for `literalinclude`
            shutil.copytree(PACKAGE_DIRECTORY / name, staging_directory / "vecstudy" / name)
        for name, notebook in pages.items():
            nbformat.write(
                notebook_export.set_kernel(cell_layout.move_opening_first(notebook)),
                staging_directory / f"{name}.ipynb",
            )
        config = yaml.safe_load((get_project_root() / "_config.yml").read_text("utf-8"))
        config["sphinx"]["config"]["study_repository"] = repository if (repository or "").startswith("https:") else ""
        (staging_directory / "_config.yml").write_text(yaml.safe_dump(config), "utf-8")
        (staging_directory / "_toc.yml").write_text(toc_yaml, "utf-8")

        command = [
            sys.executable,
            "-c",
            "from jupyter_book.cli.main import main; main()",
            "build",
            ".",
            "-W",
            "-n",
            "-q",
            "--keep-going",
        ]
        process = subprocess.run(command, cwd=staging_directory, capture_output=True, text=True, check=False)
        html_directory = staging_directory / "_build" / "html"
        if process.returncode or not (html_directory / "index.html").exists():
            raise StudyError(
                f"Jupyter Book could not render the site.\n{process.stderr[-4000:] or process.stdout[-4000:]}"
            )
        # Copy these after the build: Jupyter Book would load them on every page.
        for package, relative_path in JAVASCRIPT_LIBRARIES.items():
            library_path = Path(str(importlib.metadata.distribution(package).locate_file(relative_path)))
            shutil.copyfile(library_path, html_directory / "_static" / library_path.name)
        for page_path in html_directory.glob("*.html"):
            text = _extract_data_urls(page_path.read_text("utf-8"), html_directory)
            page_path.write_text(text if len(pages) > 1 else portable_markdown.strip_site_links(text), "utf-8")
        for name, notebook in pages.items():
            write_bytes(
                html_directory / "_sources" / f"{name}.ipynb", notebook_export.export_notebook(notebook, repository)
            )
            if student_file_name := student_copies.get_student_file_names().get(name):
                write_bytes(
                    html_directory / "student" / student_file_name,
                    notebook_export.export_notebook(student_copies.make_student_copy(name), repository),
                )
        for name, content in extra_files.items():
            write_bytes(html_directory / name, content)
        _publish_site(html_directory, output_directory)
    return output_directory.resolve() / "index.html"


def _extract_data_urls(page_html: str, site_directory: Path) -> str:
    """Write the base64 data URLs of `page_html` to files in `site_directory`; return HTML that links to them."""

    def extract_file(match: re.Match[str]) -> str:
        content = base64.b64decode(match[2])
        name = f"_figures/{hashlib.sha256(content).hexdigest()[:16]}.{match[1]}"
        write_bytes(site_directory / name, content)
        return f'"{name}"'

    return re.sub(
        r'"data:(?:image|text|application)/(?:x-)?(png|csv|tex|pdf);base64,([A-Za-z0-9+/=]+)"', extract_file, page_html
    )


def _publish_site(html_directory: Path, output_directory: Path) -> None:
    """Copy the site to `output_directory`, and delete stale files that its manifest lists. Keep all other files."""
    new_files = {path.relative_to(html_directory).as_posix() for path in html_directory.rglob("*") if path.is_file()}
    with make_lock(get_cache_directory() / "pages" / "publish.lock"):
        old_files = (
            set((output_directory / MANIFEST_NAME).read_text("utf-8").splitlines())
            if (output_directory / MANIFEST_NAME).exists()
            else set()
        )
        write_bytes(output_directory / MANIFEST_NAME, "\n".join(sorted(old_files | new_files)).encode())
        for name in sorted(new_files, key=lambda name: name.endswith(".html")):  # HTML last, after its assets
            write_bytes(output_directory / name, (html_directory / name).read_bytes())
        for name in old_files - new_files:
            if (output_directory / name).resolve().is_relative_to(output_directory.resolve()):
                (output_directory / name).unlink(missing_ok=True)
        write_bytes(output_directory / MANIFEST_NAME, "\n".join(sorted(new_files)).encode())
