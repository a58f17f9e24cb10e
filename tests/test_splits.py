import numpy as np
import pytest
import torch
from conftest import make_smoke_spec

from vecstudy import StudyError, load_dataset
from vecstudy.datasets.base import Dataset
from vecstudy.datasets.splits import SPLITS, get_held_out_factors, make_split
from vecstudy.metrics import inference
from vecstudy.models.base import to_uint8
from vecstudy.store.run_store import Store
from vecstudy.sweep import jobs
from vecstudy.training.backend import Backend
from vecstudy.training.checkpoint import Checkpoint
from vecstudy.training.data import load_split

TEST_ROW_COUNTS = {"shapes3d-replica": (432_000, 72, 60_000, 240_000), "mpi3d-replica": (933_120, 16, 86_400, 492_480)}


@pytest.mark.parametrize("name", TEST_ROW_COUNTS)
@pytest.mark.parametrize("split", SPLITS)
def test_make_split_returns_disjoint_seeded_subsets_of_published_size(name, split):
    dataset = load_dataset(name)
    splits = [make_split(dataset, split, seed) for seed in (0, 0, 1, 12345)]
    for train, test in splits:
        assert (len(train), len(test)) == (len(dataset) // 10, TEST_ROW_COUNTS[name][SPLITS.index(split)])
        assert np.bincount(np.concatenate([train, test])).max() == 1
    assert np.array_equal(splits[0].train, splits[1].train)
    assert set(splits[0].train) != set(splits[2].train)


def test_make_split_extrapolation_omits_boundary_value_on_mpi3d():
    dataset = load_dataset("mpi3d-replica")
    train, test = make_split(dataset, "extrapolation")
    assert (dataset.factors[train, 5].max(), dataset.factors[test, 5].min()) == (19, 21)


def test_make_split_keeps_repeated_factor_combinations_in_one_subset(tmp_path):
    factors = np.random.default_rng(0).integers(6, size=(3000, 3))
    np.savez(tmp_path / "own.npz", images=np.ones((3000, 4, 4), "u1"), factors=factors)
    for seed in range(5):
        train, test = make_split(load_dataset(tmp_path / "own.npz"), seed=seed)
        train_set, test_set = ({tuple(row) for row in factors[row_indices]} for row_indices in (train, test))
        assert (len(train_set), len(test_set), len(train) + len(test)) == (22, 194, 3000) and not train_set & test_set


def test_make_spec_rejects_unknown_split():
    with pytest.raises(StudyError, match="element, range, extrapolation"):
        make_smoke_spec(split="hard")


@pytest.mark.parametrize("family", ["beta-tcvae", "vct"])
@pytest.mark.parametrize("split", ["random", "range"])
def test_training_and_labeled_rows_exclude_test_rows(family, split, monkeypatch):
    """Records the row index of every image read, including reads for the VQ-VAE."""
    read_indices, original_images = [], Dataset.images
    monkeypatch.setattr(
        Dataset,
        "images",
        lambda self, rows, size=64: read_indices.extend(rows if size < 64 else []) or original_images(self, rows, size),
    )
    spec = make_smoke_spec(family, split=split, split_seed=1)
    dataset = load_dataset(spec.dataset)
    train, test = make_split(dataset, split, 1)
    load_split(spec)  # hashes the test images, to exclude copies of training images; the result is cached
    read_indices.clear()
    [model] = jobs.train_job(Store(), {spec: (checkpoint := Checkpoint())}, Backend())
    assert read_indices and set(read_indices) <= set(train)
    outputs = inference.run_inference(model, checkpoint.snapshots)
    assert set(dataset.find(outputs.train.factors)) <= set(train)
    assert set(dataset.find(outputs.test.factors)) <= set(test)


def test_model_stack_samples_each_run_from_its_training_split():
    specs = [make_smoke_spec(split_seed=seed) for seed in (0, 1, 0)]
    stack = jobs.prepare_job(Store(), specs, Backend().to_eager())
    batches = [[] for _ in specs]
    for model, inputs in zip(stack.models, batches, strict=True):
        model.register_forward_pre_hook(lambda _, arguments, inputs=inputs: inputs.append(arguments[0]))
    stack.train_steps(3)
    training_images = []
    for spec in specs:
        dataset, split = load_split(spec)
        training_images.append({image.tobytes() for image in dataset.images(split.train, 16)})
    for inputs, expected, other_index in zip(batches, training_images, (1, 0, 1), strict=True):
        actual = {image.tobytes() for image in to_uint8(torch.cat(inputs)).numpy()}
        assert len(actual) > 2 * specs[0].batch_size
        assert actual <= expected and not actual <= training_images[other_index]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ('Shape == "cube" and scale >= 4', ["scale", "shape"]),
        ("floor_hue >= 5 or wall_hue >= 5", ["floor_hue", "wall_hue"]),
        ("range", ["object_hue", "shape"]),
        ("extrapolation", ["floor_hue"]),
    ],
)
def test_get_held_out_factors(split, expected):
    assert get_held_out_factors(load_dataset("shapes3d-replica"), split) == expected
