"""Compute the model outputs that scoring needs. This stage runs on the training device."""

import functools
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vecstudy.datasets.base import Dataset, make_image_grid
from vecstudy.metrics import interventions
from vecstudy.metrics.protocol import PROTOCOLS
from vecstudy.metrics.scores import LabeledCodes
from vecstudy.models.base import Model, to_float, to_uint8
from vecstudy.models.ideal import Ideal
from vecstudy.precision import disable_tf32
from vecstudy.profiles import PROFILES
from vecstudy.spec import FIRST_FRESH_SPLIT
from vecstudy.training.data import count_excluded_rows, load_images, load_split
from vecstudy.training.weights import Weights, set_weights

LABEL_COUNTS = (100, 500, 2500)


@dataclass
class InferenceOutputs:
    """The codes of the labeled training rows and of the test rows, at the final step and at each earlier milestone."""

    train: LabeledCodes
    test: LabeledCodes
    train_factors: np.ndarray  # of all training rows, labeled or not
    factor_names: list[str]
    regressed: list[str]
    excluded_row_count: int  # test rows whose image equals a training image
    milestone_codes: dict[int, tuple[LabeledCodes, LabeledCodes]] = field(default_factory=dict)
    reconstruction: dict[str, Any] = field(default_factory=dict)
    swap_matrix: np.ndarray | None = None  # [units, factors]
    image_grid: bytes | None = None

    @property
    def has_finite_codes(self) -> bool:
        return self.train.is_finite and self.test.is_finite

    @property
    def nbytes(self) -> int:
        return sum(
            subset.codes.nbytes for pair in [(self.train, self.test), *self.milestone_codes.values()] for subset in pair
        )


@torch.no_grad()
@disable_tf32()
def encode_images(model: Model, images: Tensor, on_batch: Callable[[int], None] = lambda image_count: None) -> Tensor:
    """Encode uint8 `images` [N, H, W, 3] in batches. Return codes [N, units, D] on the CPU."""
    codes = []
    for batch in _split_batches(model, images):
        codes.append(torch.atleast_3d(model.encode(to_float(batch.to(model.device)))).float().cpu())
        on_batch(len(batch))
    return torch.cat(codes)


@torch.no_grad()
@disable_tf32()
def decode_codes(model: Model, codes: Tensor) -> Tensor:
    """Decode `codes` [N, units, D] in batches. Return uint8 images [N, H, W, 3] on the CPU."""
    return torch.cat(
        [to_uint8(model.decode_to_images(batch.to(model.device))).cpu() for batch in _split_batches(model, codes)]
    )


def _split_batches(model: Model, inputs: Tensor) -> tuple[Tensor, ...]:
    return inputs.split(1024 if model.device.type == "cuda" else 128)


@functools.lru_cache(maxsize=2)
def _load_cached_images(dataset: Dataset, row_index_bytes: bytes, image_size: int, device: str) -> Tensor:
    """Cached because consecutive runs on one split use the same training and test images."""
    return load_images(dataset, np.frombuffer(row_index_bytes, np.int64), image_size, device)


def run_inference(
    model: Model, snapshots: dict[int, Weights], on_batch: Callable[[int], None] = lambda image_count: None
) -> InferenceOutputs:
    """Encode the run's split with each of `snapshots`, and evaluate the decoder at the final step.

    `snapshots` maps steps to the model's weights, and includes the final step. `on_batch` receives the size of each
    encoded batch.
    """
    spec = model.eval().spec
    dataset, (train_indices, test_indices) = load_split(spec)
    subset_indices = (train_indices[: max(spec.labels, *LABEL_COUNTS)], test_indices)
    labels = [(dataset.factors[row_indices], dataset.targets[row_indices]) for row_indices in subset_indices]
    factor_names, regressed = list(dataset.factor_names), list(dataset.regressed)
    metadata = (dataset.factors[train_indices], factor_names, regressed, count_excluded_rows(spec))
    if isinstance(model, Ideal):
        train, test = (
            LabeledCodes(model.from_factors(torch.from_numpy(factors), dataset.factor_sizes, bool(i)), factors, targets)
            for i, (factors, targets) in enumerate(labels)
        )
        return InferenceOutputs(train, test, *metadata)

    images = [
        _load_cached_images(dataset, row_indices.tobytes(), spec.image_size, model.device.type)
        for row_indices in subset_indices
    ]

    def encode_at_step(step: int, *row_counts: int | None) -> tuple[LabeledCodes, LabeledCodes]:
        set_weights(model, snapshots[step])
        model.completed_steps = step
        subsets = zip(images, labels, row_counts, strict=True)
        train, test = (
            LabeledCodes(encode_images(model, x[:row_count], on_batch), factors[:row_count], targets[:row_count])
            for x, (factors, targets), row_count in subsets
        )
        return train, test

    protocol = PROTOCOLS[spec.protocol][0]
    milestone_test_count = protocol.sample_count // 2 * (1 if PROFILES[spec.profile].has_reduced_curves else 3)
    milestone_steps = sorted(set(snapshots) - {spec.steps})
    milestone_codes = {
        step: encode_at_step(step, spec.labels, milestone_test_count if step else None) for step in milestone_steps
    }
    train, test = encode_at_step(spec.steps, None, None)
    outputs = InferenceOutputs(train, test, *metadata, milestone_codes)
    if spec.steps:
        _evaluate_decoder(model, outputs, *images)
    return outputs


def _evaluate_decoder(model: Model, outputs: InferenceOutputs, train_images: Tensor, test_images: Tensor) -> None:
    """Set the `reconstruction`, `swap_matrix` and `image_grid` of `outputs`."""
    spec, protocol = model.spec, PROTOCOLS[model.spec.protocol][0]
    dataset, split = load_split(spec)
    factor_count, unit_count = len(dataset.factor_sizes), outputs.test.codes.shape[1]
    factor_scores, swap_matrix = np.full(factor_count, np.nan), np.zeros((unit_count, factor_count))
    outputs.reconstruction["train"] = compute_reconstruction_error(model, outputs.train.codes, train_images)
    outputs.reconstruction["test"] = compute_reconstruction_error(model, outputs.test.codes, test_images)

    networks = functools.partial(encode_images, model), functools.partial(decode_codes, model)
    pair_count, swap_count = protocol.sample_count // 40, protocol.swap_count
    for k, (a, b) in _sample_factor_pairs(dataset, split.test[:pair_count], spec.image_size).items():
        factor_scores[k] = interventions.compute_reconstruction_score(*networks, a, b)
        swap_matrix[:, k] = interventions.compute_swap_effects(*networks, a[:swap_count], b[:swap_count])
    outputs.reconstruction["per_factor"] = factor_scores
    outputs.swap_matrix = swap_matrix if np.isfinite(factor_scores).sum() > 1 else None
    if spec.split_seed in (0, FIRST_FRESH_SPLIT) and spec.seed == 0:
        outputs.image_grid = _render_sample_grid(model, test_images, outputs.test.codes)


def encode_split(model: Model) -> tuple[LabeledCodes, LabeledCodes]:
    """Return the codes of the labeled training rows and of the test rows of the model's run."""
    spec = model.spec
    dataset, split = load_split(spec)

    def encode_rows(row_indices: np.ndarray) -> LabeledCodes:
        images = load_images(dataset, row_indices, spec.image_size, model.device.type)
        return LabeledCodes(encode_images(model, images), dataset.factors[row_indices], dataset.targets[row_indices])

    return encode_rows(split.train[: spec.labels]), encode_rows(split.test)


def compute_reconstruction_error(model: Model, codes: Tensor, images: Tensor) -> float:
    """Return the RMSE of the decoded `codes`, for pixels in 0..1, on the first `sample_count // 20` uint8 `images`."""
    image_count = PROTOCOLS[model.spec.protocol][0].sample_count // 20
    return float(
        ((decode_codes(model, codes[:image_count]).float() - images[:image_count]) / 255).square().mean().sqrt()
    )


def _sample_factor_pairs(
    dataset: Dataset, row_indices: np.ndarray, image_size: int
) -> dict[int, tuple[Tensor, Tensor]]:
    """Map each factor index to images of `row_indices` and images that differ only in that factor, if any exist."""
    rng, factor_sizes = np.random.default_rng(0), np.array(dataset.factor_sizes)
    factor_count = len(factor_sizes)
    offsets = rng.integers(1, factor_sizes, (len(row_indices), factor_count))
    offsets = offsets * np.eye(factor_count, dtype=int)[:, None]  # [K, n, K]
    partner_factors = (dataset.factors[row_indices] + offsets) % factor_sizes
    partner_indices_by_factor = dataset.find(partner_factors.reshape(-1, factor_count)).reshape(factor_count, -1)
    pairs = {}
    for k, partner_indices in enumerate(partner_indices_by_factor):
        a, b = (
            torch.from_numpy(dataset.images(indices[partner_indices >= 0], image_size))
            for indices in (row_indices, partner_indices)
        )
        if not torch.equal(a, b):
            pairs[k] = a, b
    return pairs


def _render_sample_grid(model: Model, images: Tensor, codes: Tensor) -> bytes | None:
    """Return a PNG with rows of test images, reconstructions, and three times A, B, and A with each unit from B."""
    column_count = codes.shape[1] + 2
    if len(images) < max(column_count, 6):
        return None
    swapped_codes = interventions.swap_units(codes[:3], codes[3:6]).flatten(0, 1)
    swapped_images = decode_codes(model, swapped_codes).unflatten(0, (3, -1))
    swap_tiles = torch.cat([images[:3, None], images[3:6, None], swapped_images], 1)
    tiles = torch.cat([images[None, :column_count], decode_codes(model, codes[:column_count])[None], swap_tiles])
    buffer = io.BytesIO()
    Image.fromarray(make_image_grid(tiles.numpy())).save(buffer, "png", optimize=True)
    return buffer.getvalue()
