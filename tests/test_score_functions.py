"""InfoMEC, SAP and custom scores, on arrays and on stored runs."""

import json

import numpy as np
import pytest
from conftest import make_smoke_spec, make_synthetic_codes, run_cli
from sklearn.feature_selection import mutual_info_classif

import vecstudy
from vecstudy import StudyError, code_scores
from vecstudy.metrics import infomec
from vecstudy.metrics.sap import compute_sap
from vecstudy.store.codes import CodeSample
from vecstudy.store.run_store import Store
from vecstudy.store.suffixes import CODES_SUFFIX

SCORE_SOURCE = """
from constants import SCALE

def count_units(codes, factors):
    codes[:] = 0
    print('debugging')
    return SCALE * codes.shape[1]

def get_spread(codes, factors):
    return codes.std(0).max()
"""


@pytest.fixture
def score_file(tmp_path):
    (tmp_path / "constants.py").write_text("SCALE = 1")
    (tmp_path / "My scores.py").write_text(SCORE_SOURCE)
    return tmp_path / "My scores.py"


def compute_infomec(z, factors):
    return [
        function(z, factors) for function in (infomec.compute_info_m, infomec.compute_info_e, infomec.compute_info_c)
    ]


def make_factor_grid(sizes=(4, 4, 4), repeats=40):
    return np.tile(np.indices(sizes).reshape(len(sizes), -1).T, (repeats, 1))


@pytest.mark.parametrize("noise", [0.01, 0.5, 5])
# For a class of a few rows, scikit-learn's distances have rounding errors that can add a neighbor.
@pytest.mark.parametrize(("rare_classes", "tolerance"), [([7], 1e-6), ([6, 6, 6], 4e-3)])
def test_estimate_mutual_information_equals_scikit_learn(noise, rare_classes, tolerance):
    rng = np.random.default_rng(0)
    classes = np.concatenate([rng.integers(5, size=900), rare_classes])
    values = classes + noise * rng.normal(size=len(classes))
    [expected] = mutual_info_classif(values[:, None], classes, n_neighbors=10, random_state=0)
    assert infomec.estimate_mutual_information(values, classes) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("noise", [0, 0.01], ids=["discrete", "continuous"])
@pytest.mark.parametrize(
    ("encode", "expected"),
    [
        (lambda f: f, [1, 1, 1]),
        (lambda f: np.column_stack([f, 0 * f]), [1, 1, 1]),  # inactive units are ignored
        (lambda f: np.column_stack([f, f]), [1, 1, 0.4]),  # (1/2 - 1/6) / (1 - 1/6)
        (lambda f: np.column_stack([f[:, 0] + 4 * f[:, 1], f[:, 2]]), [0.625, None, 1]),  # (3/4 - 1/3) / (1 - 1/3)
        (lambda f: f[:, :2], [1, 2 / 3, None]),
    ],
    ids=["ideal", "inactive", "repeated", "merged", "incomplete"],
)
def test_infomec_matches_known_values(encode, expected, noise):
    z = encode(factors := make_factor_grid())
    actual = compute_infomec(z + noise * np.random.default_rng(0).normal(size=z.shape), factors)
    for actual_value, expected_value in zip(actual, expected, strict=True):
        assert expected_value is None or actual_value == pytest.approx(expected_value, abs=0.03)


def test_info_e_is_invariant_to_rotation_and_zero_for_noise():
    z, factors = make_synthetic_codes(3000, (4, 4, 4), noise=0.05)
    rotated = compute_infomec(z @ (np.eye(3) - 2 / 3), factors)
    assert rotated[1] > 0.99 and max(rotated[0], rotated[2]) < 0.5
    assert infomec.compute_info_e(np.random.default_rng(1).normal(size=z.shape), factors) == pytest.approx(0, abs=0.01)


def test_infomec_treats_code_with_float_errors_as_discrete():
    z = (factors := make_factor_grid()) * 0.37
    assert compute_infomec(z + 1e-7 * np.random.default_rng(0).normal(size=z.shape), factors) == pytest.approx(
        compute_infomec(z, factors), abs=1e-3
    )


def test_compute_sap_matches_known_values():
    z, factors = make_synthetic_codes(6000, (2, 2, 2), noise=0.05)
    assert compute_sap(z, factors) == pytest.approx(0.5, abs=0.03)  # the second best unit is at chance
    assert compute_sap(np.hstack([z, z]), factors) == 0


def test_evaluate_adds_requested_functions_and_reports_undefined_ones():
    z, factors = make_synthetic_codes()
    z[:, 1:] = 0
    result = vecstudy.evaluate(z, factors, scores=["INFO_M", "info_c", lambda codes, factors: len(codes)])
    assert result["info_m"] > 0.9 and result["info_c"] is None and result["<lambda>"] == len(z)
    assert "info_c is undefined for these codes." in result["notices"] and result["mig"] is None
    assert "sap" not in result


def test_evaluate_counts_active_units_without_information():
    z, factors = make_synthetic_codes()
    assert vecstudy.evaluate(z, factors, scores="info_m")["notices"] == []
    z[:, 1:] = np.random.default_rng(1).normal(size=(len(z), 2))
    assert "2 active units have almost no information" in vecstudy.evaluate(z, factors, scores="info_m")["notices"][0]


def test_evaluate_passes_only_test_rows_to_custom_score():
    z, factors = make_synthetic_codes()
    split = np.arange(len(z)) < 1000

    def count_matches(codes, classes):
        return np.sum((classes == factors[1000:]).all(1))

    assert vecstudy.evaluate(z, factors, split=split, scores=count_matches)["count_matches"] == 500


def test_score_command_uses_current_file_and_isolates_scores(score_file, tmp_path):
    z, factors = make_synthetic_codes()
    np.savez(tmp_path / "codes.npz", codes=z, factors=factors)
    names = [f"{score_file}:count_units", f"{score_file}:get_spread"]
    arguments = ["score", tmp_path / "codes.npz", "--score", names[0], "--score", names[1]]
    for scale in (1, 2):
        (tmp_path / "constants.py").write_text(f"SCALE = {scale}")
        result = json.loads(run_cli(*arguments, "--json").stdout)
        assert [result[name] for name in names] == pytest.approx([3 * scale, z.std(0).max()], rel=1e-4)
    assert "count_units 6.000" in " ".join(run_cli(*arguments).stdout.split())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def g(codes, factors): return 1", "has no function named 'f'"),
        ("1 +", "could not be imported: SyntaxError"),
        ("def f(codes, factors): return codes.mean(0)", "must return one number; got a ndarray"),
        ("def f(codes, factors): pass", "must return one number; got a NoneType"),
        ("def f(codes, factors):\n    return 1 / 0", "failed on these codes in line 2: ZeroDivisionError"),
        ("def f(codes): return 1", "failed on these codes: TypeError"),
        ("import vecstudy\nvecstudy.results('smoke', __file__ + ':f')", "uses itself as a score"),
    ],
)
def test_evaluate_reports_errors_in_custom_score(source, message, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(StudyError, match=message):
        vecstudy.evaluate(*make_synthetic_codes(), scores=f"{tmp_path / 'mine.py'}:f")


@pytest.mark.parametrize("name", ["mig", "sap", "units"])
def test_custom_score_cannot_replace_a_result(name):
    def compute_score(codes, factors):
        return 0

    compute_score.__name__ = name
    with pytest.raises(StudyError, match="Rename the function"):
        vecstudy.evaluate(*make_synthetic_codes(), scores=[compute_score])
    with pytest.raises(StudyError, match="Rename the function"):
        vecstudy.results("smoke", [compute_score])


def test_results_scores_shipped_codes_without_training_and_names_other_runs(score_file, home, capsys):
    table = vecstudy.results("laptop", name := f"{score_file}:get_spread")
    assert table.has_codes.sum() == 8 and (table[name].notna() == table.has_codes).all()
    for run in table[table.has_codes].to_dict("records"):
        assert run[name] == pytest.approx(max(run["record"]["unit_std"]), rel=0.05)
    assert f"{len(table) - 8} in laptop, on splits 0-2" in capsys.readouterr().err and not (home / "runs").exists()


def test_results_gives_local_and_shipped_form_of_codes_the_same_score():
    path = Store().get_path(vecstudy.train("ae", profile="smoke").spec, CODES_SUFFIX)
    scores = ["info_m", "info_c"]
    expected = vecstudy.results("smoke", scores)[scores].to_numpy()
    CodeSample.load(path).save(path, quantize=True)
    assert vecstudy.results("smoke", scores)[scores].to_numpy() == pytest.approx(expected, abs=1e-4)


def test_results_falls_back_to_weights_and_then_to_nan(capsys):
    spec = vecstudy.train("ae", profile="smoke").spec
    expected = vecstudy.results("smoke", ["info_e"]).info_e[0]
    Store().get_path(spec, CODES_SUFFIX).write_bytes(b"truncated")
    assert np.isnan(vecstudy.results("smoke", ["info_e"]).info_e[0]) and "is damaged" in capsys.readouterr().err
    Store().get_path(spec, CODES_SUFFIX).unlink()
    assert vecstudy.results("smoke", ["info_e"]).info_e[0] == pytest.approx(expected, abs=1e-3)
    Store().get_path(spec, ".safetensors").unlink()
    assert np.isnan(vecstudy.results("smoke", ["info_e"]).info_e[0]) and str(spec) in capsys.readouterr().err


def test_results_command_lists_and_exports_score_with_progress(score_file, tmp_path, monkeypatch):
    monkeypatch.setattr(code_scores, "PROGRESS_INTERVAL_SECONDS", -1)
    vecstudy.train("ae", profile="smoke")
    arguments = ["results", "--profile", "smoke", "--score", f"{score_file}:count_units", "--score", "SAP"]
    result = run_cli(*arguments)
    assert "count_units" in result.stdout and "10.00" in result.stdout and "0/1 runs" in result.stderr
    run_cli(*arguments, "--csv", tmp_path / "runs.csv")
    assert "count_units,sap,has_codes" in (tmp_path / "runs.csv").read_text()


def test_compare_takes_functions_and_numeric_columns(score_file):
    runs = vecstudy.runs(make_smoke_spec("ae", units=units, split_seed=k) for units in (4, 7) for k in (0, 1))
    a, b = (runs[runs.units == units].assign(mine=lambda rows: rows.units * rows.split_seed) for units in (7, 4))
    table = vecstudy.compare(a, b, [f"{score_file}:count_units", "mine", "train_seconds", "info_m"])
    assert list(table.difference[:2]) == [3, 1.5] and list(table.splits) == [2] * 4
    assert vecstudy.compare(a.assign(info_m=9), b, "info_m").a["info_m"] == table.a["info_m"]
    for score in ("family", "only_a"):
        with pytest.raises(StudyError, match=f"Unknown score '{score}'"):
            vecstudy.compare(a.assign(only_a=1), b, score)


@pytest.mark.slow
def test_ablation_shows_current_custom_score_of_shipped_runs(score_file, tmp_path, home):
    arguments = ["-p", f"scores=[{score_file}:count_units,sap]", "-p", "values=[1,32]", "--out", tmp_path / "page"]
    for scale in (7, 9):
        (tmp_path / "constants.py").write_text(f"SCALE = {scale}")
        with open(run_cli("run", "ablation", *arguments).stdout.strip()) as page:
            assert f"<td>{10 * scale}.00" in page.read()
    assert not (home / "runs").exists()
