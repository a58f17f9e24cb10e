"""Each exercise's check accepts other forms of the correct answer, and rejects incorrect answers."""

import jupytext
import numpy as np
import pytest

from vecbook import page
from vecstudy.sweep import notebook_cells


def clip_by_global_norm(weights):
    norm = sum(weight.grad.square().sum() for weight in weights.values()).sqrt()
    for weight in weights.values():
        weight.grad /= norm.clamp(min=1)


def copy_entries(mu):
    return mu[:, [0, 0]]


# For each exercise of a walkthrough, a function of the solution's answer that returns (correct, incorrect) answers.
ANSWERS = {
    "factors": [
        lambda solution: ([round(solution, 3)], [1 - solution, 0.9]),
        lambda solution: ([solution.replace("_", " ").capitalize()], ["scale", "shape"]),
    ],
    "scalar_to_vector": [
        lambda solution: ([round(solution)], [1, 1 / solution]),
        lambda solution: ([round(solution, 2)], [1, solution + 0.1]),
    ],
    "total_correlation": [
        lambda solution: ([round(solution, 1)], [0, -3, -solution]),
        lambda solution: ([round(solution, 1)], [0, -3, 2 * solution]),
        lambda solution: ([solution.numpy()], [copy_entries(solution)]),
    ],
    "metrics": [
        lambda solution: ([], [lambda code: np.repeat(code[..., None], 16, -1)]),
        lambda solution: ([round(solution, 2)], [0, solution - 0.2]),
    ],
    "structure": [
        lambda solution: ([round(solution, 2)], [0, np.log(10)]),
        lambda solution: ([np.int64(solution)], [-3, 0, 13]),
    ],
    "stacking": [
        lambda solution: ([np.array(solution), set(solution), solution[0]], [[], [1], [0, 1]]),
        lambda solution: ([], [clip_by_global_norm, lambda weights: None]),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_check_answer_accepts_correct_and_rejects_incorrect_answers(name, monkeypatch, capsys):
    variables, exercises, original_check = {}, list(ANSWERS[name]), page.check_answer

    def check_answers(solution, predicate, hint):
        correct_answers, incorrect_answers = exercises.pop(0)(solution)
        for is_correct, answers in ((True, [solution, *correct_answers]), (False, incorrect_answers)):
            for answer in answers:
                capsys.readouterr()
                original_check(answer, predicate, hint)
                assert capsys.readouterr().out.endswith("Right.\n") == is_correct, (hint, answer)

    monkeypatch.setattr(page, "check_answer", check_answers)
    for cell in jupytext.read(notebook_cells.list_notebooks()[name]).cells:
        if cell.cell_type == "code":
            exec(cell.source, variables)
    assert exercises == []
