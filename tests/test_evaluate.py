"""`evaluate` and the `score` command on custom codes, in every supported input type and file format."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import make_synthetic_codes, run_cli

from vecstudy import StudyError, evaluate
from vecstudy.importers.code_columns import frame_to_codes
from vecstudy.importers.codes import read_file
from vecstudy.importers.factors import read_factors
from vecstudy.metrics.protocol import SCORES

CODES, FACTORS = make_synthetic_codes(800)
CODES = CODES.round(4)
TABLE = pd.concat(
    [pd.DataFrame(CODES).add_prefix("z"), pd.DataFrame(FACTORS / 2, columns=["hue", "shape", "size"])], axis=1
)
CSV = TABLE.to_csv(index=False)


def select_scores(result):
    return {name: result[name] for name in SCORES}


@pytest.fixture(scope="module")
def expected_scores():
    return select_scores(evaluate(CODES, FACTORS))


@pytest.mark.parametrize(
    ("codes", "factors"),
    [
        (torch.tensor(CODES, requires_grad=True), torch.tensor(FACTORS)),
        (pd.DataFrame(CODES), pd.DataFrame(FACTORS + 1)),
        (CODES[..., None].tolist(), FACTORS * 0.1 - 30),
        (CODES, FACTORS.astype(str)),
    ],
    ids=["tensors", "frames, from 1", "lists, real values", "numbers as text"],
)
@pytest.mark.slow
def test_evaluate_gives_equal_scores_for_every_input_type(codes, factors, expected_scores):
    assert select_scores(evaluate(codes, factors)) == pytest.approx(expected_scores, abs=1e-6)


def test_evaluate_drops_constant_factor_and_classifies_text_factor(expected_scores):
    factors = pd.DataFrame(
        {
            "colour": "white",
            "a": FACTORS[:, 0],
            "b": np.array(["cone", "Cube", "sphere"])[FACTORS[:, 1]],
            "c": FACTORS[:, 2],
        }
    )
    factors.loc[:100, "b"] = factors.b[:101].str.upper() + " "
    result = evaluate(CODES, factors)
    assert result["factor_names"] == ["a", "b", "c"] and result["r2_per_factor"][1] is None
    assert (result["dci"], result["acc"]) == (expected_scores["dci"], expected_scores["acc"])
    assert "'colour' is constant" in result["notices"][0] and "text" in result["notices"][1]


def test_read_factors_normalizes_unicode_and_reports_singleton_value():
    actual = read_factors({"shape": ["c\u00f4ne", "co\u0302ne", "cube"] * 4 + ["cueb"], "x": [0, 1] * 6 + [0]})
    assert actual.index[0, 0] == actual.index[1, 0] and "'cueb' of 'shape' occurs only once" in actual.notices[1]


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-12, 1e-3, 0.04, 1e5])
def test_evaluate_rescales_codes_with_extreme_scale(scale, expected_scores):
    result = evaluate(CODES * scale, FACTORS)
    assert select_scores(result) == pytest.approx(expected_scores, abs=0.01) and "divided" in result["notices"][0]


def test_evaluate_fits_on_train_rows_and_scores_on_test_rows():
    split = np.where(np.arange(800) < 550, "Train", "test")
    corrupted_codes = np.where(split[:, None] == "test", -CODES, CODES)
    result = evaluate(corrupted_codes, FACTORS, split=split, regress=[2])
    assert result["dci"] > 0.7 and result["r2"] == result["r2_per_factor"][2] < 0
    assert result["acc"] == pytest.approx(np.mean(result["acc_per_factor"][:2]), abs=1e-5)


def test_evaluate_returns_none_and_reason_for_undefined_scores():
    result = evaluate(CODES, FACTORS, split=FACTORS[:, 2] < 4)
    assert result["dci"] is result["r2_per_factor"][2] is result["acc_per_factor"][2] is None
    assert "constant in the test rows" in result["notices"][0] and "never occur" in result["notices"][1]


def replace_entry(array, value):
    array = array.astype(float)
    array[6, 1] = value
    return array


@pytest.mark.parametrize(
    ("codes", "factors", "options", "message"),
    [
        (replace_entry(CODES, np.nan), FACTORS, {}, "NaN.*row 7, unit 1"),
        (CODES, replace_entry(FACTORS, np.nan), {}, "row 7: column 'factor_1' has a missing value"),
        (CODES[1:], FACTORS, {}, "799 rows of codes but 800"),
        (CODES[:300], FACTORS[:300], {}, "Too few rows"),
        (CODES, FACTORS, {"seed": -1}, "seed must be a whole number of at least 0"),
        (CODES, FACTORS, {"labels": 100.0}, "labels must be a whole number"),
        (CODES, FACTORS, {"scores": ["mgi"]}, "Did you mean 'mig'"),
        (CODES[:, 0], FACTORS, {}, "shape"),
        (CODES[:, :1], FACTORS, {}, "at least 2 units"),
        (CODES, FACTORS[:, 0], {}, "at least 2 factors"),
        (0 * CODES, FACTORS, {}, "same in every row"),
        (CODES, FACTORS, {"regress": ["hue"]}, "Unknown numeric factor"),
        (CODES, FACTORS, {"split": ["val"] * 800}, "row 1 says 'val'"),
        (CODES, FACTORS, {"labels": 0}, "at least 10"),
        (pd.DataFrame(CODES)[::-1], pd.DataFrame(FACTORS), {}, "different orders"),
        (np.broadcast_to(0.0, (20_000_000, 4)), FACTORS, {}, "limit is 10,000,000"),
        (np.broadcast_to(0.0, (800, 2, 5000)), FACTORS, {}, "vector_size.*limit"),
    ],
)
def test_evaluate_rejects_invalid_input(codes, factors, options, message):
    with pytest.raises(StudyError, match=message):
        evaluate(codes, factors, **options)


CSV_VARIANTS = {
    "clean": CSV,
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "byte-order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "blank rows": "\n" + CSV.replace("\n", "\n,,,,,\n\n", 3) + "\n\n",
    "title": "Codes of run 7, final\n\n" + CSV,
    "index column": TABLE.to_csv(),
    "named index": TABLE.to_csv(index_label="ID"),
    "upper case and spaces": CSV.upper().replace(",", " , "),
    "trailing commas": CSV.replace("\n", ",\n"),
    "shuffled columns": TABLE[["hue", "z2", "shape", "z0", "z1", "size"]].to_csv(index=False),
}


@pytest.mark.parametrize("name", CSV_VARIANTS)
def test_read_file_parses_every_csv_variant_identically(name, tmp_path):
    (path := tmp_path / "mes codes é.CSV").write_bytes(CSV_VARIANTS[name].encode())
    actual, _ = read_file(path)
    np.testing.assert_array_equal(frame_to_codes(actual["codes"])[..., 0], CODES)
    np.testing.assert_array_equal(actual["factors"].index, FACTORS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no header"),
        (b"a,b,c\n1,2,3\n", "Name them z0"),
        (b"z0,z1,f\n", "no rows"),
        (b"z0,z1,z1\n1,2,3\n", "two columns named 'z1'"),
        (b'z0,z1,f\n1.5,2,0\n"1,234",2,1\n', "line 3: column 'z0' has '1,234'"),
        (b"z0,z1,f\n1,2,0\n1,,1\n", "line 3.*missing"),
        (b"z0,z1,f\n1,2,0\n1,2,3,4\n", "not a regular table"),
        (b"z0,z1,f\n1,5,2,5,0\n", "not a regular table"),
        (b"z0,z1,f,g\n1,2,0,1\n1,2,N/A,1\n", "line 3: column 'f' has a missing value"),
        (b"z0,z1,f,g\n1,2,0,1\n1,2,1,1\n1,2,two,1\n", "line 4: column 'f' has 'two'"),
        (CSV.encode("utf-16"), "not UTF-8"),
    ],
)
def test_read_file_rejects_malformed_or_ambiguous_csv(content, message, tmp_path):
    (path := tmp_path / "codes.csv").write_bytes(content)
    with pytest.raises(StudyError, match=message):
        read_file(path)


def run_score_command(table, tmp_path, *options, ok=True):
    table.to_csv(tmp_path / "codes.csv", index=False)
    process = run_cli("score", tmp_path / "codes.csv", "--json", "--score", "r2", *options, ok=ok)
    return json.loads(process.stdout) if ok else process.stderr


def test_score_command_keeps_row_column_as_factor_and_drops_index_column(tmp_path):
    result = run_score_command(TABLE.rename(columns={"hue": "row"}).assign(id=range(800)), tmp_path)
    assert result["factor_names"] == ["row", "shape", "size"] and "'id' numbers the rows" in result["notices"][0]


def test_score_command_uses_is_test_column_as_split(tmp_path):
    is_test = TABLE.index >= 600
    result = run_score_command(TABLE.assign(is_test=is_test, z0=np.where(is_test, -TABLE.z0, TABLE.z0)), tmp_path)
    assert result["factor_names"] == ["hue", "shape", "size"] and result["r2_per_factor"][0] < 0


def test_score_command_rejects_text_factor_with_too_many_classes(tmp_path):
    assert "limit is 256" in run_score_command(
        TABLE.assign(word=[f"w{i % 300}" for i in range(800)]), tmp_path, ok=False
    )


def test_evaluate_regresses_continuous_factors_and_bins_them_for_other_scores():
    continuous_factors = np.random.default_rng(0).uniform(size=(900, 2)) ** 3
    result = evaluate(5 * continuous_factors, continuous_factors + 1e4, scores=["r2", "mig"])
    assert result["r2"] > 0.9999 and result["mig"] > 0.3 and "10 bins" in result["notices"][0]


def test_evaluate_logs_progress_warns_of_many_units_and_computes_only_requested_scores(capsys):
    result = evaluate(CODES @ np.random.default_rng(0).normal(size=(3, 100)), FACTORS, scores=["MIG", "r2"])
    assert [name for name in SCORES if result[name] is not None] == ["mig", "r2"] and "flatter" in result["notices"][0]
    assert capsys.readouterr().err.count("Scoring 800 rows") == 2


def test_evaluate_detects_vector_units_after_reset_index():
    frame = pd.DataFrame(np.c_[CODES, CODES[:, 0]], columns=["z0_0", "z0_1", "z1_0", "z1_1"])
    expected, actual = (evaluate(codes, FACTORS, scores=["mig"]) for codes in (frame, frame.reset_index()))
    assert (actual["vector_size"], actual["mig"]) == (2, expected["mig"])


def test_score_command_does_not_overwrite_unrelated_file_with_heatmap(tmp_path):
    (existing_path := tmp_path / "photo.png").write_bytes(b"mine")
    assert (
        "left alone" in run_score_command(TABLE, tmp_path, "--heatmap", existing_path, ok=False)
        and existing_path.read_bytes() == b"mine"
    )


def test_evaluate_rejects_incomplete_vector_columns():
    with pytest.raises(StudyError, match="same 2 entries"):
        evaluate(pd.DataFrame(CODES, columns=["z0_0", "z0_1", "z1_0"]), FACTORS)


def test_score_command_prints_json_or_table_and_writes_heatmap(tmp_path, expected_scores):
    np.savez(
        tmp_path / "codes.npz", codes=CODES, factors=np.c_[FACTORS, np.ones(800)], factor_names=["$a_", "<b>", "c", "d"]
    )
    process = run_cli("score", tmp_path / "codes.npz", "--json", "--heatmap", tmp_path / "map.png")
    assert (
        select_scores(json.loads(process.stdout)) == pytest.approx(expected_scores, abs=1e-3)
        and "constant" in process.stderr
    )
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "codes.csv").write_text(CSV)
    assert f"{expected_scores['mig']:.3f}" in run_cli("score", tmp_path / "codes.csv", "--regress", "SIZE").stdout


def test_score_command_never_loads_pickle(tmp_path):
    class FileCreatingPayload:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    np.savez(tmp_path / "codes.npz", codes=CODES, factors=np.array([FileCreatingPayload()] * 800))
    assert "pickled" in run_cli("score", tmp_path / "codes.npz", ok=False).stderr
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("values", "expected"),
    [(["400", "700", "1,000"], None), (["0,400", "1", "1,250"], [0.4, 1, 1.25]), (["1,125", "2,250"], [1.125, 2.25])],
)
def test_read_file_rejects_ambiguous_thousands_separator(values, expected, tmp_path):
    pd.DataFrame({"z0": 0.5, "z1": 0.5, "weight": values, "other": range(len(values))}).to_csv(
        path := tmp_path / "codes.csv", index=False
    )
    if expected is None:
        assert "line 4: column 'weight' has '1,000'" in run_cli("score", path, ok=False).stderr
    else:
        assert read_file(path)[0]["factors"].values.weight.tolist() == expected
