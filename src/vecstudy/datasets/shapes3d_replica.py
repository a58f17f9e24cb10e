"""A ray-cast approximation of Shapes3D, on the same 480,000-row grid.

There are only 480 geometries, and each color channel of a hue takes one of six levels.
An image channel is therefore the sum of four cached layers: sky, floor, wall and object.
"""

import colorsys
import functools

import numpy as np

from vecstudy.datasets import raycast
from vecstudy.datasets.base import SHAPES3D
from vecstudy.datasets.raycast import RayInterval, make_vector, normalize_vectors
from vecstudy.datasets.render_cache import load_cached_array

VERSION = "1"
RAYS_PER_AXIS = 192
FIXED_POINT_SCALE = 16  # layers are int16, in sixteenths of a gray level
SKY_RGB = np.array([153, 226, 249], np.float32)
LIGHT_POSITION = make_vector(-0.46, 2.2, 0.12)
CHANNEL_LEVELS = np.linspace(0, 1, 6, dtype=np.float32)[:, None]
HUE_LEVELS = np.array([np.round(np.multiply(colorsys.hsv_to_rgb(h / 10, 1, 1), 5)) for h in range(10)], int)


def _intersect_solid(shape: int, scale: float, origin: np.ndarray, direction: np.ndarray) -> RayInterval:
    """Intersect rays with `shape` 0 to 3 (cube, cylinder, sphere, capsule), standing on the floor."""

    def shift_origin(height: float) -> np.ndarray:
        return origin - make_vector(0, height * scale, 0)

    if shape == 0:
        return raycast.intersect_cube(shift_origin(0.101), direction, 0.101 * scale)
    if shape == 1:
        return raycast.intersect_cylinder(shift_origin(0.108), direction, 0.108 * scale, 0.108 * scale)
    if shape == 2:
        return raycast.intersect_sphere(shift_origin(0.122), direction, 0.122 * scale)
    bottom_cap = raycast.intersect_sphere(shift_origin(0.093), direction, 0.093 * scale)
    top_cap = raycast.intersect_sphere(shift_origin(0.281), direction, 0.093 * scale)
    body = raycast.intersect_cylinder(shift_origin(0.187), direction, 0.093 * scale, 0.094 * scale)
    return bottom_cap | top_cap | body


def _make_lanczos_matrix() -> np.ndarray:
    """Return the Lanczos-3 downsampling matrix [64, RAYS_PER_AXIS], which reproduces the published images' ringing."""
    x = (np.arange(RAYS_PER_AXIS) + 0.5) * 64 / RAYS_PER_AXIS - (np.arange(64)[:, None] + 0.5)
    weights = np.sinc(x) * np.sinc(x / 3) * (abs(x) < 3)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _render_view(degrees: float) -> np.ndarray:
    """Render the layers of one orientation, as int16 [scale, shape, 21, 64, 64]."""
    theta, pitch = np.radians(degrees), np.radians(0.35)
    eye = make_vector(0.747 * np.sin(theta), 0.221, -0.747 * np.cos(theta))
    forward = make_vector(-np.sin(theta) * np.cos(pitch), -np.sin(pitch), np.cos(theta) * np.cos(pitch))
    right = make_vector(np.cos(theta), 0, np.sin(theta))
    down = np.cross(right, forward, axis=0)
    ray_indices = np.indices((RAYS_PER_AXIS, RAYS_PER_AXIS), np.float32).reshape(2, -1)
    v, u = ((ray_indices + 0.5) * 64 / RAYS_PER_AXIS - 32) / 71.5
    direction = forward + u * right + v * down

    room = raycast.intersect_planes(eye, -direction, [(0, -1, 0), (0, 0, 1), (-1, 0, 0), (1, 0, 0)], [0, 1, 1, 1])
    x, y, z = point = eye - room.t_enter * direction  # the reversed ray enters the room where the ray exits it
    is_floor = room.normal[1] != 0
    is_wall = ~is_floor & (y < 0.561)
    normal_x = room.normal[0]
    wall_gain = np.where(normal_x == 0, 1.02 - 0.085 * x, np.where(normal_x < 0, 0.73, 0.66)) - 0.074 * y
    spotlight = np.maximum(0.705 - 0.44 * x + 0.11 * z - 0.46 * (x * x + z * z), 0)
    shadow_candidates = np.flatnonzero(is_floor & (x * x + z * z < 0.1))  # only these floor points can be in shadow
    object_candidates = np.flatnonzero(abs(u) < 0.27)  # only these rays can hit the object
    lanczos = _make_lanczos_matrix()

    layers = np.empty((8, 4, 21, 64, 64), np.int16)
    for i, shape in np.ndindex(8, 4):
        scale = 0.75 + 0.5 * i / 7
        interval = _intersect_solid(shape, scale, eye, direction[:, object_candidates])
        hit_indices, normal = object_candidates[interval.hit], interval.normal[:, interval.hit]
        to_light = LIGHT_POSITION - eye - interval.t_enter[interval.hit] * direction[:, hit_indices]
        diffuse = (normal * normalize_vectors(to_light)).sum(0)
        object_gain = 0.35 + 0.71 * diffuse.clip(0) + 0.60 * (-(normal * forward).sum(0)).clip(0)
        floor_gain = 0.344 + spotlight
        floor_points = point[:, shadow_candidates]
        is_shadowed = _intersect_solid(shape, scale, floor_points, LIGHT_POSITION - floor_points).hit
        floor_gain[shadow_candidates[is_shadowed]] = 0.344

        samples = np.zeros((21, RAYS_PER_AXIS * RAYS_PER_AXIS), np.float32)
        samples[0:6] = np.minimum(CHANNEL_LEVELS * (floor_gain * is_floor), 1)
        samples[6:12] = np.minimum(CHANNEL_LEVELS * (wall_gain * is_wall), 1)
        samples[18:] = SKY_RGB[:, None] / 255 * (~is_floor & ~is_wall)
        samples[:, hit_indices] = 0
        samples[12:18, hit_indices] = np.minimum(CHANNEL_LEVELS * object_gain + 0.124 * (12 * diffuse).clip(0, 1), 1)
        downsampled = lanczos @ (samples.reshape(-1, RAYS_PER_AXIS) @ lanczos.T).reshape(21, RAYS_PER_AXIS, 64)
        layers[i, shape] = np.round(downsampled * 255 * FIXED_POINT_SCALE)
    return layers


@functools.cache
def _render_layers(image_size: int) -> np.ndarray:
    """Render [geometry, 21, image_size, image_size]: six levels each of floor, wall and object, then the sky's RGB."""

    def render_geometries() -> np.ndarray:
        if image_size == 64:
            return np.stack([_render_view(degrees) for degrees in np.linspace(-30, 30, 15)], 2).reshape(480, 21, 64, 64)
        blocks = _render_layers(64).reshape(480, 21, image_size, 64 // image_size, image_size, 64 // image_size)
        return blocks.mean(3, dtype=np.float32).mean(-1).round().astype(np.int16)

    return load_cached_array(f"shapes3d-replica-{VERSION}-{image_size}", render_geometries)


def render_images(row_indices: np.ndarray, image_size: int) -> np.ndarray:
    """Render the images of `row_indices` [N], as uint8 [N, image_size, image_size, 3]."""
    *hues, geometry = np.unravel_index(row_indices, (*SHAPES3D.sizes[:3], 480))
    layers = _render_layers(image_size)
    total = layers[geometry, 18:] + FIXED_POINT_SCALE // 2  # [N, 3, image_size, image_size]
    for surface, hue in enumerate(hues):
        total += layers[geometry[:, None], 6 * surface + HUE_LEVELS[hue]]
    channels = (total // FIXED_POINT_SCALE).clip(0, 255).astype(np.uint8)
    return np.stack([channels[:, c] for c in range(3)], -1)
