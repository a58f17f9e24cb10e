"""Conversion of the book's HTML and LaTeX formulas to Typst markup for the PDF."""

import pytest
import typst
from bs4 import BeautifulSoup

from vecbook.typst_markup import TypstWriter, convert_math


@pytest.mark.parametrize(
    ("latex", "expected"),
    [
        (r"\frac1D \sum_d \mu_{id}^2", "frac(1, D) sum _(d) mu _(i d) ^(2)"),
        (r"\mathrm{KL}\big(q \,\|\, p\big)", '"KL"  ( q thin || thin p  )'),
    ],
)
def test_convert_math_translates_latex_to_typst(latex, expected):
    assert convert_math(latex) == expected


def test_convert_node_escapes_typst_syntax_in_text(tmp_path):
    text = '= #panic("x") $a$ *b* _c_ // d /* @e <f> [g] \\ ~ 1. -- `h`'
    node = BeautifulSoup("<p><strong>a</strong></p>", "html.parser").p
    node.append(f"(1).{text}")
    (path := tmp_path / "text.typ").write_text(TypstWriter(tmp_path).convert_node(node))
    paragraph = BeautifulSoup(typst.compile(path, format="html"), "html.parser").p
    assert paragraph.get_text().replace("“", '"').replace("”", '"') == f"a(1).{text}"
