"""Inference with a trained run: encoding, decoding, unit swaps and traversals."""

import functools
import io
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from vecstudy import models
from vecstudy.datasets import GRIDS
from vecstudy.datasets.arrays import ChunkedArray
from vecstudy.datasets.base import downsample_images, make_image_grid
from vecstudy.errors import StudyError
from vecstudy.importers.image_preprocessing import normalize_images, to_channels_last
from vecstudy.importers.loading import open_dataset
from vecstudy.log import logger
from vecstudy.metrics import inference
from vecstudy.metrics.interventions import swap_units
from vecstudy.models.base import overrides_hook
from vecstudy.models.encoder import PROBE_NAME, check_probe_codes
from vecstudy.models.initialization import initialize_model
from vecstudy.spec import Record, Spec
from vecstudy.store.run_store import Store
from vecstudy.store.weights import load_weights
from vecstudy.training.data import get_training_rows, load_images, load_split
from vecstudy.training.setup import fit_model
from vecstudy.training.weights import Weights, set_weights
from vecstudy.versioning.output_backups import preserve_outputs


class Images(np.ndarray):
    """A uint8 array [..., height, width, 3] that a notebook displays as an image grid."""

    def _repr_png_(self) -> bytes | None:
        if self.dtype != np.uint8 or self.ndim < 3 or self.shape[-1] != 3 or not self.size:
            return None
        grid = np.asarray(self).reshape(-1, *(1, *self.shape)[-4:])[:40, :40]
        image = Image.fromarray(
            make_image_grid(np.pad(grid, [(0, 0), (0, 0), (0, 1), (0, 1), (0, 0)], constant_values=255))
        )
        buffer = io.BytesIO()
        image.resize((2 * image.width, 2 * image.height), Image.Resampling.NEAREST).save(buffer, "png")
        return buffer.getvalue()


def _to_array(values: ArrayLike) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


class Run:
    """A trained model with its spec and record, as returned by `train` and `load_run`.

    An image argument is one image [H, W, 3], or a batch in any format that a custom dataset may have. uint8 RGB at 64
    px or at `spec.image_size` is not normalized; for other input, the pixel range is inferred from the batch. Returned
    images are uint8 with H = W = `spec.image_size`, and a notebook displays them.

    Attributes:
        spec: The run's `Spec`.
        record: The run's record, as a dict.
        model: The PyTorch module in evaluation mode, without the trained weights of FactorVAE's discriminator.
    """

    def __init__(self, spec: Spec, record: Record, weights: Weights):
        self.spec, self.record = spec, record
        try:
            with preserve_outputs():
                self.model = initialize_model(models.load_class(spec), spec).eval()
        except FileNotFoundError as error:
            raise StudyError(
                f"{spec.family} needs a file that is no longer where it was ({error}). In the directory where its "
                f"files now are, call load_run({spec.key!r}, model=PATH)."
            ) from error
        set_weights(self.model, weights)
        if spec.is_encoder:
            self._restore_encoder(weights)
        elif not models.has_current_code(spec):
            self._check_reconstruction()

    def _restore_encoder(self, weights: Weights) -> None:
        """Repeat `fit`, and check the result against the probe codes in `weights`, if the run has them."""
        if overrides_hook(type(self.model), "fit"):
            dataset, row_indices = get_training_rows(self._data_spec)
            fit_model(self.model, load_images(dataset, row_indices, self.spec.image_size, "cpu"))
            self.model.eval()
        if PROBE_NAME in weights:
            check_probe_codes(self.model, weights[PROBE_NAME])

    def _check_reconstruction(self) -> None:
        """Check that code of another version reproduces the recorded error on the first training images."""
        message_prefix = (
            f"The code of {self.spec.family} is not known to be the one that trained the run {self.spec.key}"
        )
        expected = self.record["reconstruction"].get("train")
        if expected is None or not ("dataset" in self.spec.paths or self.spec.dataset in GRIDS):
            logger.warning(
                f"{message_prefix}, and could not be checked without a recorded reconstruction error and the dataset."
            )
            return
        images = self._training_images
        actual, repeated = (
            inference.compute_reconstruction_error(self.model, inference.encode_images(self.model, images), images)
            for _ in range(2)
        )
        if not math.isclose(actual, expected, rel_tol=1e-3 if actual == repeated else 2e-2):  # stochastic models
            raise StudyError(
                f"{message_prefix}, and its reconstruction error is {actual:.5g} where the record has {expected:.5g}. "
                "Restore the code that trained it, or train it again."
            )
        logger.warning(f"{message_prefix}. It reproduces the run's reconstruction error.")

    def __repr__(self) -> str:
        return f"Run({self.spec})"

    @property
    def scores(self) -> dict[str, Any]:
        """The run's scores by name, such as `r2`, `acc`, `dci` and `mig`. An undefined score is None."""
        return self.record["scores"]

    def test_images(self, count: int = 8) -> np.ndarray:
        """Load images of factor combinations that were held out from training.

        Args:
            count: The number of images, taken from the start of the test set.

        Returns:
            Images `[count, H, W, 3]`.
        """
        dataset, split = load_split(self._data_spec)
        return dataset.images(split.test[:count], self.spec.image_size).view(Images)

    def encode(self, images: ArrayLike) -> np.ndarray:
        """Encode images.

        Args:
            images: One image, or a batch of N images.

        Returns:
            Codes `[N, units, D]`, with N = 1 for one image.
        """
        return self._encode_images(images).numpy()

    def decode(self, codes: ArrayLike) -> np.ndarray:
        """Decode codes.

        Args:
            codes: An array or a tensor `[..., units, D]`.

        Returns:
            Images `[..., H, W, 3]`.
        """
        z, code_shape = torch.tensor(_to_array(codes), dtype=torch.float32), self._code_shape
        if z.shape[-2:] != code_shape:
            raise StudyError(f"Codes must have the shape [..., {code_shape[0]}, {code_shape[1]}]; got {list(z.shape)}.")
        images = inference.decode_codes(self.model, z.reshape(-1, *code_shape))
        return images.reshape(*z.shape[:-2], *images.shape[1:]).numpy().view(Images)

    def swap(self, a: ArrayLike, b: ArrayLike, unit: int | None = None) -> np.ndarray:
        """Decode the codes of `a` with one unit replaced by the same unit of `b`.

        Args:
            a: One image, or a batch of N images.
            b: The same number of images.
            unit: The zero-based index of the unit. None swaps each unit in turn.

        Returns:
            Images `[N, H, W, 3]`, or `[N, units, H, W, 3]` if `unit` is None.
        """
        codes_a, codes_b = self._encode_images(a), self._encode_images(b)
        if len(codes_a) != len(codes_b):
            raise StudyError(f"`swap` needs as many images in `a` as in `b`; got {len(codes_a)} and {len(codes_b)}.")
        return self.decode(swap_units(codes_a, codes_b)[:, self._get_unit_index(unit)])

    def traverse(self, image: ArrayLike, unit: int | None = None, steps: int = 7) -> np.ndarray:
        """Decode the code of one image while one unit moves along its first principal axis.

        The unit moves from the 2nd to the 98th percentile of the first 1,000 training images.

        Args:
            image: One image.
            unit: The zero-based index of the unit. None traverses each unit in turn.
            steps: The number of evenly spaced positions.

        Returns:
            Images `[steps, H, W, 3]`, or `[units, steps, H, W, 3]` if `unit` is None.
        """
        code, training_codes = self._encode_images(image), self._training_codes.transpose(0, 1)  # [units, N, D]
        if len(code) != 1:
            raise StudyError(f"A traversal starts from one image; got {len(code)}.")
        centered_codes = training_codes - training_codes.mean(1, keepdim=True)
        axes = torch.linalg.svd(centered_codes, full_matrices=False)[2][:, 0]  # [units, D]
        low, high = (training_codes * axes[:, None]).sum(-1).quantile(torch.tensor([0.02, 0.98]), dim=1)
        offsets = torch.lerp(low, high, torch.linspace(0, 1, steps)[:, None]) - (code * axes).sum(-1)  # [steps, units]
        shifted_codes = code + offsets[..., None] * axes
        return self.decode(
            swap_units(code.expand_as(shifted_codes), shifted_codes).transpose(0, 1)[self._get_unit_index(unit)]
        )

    def _get_unit_index(self, unit: int | None) -> int | slice:
        unit_count = self._code_shape[0]
        if unit is not None and not 0 <= unit < unit_count:
            raise StudyError(f"This model's units are numbered 0 to {unit_count - 1}; got {unit}.")
        return slice(None) if unit is None else unit

    @property
    def _data_spec(self) -> Spec:
        """`spec`, with the `data_version` that this release gives its custom dataset if the files are unchanged."""
        if "dataset" not in self.spec.paths:
            return self.spec
        version = open_dataset(self.spec.paths["dataset"]).version
        is_unedited = version.partition("-")[0] == self.spec.data_version.partition("-")[0]
        return replace(self.spec, data_version=version) if is_unedited else self.spec

    @functools.cached_property
    def _code_shape(self) -> torch.Size:
        size = self.spec.image_size
        return inference.encode_images(self.model, torch.zeros(2, size, size, 3, dtype=torch.uint8)).shape[1:]

    @property
    def _training_images(self) -> Tensor:
        dataset, row_indices = get_training_rows(self._data_spec)
        return torch.from_numpy(dataset.images(row_indices[:1000], self.spec.image_size))

    @functools.cached_property
    def _training_codes(self) -> Tensor:
        return inference.encode_images(self.model, self._training_images)

    def _encode_images(self, images: ArrayLike) -> Tensor:
        """uint8 RGB at 64 px or at `spec.image_size` is not normalized."""
        x, image_size = _to_array(images), self.spec.image_size
        x = x[None] if x.ndim == 2 or (x.ndim == 3 and x.shape[2] in (1, 3, 4)) else x
        if x.ndim == 3 and len(x) == 3:
            raise StudyError(
                f"The shape {list(x.shape)} could be one RGB image or three grayscale images. Pass a batch with its "
                "channels: `images[None]` for the first, or `images[:, None]` for the second."
            )
        if not x.size:
            raise StudyError(f"There are no images to encode: their shape is {list(x.shape)}.")
        if x.dtype != np.uint8 or x.shape[1:] not in ((64, 64, 3), (image_size, image_size, 3)):
            chunked = to_channels_last(ChunkedArray(x.shape, x.dtype, lambda: iter([x])))
            target_size = image_size if chunked.shape[1:3] == (image_size, image_size) else 64
            normalized = normalize_images(chunked, "the input", target_size)
            for message in normalized.notices:
                logger.warning(message)
            x = np.broadcast_to(normalized.images.read_all(), (len(x), target_size, target_size, 3))
        return inference.encode_images(self.model, torch.tensor(np.ascontiguousarray(downsample_images(x, image_size))))


def open_run(spec: Spec, *stores: Store) -> Run | None:
    """Load the weights and the record from the same store, so that both come from the same training.

    The default `stores` are the local and then the shipped one. Return None if the run diverged or has no weights.
    """
    for store in stores or (Store(shipped=False), Store(local=False)):
        if (record := store.read_record(spec)) and record["status"] == "failed":
            return None
        if record and (weights := load_weights(store, spec)) is not None:
            return Run(spec, record, weights)
        if record and spec.is_encoder and not spec.is_custom:  # its weights are pinned by their revision
            return Run(spec, record, {})
    return None
