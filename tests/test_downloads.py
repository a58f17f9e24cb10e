"""The CSV, LaTeX and PDF downloads of tables and figures."""

import base64
import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from vecbook import formatting, image_grids, page
from vecstudy.metrics import intervals
from vecstudy.plotting import create_panels


@pytest.fixture
def download_table(monkeypatch):
    def download_table(table):
        monkeypatch.setattr(page, "display", (outputs := []).append)
        page.show_table("My table", table, "**A caption** with θ & 5%.")
        links = re.findall(r'download="my-table\.(.+?)" href=".+?,(.+?)"', outputs[0].data)
        return {suffix: base64.b64decode(content) for suffix, content in links}

    return download_table


def test_show_table_csv_has_numeric_columns(download_table):
    effects = {"a": intervals.estimate_mean([0.3, 0.4, 0.5]), "b": intervals.estimate_mean([-0.2])}
    cells = [f"{effects['a']}; scale not learned", str(effects["b"]).removesuffix(" (no interval)")]
    table = pd.DataFrame({"comparison": list(effects), "R²": cells}).assign(
        DCI=["†" + formatting.format_mean_std(pd.Series([-0.1, -0.3])), "–"],
        MIG=[-0.126, np.nan],
        **{"effect [95% interval]": list(map(str, effects.values()))},
    )
    first_row, second_row = pd.read_csv(io.BytesIO(download_table(table)["csv"])).to_dict("records")
    assert first_row == {
        "comparison": "a",
        "R²": 0.4,
        "R² note": "scale not learned",
        "R² low": 0.15,
        "R² high": 0.65,
        "DCI": -0.2,
        "DCI unlearned": "†",
        "DCI sd": 0.14,
        "MIG": -0.126,
        "effect": 0.4,
        "effect low": 0.15,
        "effect high": 0.65,
    }
    assert (
        second_row["R²"] == second_row["effect"] == -0.2
        and np.isnan([second_row["DCI"], second_row["effect low"]]).all()
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_show_table_latex_compiles_wide_table_with_special_characters_without_overflow(download_table, tmp_path):
    columns = {f"θ_{index} Ω": ["0.50\xa0±\xa00.10"] * 2 for index in range(12)}
    names = ["αβγδεζηθικλμνξοπρςστυφχψω ΓΔΘΛΞΠΣΥΦΨΩ Α", "*[é ß 色 & <b> $x$ \\ ~ ^ # “a”"]
    source = download_table(pd.DataFrame({"name": names, "claim": ["word " * 40, ""], **columns}))["tex"].decode()
    assert r"\caption{A caption with $\theta$ \& 5\%.}" in source
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{source}\\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0 and "Overfull" not in result.stdout, result.stdout


def test_make_pdf_download_embeds_truetype_fonts():
    for figure in (create_panels(["R²"])[0], image_grids.plot_tiles(np.zeros((1, 1, 8, 8, 3), np.uint8), ["β"])):
        content = page.make_pdf_download(figure)["PDF"][1]
        assert b"/FontFile2" in content and b"/Type3" not in content
