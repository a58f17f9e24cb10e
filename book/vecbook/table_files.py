"""Export a displayed table as CSV with numeric columns, or as LaTeX that fits the line width."""

import re
import unicodedata

import pandas as pd

NUMBER_PATTERN = r"[+−]?\d+(?:\.\d+)?"
# The cell formats of `tables.summarize_scores` and `tables.pivot_effects`. A group's name is the suffix of its column.
CELL_PATTERNS = (
    rf"(?P<unlearned>†)?(?P<value>{NUMBER_PATTERN})(?:\xa0±\xa0(?P<sd>{NUMBER_PATTERN}))?",
    rf"(?:(?P<value>{NUMBER_PATTERN})|undefined)"
    rf"(?: \[(?P<low>{NUMBER_PATTERN}), (?P<high>{NUMBER_PATTERN})\]| \(no interval\))?(?:; (?P<note>.*))?",
)
NUMERIC_GROUPS = ("value", "sd", "low", "high")
LATEX_TEXT = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\xa0": "~", "–": "--"}
LATEX_TEXT |= {special: f"\\{special}" for special in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}"}
LATEX_TEXT |= {"“": "``", "”": "''", "‘": "`", "’": "'", "ο": "o", "Ο": "O"}
LATEX_MATH = {"±": r"\pm", "−": "-", "²": "^2", "†": r"\dagger", "×": r"\times", "<": "<", ">": ">", "|": "|"}
LATEX_MATH |= {"≤": r"\leq", "≥": r"\geq", "λ": r"\lambda", "Λ": r"\Lambda", "ς": r"\varsigma"}
GREEK_CAPITALS = "ΓΔΘΞΠΣΥΦΨΩ"  # only those whose glyph differs from every Latin letter
MAX_UNWRAPPED_LENGTH = 45


def split_numeric_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Split each column of cells such as "0.38 ± 0.02" or "+0.38 [+0.10, +0.66]" into one column per component."""
    return pd.concat([_split_column(column) for _, column in table.items()], axis=1)


def _split_column(column: pd.Series) -> pd.DataFrame:
    cells = column[column.notna() & (column != "–")]
    for pattern in CELL_PATTERNS:
        if len(cells) and all(isinstance(cell, str) and re.fullmatch(pattern, cell) for cell in cells):
            parts = column.astype(str).str.extract(rf"^{pattern}$")
            for name in set(NUMERIC_GROUPS) & set(parts):
                parts[name] = pd.to_numeric(parts[name].str.replace("−", "-"))
            title = str(column.name).removesuffix(" [95% interval]")
            details = parts.drop(columns="value").dropna(axis=1, how="all").add_prefix(f"{title} ")
            return pd.concat([parts["value"].rename(title), details], axis=1)
    return column.to_frame()


def to_latex(table: pd.DataFrame, caption: str, label: str) -> str:
    """Return a `table` float for pdfLaTeX, which is scaled down if it exceeds the line width."""
    header, *rows = (" & ".join(map(_escape_text, row)) + r" \\" for row in [table.columns, *table.to_numpy()])
    wrap_flags = (max(map(len, map(str, column)), default=0) > MAX_UNWRAPPED_LENGTH for _, column in table.items())
    alignment = "".join(r"p{0.35\linewidth}" if is_wrapped else "l" for is_wrapped in wrap_flags)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{_escape_text(caption.replace('**', ''))}}}",
        rf"\label{{tab:{label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escape_text(value: object) -> str:
    return "".join(map(_escape_character, unicodedata.normalize("NFC", str(value))))


def _escape_character(character: str) -> str:
    """Escape `character` for pdfLaTeX, or write its code point if pdfLaTeX has no glyph for it."""
    if character in LATEX_TEXT:
        return LATEX_TEXT[character]
    if character in LATEX_MATH:
        return f"${LATEX_MATH[character]}$"
    if "α" <= character <= "ω" or character in GREEK_CAPITALS:
        name = unicodedata.name(character).rpartition(" ")[2]
        return f"$\\{name.lower() if character.islower() else name.capitalize()}$"
    has_glyph = character.isascii() or ("À" <= character <= "ÿ" and character not in "ÐÞðþ")
    return character if has_glyph else f"{{[}}U+{ord(character):04X}{{]}}"
