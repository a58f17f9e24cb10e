"""Replace the Markdown directives and links that only the site can render."""

import base64
import functools
import re

from sphinx.config import Config
from sphinx.directives.code import LiteralIncludeReader

from vecstudy.paths import get_project_root
from vecstudy.versioning.package_code import PACKAGE_DIRECTORY


def _inline_directives(text: str) -> str:
    """Replace each `literalinclude` with its code, and each autodoc block with calls to `help`."""

    def read_include(match: re.Match[str]) -> str:
        reader = LiteralIncludeReader(str(PACKAGE_DIRECTORY / match[1]), {"pyobject": match[2]}, Config())
        return f"```python\n{reader.read()[0]}```"

    def list_help_calls(match: re.Match[str]) -> str:
        return "\n".join(f"- `help({name})`" for name in re.findall(r"\.\. auto\w+:: (\S+)", match[1]))

    text = re.sub(r"```\{literalinclude\} vecstudy/(\S+)\n:pyobject: (\w+)\n```", read_include, text)
    return re.sub(r"```\{eval-rst\}\n(.*?)```", list_help_calls, text, flags=re.DOTALL)


@functools.cache
def _load_references() -> dict[str, tuple[str, str, str, str]]:
    """Return (authors, year, title, URL) by citation key."""
    from pybtex.database import parse_file

    references = {}
    for key, entry in parse_file(get_project_root() / "book" / "references.bib").entries.items():
        names, fields = [person.last_names[-1] for person in entry.persons["author"]], entry.fields
        authors = " and ".join(names) if len(names) < 3 else f"{names[0]} et al."
        references[key] = (authors, fields["year"], fields["title"].strip("{}"), fields["url"])
    return references


def to_portable_markdown(text: str) -> str:
    """Replace the directives, citations and image paths that only the site can render with Markdown or HTML."""

    def format_citation(match: re.Match[str]) -> str:
        authors, year, _, url = _load_references()[match[2]]
        return f"[{authors} ({year})]({url})" if match[1] == "t" else f"([{authors}, {year}]({url}))"

    def embed_image(match: re.Match[str]) -> str:
        content = base64.b64encode((get_project_root() / "book" / match[1]).read_bytes()).decode()
        return f'src="data:image/svg+xml;base64,{content}"'

    entries = "\n".join(
        f"- {authors} ({year}). [{title}]({url})." for authors, year, title, url in _load_references().values()
    )
    text = re.sub(r"\{cite:([tp])\}`(\w+)`", format_citation, _inline_directives(text)).replace(
        "```{bibliography}\n```", entries
    )
    return re.sub(r'src="(_static/\w+\.svg)"', embed_image, text)


def strip_site_links(text: str) -> str:
    return re.sub(r'<a class="site"[^>]*>([^<]*)</a>', r"\1", text)
