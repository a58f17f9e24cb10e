"""Convert the book's HTML, and the LaTeX of its formulas, to Typst markup."""

import base64
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from bs4 import Tag
from bs4.element import PageElement

INLINE_FUNCTIONS = {"strong": "strong", "em": "emph", "small": "minor", "th": "strong", "summary": "text"}
OMITTED_TAGS = ("pre", "svg")
MATH_SYMBOLS = {"varepsilon": "epsilon", "sim": "tilde.op", "qquad": "wide", "mid": "mid(|)", "prod": "product"}
MATH_SYMBOLS |= {",": "thin", "|": "||", "big": "", "Big": "", "cdot": "dot"}
MATH_FUNCTIONS = {"overline": "overline", "mathcal": "cal", "boldsymbol": "bold", "sqrt": "sqrt"}
MATH_TEXT_COMMANDS = ("mathrm", "text", "operatorname")


def escape_text(text: str) -> str:
    return re.sub(r"[\\#$*_`<>@\[\]/~=+;(.-]", r"\\\g<0>", re.sub(r"[ \n]+", " ", text))


def quote_string(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def convert_math(latex: str) -> str:
    """Convert the LaTeX commands that the paper's passages use. Other commands cause a Typst compile error."""
    return " ".join(_convert_math_group(iter(re.findall(r"\\[a-zA-Z]+|\\.|\d+\.\d+|\S", latex))))


def _convert_math_group(tokens: Iterator[str]) -> list[str]:
    """Consume `tokens` up to the closing brace of the group, or to their end."""
    parts = []
    while (token := next(tokens, "}")) != "}":
        parts.append(_convert_math_token(token, tokens))
    return parts


def _convert_math_token(token: str, tokens: Iterator[str]) -> str:
    def convert_next_argument() -> str:
        return _convert_math_token(next(tokens), tokens)

    command = token[1:] if token.startswith("\\") else None
    if token == "{":
        return " ".join(_convert_math_group(tokens))
    if token in "_^":
        return f"{token}({convert_next_argument()})"
    if command in ("frac", "tfrac"):
        return f"frac({convert_next_argument()}, {convert_next_argument()})"
    if command in MATH_TEXT_COMMANDS:
        return quote_string(convert_next_argument().replace(" ", ""))
    if command in MATH_FUNCTIONS:
        return f"{MATH_FUNCTIONS[command]}({convert_next_argument()})"
    return token if command is None else MATH_SYMBOLS.get(command, command)


class TypstWriter:
    """Converter of HTML elements to Typst markup. It writes their embedded images to `directory`."""

    def __init__(self, directory: Path):
        self.directory = directory

    def convert_node(self, node: PageElement) -> str:
        if not isinstance(node, Tag):
            return escape_text(str(node))
        classes = node.get_attribute_list("class")
        if node.name in OMITTED_TAGS or "site" in classes:
            return ""
        if "math" in classes:
            formula = convert_math(node.get_text())
            return f"\n\n$ {formula} $\n\n" if "block" in classes else f"${formula.strip()}$"
        if node.name == "cite":
            return f"#cite(<{node['data-key']}>, form: {quote_string(str(node['data-form']))});"
        if node.name == "code":
            return f"#raw({quote_string(node.get_text())});"
        if node.name == "img":
            return f"#align(center, image({quote_string(str(node['src']))}, width: 88%))\n\n"
        if node.name == "figure":
            return self._convert_figure(node)
        if node.name == "table":
            return self._convert_table(node)
        content = "".join(map(self.convert_node, node.children)).strip(" ")
        if node.name in ("ul", "ol"):
            items = ", ".join(f"[{self.convert_node(item).strip()}]" for item in node.find_all("li", recursive=False))
            return f"#{'list' if node.name == 'ul' else 'enum'}({items})\n\n"
        if node.name == "p":
            return f"{content}\n\n"
        if "interval" in classes or "missed" in classes:
            return f"#linebreak();#minor[{content}];"
        return f"#{INLINE_FUNCTIONS[node.name]}[{content}];" if node.name in INLINE_FUNCTIONS else content

    def _convert_figure(self, figure: Tag) -> str:
        """Convert a table, or a plot from its PDF download. Links are removed from the caption."""
        [caption] = figure.find_all("figcaption")
        if table := figure.find("table"):
            body = self._convert_table(table)
        else:
            [link] = figure.select("a[download$='.pdf']")
            content = base64.b64decode(str(link["href"]).partition(",")[2])
            (self.directory / (name := f"{hashlib.sha256(content).hexdigest()}.pdf")).write_bytes(content)
            body = f"#drawing({quote_string(name)})"
        parts = (self.convert_node(child) for child in caption.children if getattr(child, "name", None) != "a")
        is_breakable = "true" if table and len(table.find_all("tr")) > 14 else "false"
        return f"#exhibit(breakable: {is_breakable})[{body}][{''.join(parts).rstrip(' ·')}]\n\n"

    def _convert_table(self, table: Tag) -> str:
        """Convert `table`, omitting the claims' collapsed reasons and any column that contains only SVG images."""
        for reason in table.select("details > small"):
            reason.extract()
        rows = [[self.convert_node(cell) for cell in row.find_all(["th", "td"])] for row in table.find_all("tr")]
        kept_indices = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
        header, *body = (", ".join(f"[{row[index]}]" for index in kept_indices) for row in rows)
        return f"#data-table({len(kept_indices)}, ({header},), {', '.join(body)})\n\n"
