"""Loading and inspecting trained runs."""

import numpy as np
import pytest

import vecstudy
from vecstudy import StudyError
from vecstudy.models import build_model
from vecstudy.store.run_store import Store
from vecstudy.store.weights import save_weights
from vecstudy.sweep.specs import make_spec
from vecstudy.training.weights import copy_state_dict


@pytest.mark.parametrize("family", ["beta-tcvae", "sae", "vct"])
def test_shipped_run_encodes_decodes_traverses_and_swaps(family):
    run = vecstudy.load_run(family, 32)
    a, b = run.test_images(6).reshape(2, 3, 32, 32, 3)
    codes, unit_count = run.encode(a), run.spec.units
    assert codes.shape == (3, unit_count, 32)
    assert np.sqrt(np.square(run.decode(codes) / 255 - a / 255).mean()) < 2 * run.record["reconstruction"]["test"]
    codes[:, 4] = run.encode(b)[:, 4]
    assert np.abs(run.swap(a, b, unit=4).astype(int) - run.decode(codes)).mean() < 0.1
    traversals = run.traverse(a[0], steps=5).astype(int)
    assert traversals.shape == (unit_count, 5, 32, 32, 3) and np.abs(traversals[:, 0] - traversals[:, -1]).mean() > 1
    assert all(images._repr_png_().startswith(b"\x89PNG") for images in (run.traverse(a[0]), run.swap(a, b), a))
    for invalid_call in (
        lambda: run.swap(a, b, unit=99),
        lambda: run.encode(a - 128.0),
        lambda: run.encode(a[0].transpose(2, 0, 1)),
        lambda: run.decode(codes[..., :2]),
    ):
        with pytest.raises(StudyError):
            invalid_call()


def test_load_run_does_not_pair_user_weights_with_shipped_record():
    """Simulates a process killed after saving the weights and before writing their record."""
    spec = make_spec("laptop", "ae")
    save_weights(Store(), spec, copy_state_dict(build_model(spec)))
    assert Store().read_record(spec)
    with pytest.raises(StudyError, match="no weights"):
        vecstudy.load_run(spec)


def test_load_run_never_trains_and_train_reuses_stored_run():
    with pytest.raises(StudyError, match="no weights"):
        vecstudy.load_run("ae", 2, profile="smoke")
    run = vecstudy.train("ae", 2, profile="smoke")
    assert run.record == vecstudy.train("ae", 2, profile="smoke").record == vecstudy.load_run(run.spec).record


def test_loss_curves_has_one_panel_per_term_and_one_line_per_run():
    figure = vecstudy.loss_curves(vecstudy.Study("laptop", sizes=[1, 32], families=["vct"]).frame("size_sweep"))
    assert {ax.get_title(): len(ax.lines) for ax in figure.axes} == {"loss": 6, "reconstruction": 6, "disentangling": 6}


def test_load_run_rejects_weight_file_with_missing_layer():
    run = vecstudy.train("factorvae", profile="smoke")
    weights = copy_state_dict(run.model)
    del weights["head.0.weight"]
    save_weights(Store(), run.spec, weights)
    with pytest.raises(StudyError, match=r"(?s)do not fit its model.*head\.0\.weight"):
        vecstudy.load_run(run.spec)
