"""The chapters with parameters that the published book does not use. Cells run in-process, without Jupyter."""

import re
from unittest import mock

import nbformat
import pytest
from conftest import run_cli, write_squares_dataset

from vecbook import execution, page
from vecstudy.sweep import notebook_cells


@pytest.fixture
def render_notebook(monkeypatch):
    """A function that executes a notebook's cells and returns the displayed HTML."""

    def render_html(name, **values):
        parts, variables = [], {}
        monkeypatch.setattr(page, "display", lambda html: parts.append(html.data))
        for cell in re.split(r"^(?=# %%)", notebook_cells.list_notebooks()[name].read_text(), flags=re.MULTILINE):
            exec(cell, variables)
            if '"parameters"' in cell.partition("\n")[0]:
                variables |= {"profile": "smoke", "runs": 1, "vector_size": 2} | values
        return "".join(parts)

    return render_html


@pytest.mark.slow
@pytest.mark.parametrize("name", ["main_comparison", "model_checks", "controls", "inside_units", "composition"])
def test_notebook_escapes_markup_in_custom_dataset_names_with_one_run(name, render_notebook, tmp_path):
    names = ["<script>alert(1)</script>", "$\\frac$", "=1+1", "method"]
    write_squares_dataset(path := tmp_path / "=<i>é $x_$.npz", factor_names=names)
    html = render_notebook(
        name,
        dataset=str(path),
        families=["beta-tcvae"],
        split_families=["ae"],
        sizes=[2],
        regions=["method >= 2 and _1_1 >= 1"],
    )
    assert "=&lt;i&gt;é" in html and "<script>alert" not in html and "<i>é" not in html


@pytest.mark.slow
@pytest.mark.parametrize("name", notebook_cells.list_design_notebooks())
def test_notebook_reports_divergence_when_all_runs_diverge(name, render_notebook):
    reduced_design = {"families": ["beta-tcvae"], "split_families": ["beta-tcvae"], "sizes": [1, 2], "values": [1, 2]}
    assert "diverged" in render_notebook(name, learning_rate=1e6, dataset="shapes3d-replica", **reduced_design)


@pytest.mark.slow
def test_main_comparison_explains_undefined_disentanglement_on_range_split(render_notebook):
    html = render_notebook("main_comparison", split="range", dataset="shapes3d-replica", families=["beta-tcvae"])
    assert "split: range" in html and "Disentanglement is undefined where a factor is constant" in html


@pytest.mark.slow
def test_conclusion_omits_findings_that_need_intervals_with_one_run(render_notebook):
    html = render_notebook("conclusion", profile="laptop", changes={"regions": [], "splits": []})  # shipped runs only
    assert (
        "“Vectors raise the paper&#x27;s generalisation scores” does not apply" in html
        and "estimates favour" not in html
    )


@pytest.mark.slow
@pytest.mark.parametrize(("vary", "values"), [("units", [3, 5]), ("split", ["random", "scale > 5"])])
def test_ablation_renders_figure_table_and_paired_intervals(vary, values, render_notebook):
    html = render_notebook("ablation", vary=vary, values=values, families=["ae"], runs=2)
    assert all(f'id="{name}"' in html for name in ("figure", "means", "differences")) and 'class="interval"' in html


def test_execute_notebooks_reexecutes_only_when_record_is_added_changed_or_deleted(home, monkeypatch):
    values = {"profile": "smoke", "runs": 1, "families": ["ae"], "values": [1]}
    [spec] = execution._list_specs("ablation", values)
    (record_path := home / "runs" / "smoke" / f"{spec.key}.json").parent.mkdir(parents=True)
    execute_notebook = mock.Mock(side_effect=lambda notebook, *_, **__: notebook)
    monkeypatch.setattr(execution.papermill, "execute_notebook", execute_notebook)
    monkeypatch.setattr(execution, "train_missing_runs", mock.Mock())

    def count_executions():
        execute_notebook.reset_mock()
        for _ in range(2):
            execution.execute_notebooks(["ablation"], values, yes=True)
        return execute_notebook.call_count

    for content in ("imported", "retrained"):
        record_path.write_text(content)
        assert count_executions() == 1
    record_path.unlink()
    assert count_executions() == 1


@pytest.mark.parametrize(
    ("notebook", "assignment", "message"),
    [
        ("vector_size", "size=[1]", "Choose from: profile, dataset"),
        ("vector_size", "sizes=[a]", "list of whole numbers"),
        ("vector_size", "sizes=[0]", "at least 1; got 0"),
        ("vector_sizes", "profile=smoke", "Did you mean 'vector_size'"),
        ("ablation", "vary=unit", "Did you mean 'units'"),
    ],
)
def test_run_command_rejects_invalid_parameter(notebook, assignment, message):
    assert message in run_cli("run", notebook, "-p", assignment, ok=False).stderr


def test_book_command_rejects_output_directory_with_unrelated_files(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "new or empty folder" in run_cli("book", "--out", tmp_path, ok=False).stderr


def test_lab_command_writes_notebooks_and_keeps_edited_files(tmp_path):
    (tmp_path / "controls.ipynb").write_text("my edits")
    run_cli("lab", tmp_path, "--no-open")
    assert (tmp_path / "controls.ipynb").read_text() == "my edits"
    assert "pip install" in nbformat.read(tmp_path / "factors.ipynb", 4).cells[0].source


def test_lab_command_reports_jupyterlab_startup_failure(tmp_path, monkeypatch):
    (tmp_path / "jupyter_server_config.py").write_text("raise SystemExit(1)")
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path))
    assert "JupyterLab stopped" in run_cli("lab", tmp_path / "notebooks", ok=False).stderr
    assert (tmp_path / "notebooks/factors.ipynb").exists()


def test_lab_command_writes_numbered_student_copies_with_answer_and_check_cells(tmp_path):
    run_cli("lab", tmp_path, "--no-open", "--student")
    files = sorted(tmp_path.glob("*.ipynb"))
    assert [file.name[:3] for file in files] == ["01-", "02-", "03-", "04-", "05-", "06-"]
    for file in files:
        cells = nbformat.read(file, 4).cells
        answer_indices = [i for i, cell in enumerate(cells) if "answer" in cell.metadata.get("tags", ())]
        assert len(answer_indices) >= 2 and "solution" not in str([cell.metadata for cell in cells])
        assert all(
            cells[i].source.startswith("answer = None") and "page.check_answer(" in cells[i + 1].source
            for i in answer_indices
        )
        assert {cells[i + 1].source.partition("\n")[0] for i in answer_indices} == {
            "# Run this cell to check your answer."
        }
        links = re.findall(r"\]\(([^):#]+\.ipynb)", "".join(cell.source for cell in cells))
        assert all((tmp_path / link).exists() for link in links)


@pytest.mark.parametrize(
    ("answer", "expected"), [(None, "No answer"), (3, "Right."), (1, "Not yet"), ("3", "not the kind")]
)
def test_check_answer_prints_feedback(answer, expected, capsys):
    page.check_answer(answer, lambda answer: answer > 2, "A hint.")
    assert expected in capsys.readouterr().out


@pytest.mark.slow
def test_table_2b_is_replaced_by_a_note_if_no_run_has_codes(render_notebook, monkeypatch):
    monkeypatch.setattr("vecbook.widening.load_code_sample", lambda record: None)
    html = render_notebook("ideal_representations", families=["beta-tcvae"], spline_families=["beta-tcvae"])
    assert "None of these runs kept its codes" in html and 'id="table-2b"' not in html
