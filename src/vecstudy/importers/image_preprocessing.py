"""Convert user-supplied images of any supported range and layout to uint8 at 64 pixels. All importers use this."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from vecstudy.datasets.arrays import ChunkedArray
from vecstudy.errors import StudyError, check_limit

OVERSHOOT_TOLERANCE = 0.1  # resizing and filtering overshoot by about this fraction of the range
MIN_PEAK_VALUE = 32  # out of 255; a lower maximum indicates an unsupported pixel range
BIT_DEPTHS = (10, 12, 14)  # sensor bit depths that cameras store in 16-bit files


def to_channels_last(images: ChunkedArray) -> ChunkedArray:
    """Convert `images` [N, H, W], [N, C, H, W] or [N, H, W, C] to [N, H, W, C], where C is 1, 3 or 4."""
    shape = images.shape
    is_channels_first = len(shape) == 4 and shape[3] not in (1, 3, 4) and shape[1] in (1, 3, 4)
    if images.dtype.kind not in "buif" or not (
        len(shape) == 3 or is_channels_first or (len(shape) == 4 and shape[3] in (1, 3, 4))
    ):
        raise StudyError(
            f"Images must be numbers of shape [N, H, W], [N, H, W, C] or [N, C, H, W] with 1, 3 or 4 "
            f"channels; got {images.dtype} of shape {list(shape)}."
        )
    check_limit("rows", shape[0])
    check_limit("image side", max(shape[1:]))

    def iter_blocks() -> Iterator[np.ndarray]:
        return (
            np.moveaxis(block, 1, -1) if is_channels_first else block.reshape(*block.shape[:3], -1)
            for block in images.iter_blocks()
        )

    return ChunkedArray(
        (shape[0], *shape[2:], shape[1]) if is_channels_first else (*shape, 1)[:4], images.dtype, iter_blocks
    )


@dataclass
class PixelScaling:
    """The mapping of the pixels of one dtype to 0..255."""

    gain: float
    opaque_alpha: float | None  # the alpha of an opaque pixel, if the alpha channel varies


@dataclass
class NormalizedImages:
    images: ChunkedArray  # uint8 [N, size, size, 1 or 3]
    scalings: dict[np.dtype, PixelScaling]
    notices: list[str]


def normalize_images(images: ChunkedArray, name: str, size: int = 64) -> NormalizedImages:
    """Scan `images` [N, H, W, C] for their range, and return a lazy conversion to uint8 [N, size, size, 1 or 3].

    The blocks of an image directory may differ in size and dtype; each dtype has its own range.
    `name` identifies the images in notices and errors.
    """
    ranges: dict[np.dtype, tuple[np.ndarray, np.ndarray]] = {}
    file_peaks: list[tuple[np.dtype, float]] = []
    for block in images.iter_blocks():
        # Reducing over entire pixel rows first is fastest.
        rows, channel_count = block.reshape(-1, block.shape[2] * block.shape[3]), block.shape[3]
        low, high = rows.min(0).reshape(-1, channel_count).min(0), rows.max(0).reshape(-1, channel_count).max(0)
        previous_low, previous_high = ranges.get(block.dtype, (low, high))
        ranges[block.dtype] = np.minimum(low, previous_low), np.maximum(high, previous_high)
        if len(block) == 1 and block.dtype != np.uint8:
            file_peaks.append((block.dtype, float(high[:3].max())))
    notices: list[str] = []
    scalings = {dtype: _choose_scaling(low, high, name, notices) for dtype, (low, high) in ranges.items()}
    dark_count = sum(peak * scalings[dtype].gain < MIN_PEAK_VALUE for dtype, peak in file_peaks)
    if dark_count > max(1, images.shape[0] / 2):
        raise StudyError(
            f"{dark_count:,} images of {name} would look black after scaling. All files must use the same range."
        )
    shape = (images.shape[0], size, size, min(3, images.shape[3]))

    def convert_blocks() -> Iterator[np.ndarray]:
        blocks = (_convert_block(block, scalings[block.dtype], size) for block in images.iter_blocks())
        return (np.broadcast_to(block, (len(block), *shape[1:])) for block in blocks)

    return NormalizedImages(ChunkedArray(shape, np.dtype(np.uint8), convert_blocks), scalings, notices)


def _choose_scaling(low: np.ndarray, high: np.ndarray, name: str, notices: list[str]) -> PixelScaling:
    """Infer the scaling from the per-channel minima `low` and maxima `high`, both in the images' dtype."""
    minimum, peak = float(low[:3].min()), float(high[:3].max())
    white_level = 1 if peak <= 1 + OVERSHOOT_TOLERANCE else 255
    if high.dtype == np.uint16 and peak > (1 + OVERSHOOT_TOLERANCE) * 255:
        is_dark = peak / 257 < MIN_PEAK_VALUE
        white_level = next(2**bits - 1 for bits in BIT_DEPTHS if peak < 2**bits) if is_dark else 65535
        notices += [f"The 16-bit pixels of {name} reach only {peak:g}, and were read as 0..{white_level}."] * is_dark
    if not (minimum >= -OVERSHOOT_TOLERANCE * white_level and peak <= (1 + OVERSHOOT_TOLERANCE) * white_level):
        raise StudyError(f"Pixels must lie in 0..1 or 0..255, or be uint16; {name} has {minimum:g} to {peak:g}.")
    opaque_alpha = float(high[3]) if len(high) == 4 and low[3] < high[3] else None
    if opaque_alpha:
        notices.append(f"The transparent parts of {name} were filled with gray.")
    elif peak * 255 / white_level < MIN_PEAK_VALUE:
        raise StudyError(
            f"The maximum pixel value of {name} is {peak:g}, so it would look black. Scale it to 0..1 or 0..255. "
            "A 16-bit colour file is read by its top 8 bits, so it must use 0..65535, and not 0..4095."
        )
    if minimum < 0 or peak > white_level * (1 + 1e-4):
        notices.append(
            f"The pixels of {name} range from {minimum:g} to {peak:g}, and were clipped to 0..{white_level}."
        )
    return PixelScaling(255 / white_level, opaque_alpha)


def _convert_block(block: np.ndarray, scaling: PixelScaling, size: int) -> np.ndarray:
    """Convert `block` [N, H, W, C] to uint8 [N, size, size, 1 or 3]."""
    pixels = block[..., :3]
    if block.dtype != np.uint8 or scaling != PixelScaling(1, None):
        color = (pixels * np.float32(scaling.gain)).clip(0, 255)
        if scaling.opaque_alpha:
            color = 128 + (color - 128) * (block[..., 3:] / scaling.opaque_alpha).clip(0, 1)
        pixels = np.round(color).astype(np.uint8)
    if pixels.shape[1:3] == (size, size):
        return pixels
    images = (Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image) for image in pixels)
    resized = [np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)) for image in images]
    return np.stack(resized).reshape(len(block), size, size, -1)
