"""A rendered approximation of MPI3D-Real, on the same 1,036,800-row grid.

An image is a backdrop (camera, ring), darkened by the rod (camera, pose), under a small
ray-cast sprite (shape, size, camera, pose) tinted by the color. Images are composited on demand.
"""

import functools

import numpy as np
from scipy.ndimage import gaussian_filter

from vecstudy.datasets import raycast
from vecstudy.datasets.base import MPI3D, downsample_images
from vecstudy.datasets.raycast import RayInterval, make_vector, normalize_vectors
from vecstudy.datasets.render_cache import load_cached_array

VERSION = "1"
FOCAL_LENGTH, SPRITE_SIZE = 98.0, 24  # pixels
PIVOT = make_vector(0, 1.07, 0)
# Per camera (top, center, bottom):
ELEVATION, DISTANCE = np.radians([48.2, 37.4, 23.9]), (5.11, 4.93, 4.68)
PIVOT_PIXEL = np.array([(30.7, 29.2), (31.4, 31.2), (31.4, 32.2)], np.float32)
WALL_TOP_RGB = np.array([(6, 14, 6), (17, 26, 21), (29, 46, 31)])
WALL_BOTTOM_RGB = np.array([(4, 12, 4), (12, 18, 14), (3, 12, 3)])
WALL_BOTTOM_ROW = (7, 17, 29)
TABLE_FAR_RGB = np.array([(32, 41, 34), (28, 35, 32), (38, 49, 39)])
TABLE_NEAR_RGB = np.array([(53, 61, 54), (44, 55, 48), (50, 61, 51)])
RING_GAIN = (1.15, 1.03, 1.24)

RING_RGB = np.array([(84, 81, 133), (71, 105, 98), (92, 83, 82)])
POST_RGB = np.array([8, 18, 9], np.float32)
MIDTONE_RGB = np.array([(184, 225, 187), (1, 111, 36), (187, 9, 30), (5, 95, 160), (73, 60, 28), (94, 106, 40)])
HIGHLIGHT_RGB = np.array([(248, 254, 250), (17, 173, 84), (252, 48, 51), (2, 118, 197), (87, 71, 45), (125, 140, 64)])
LIGHT_DIRECTION = normalize_vectors(make_vector(0, 0.85, -0.5))


def _get_camera_frame(camera: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the camera position [3, 1], and a matrix whose columns point right, down and forward."""
    sin, cos = np.sin(ELEVATION[camera]), np.cos(ELEVATION[camera])
    axes = np.hstack([make_vector(1, 0, 0), make_vector(0, -cos, -sin), make_vector(0, -sin, cos)])
    return PIVOT - DISTANCE[camera] * axes[:, 2:], axes


def _cast_rays(camera: int, pixels: np.ndarray) -> np.ndarray:
    """Return ray directions [3, ...] through `pixels` [2, ...], given as (column, row)."""
    image_plane = (pixels.reshape(2, -1) - PIVOT_PIXEL[camera][:, None]) / FOCAL_LENGTH
    camera_directions = np.vstack([image_plane, np.ones_like(image_plane[:1])]).astype(np.float32)
    directions = _get_camera_frame(camera)[1] @ camera_directions
    return directions.reshape(3, *pixels.shape[1:])


def _project_points(camera: int, points: np.ndarray) -> np.ndarray:
    eye, axes = _get_camera_frame(camera)
    camera_points = axes.T @ (points - eye)
    return PIVOT_PIXEL[camera][:, None] + FOCAL_LENGTH * camera_points[:2] / camera_points[2]


def _make_sample_grid(image_size: int, supersampling: int) -> np.ndarray:
    return (np.indices((image_size * supersampling,) * 2, np.float32)[::-1] + 0.5) / supersampling


def _compute_arm_poses() -> tuple[np.ndarray, np.ndarray]:
    """Return the rod's base point [3, pose] and the object's axes [xyz, 3, pose] for the 1,600 poses."""
    horizontal, vertical = np.indices((40, 40), np.float32).reshape(2, -1) / 39
    tilt, swivel = np.radians(92 - 185 * horizontal), np.radians(16 + 178 * vertical)
    rod_axis = np.stack([np.sin(tilt) * np.cos(swivel), np.cos(tilt), -np.sin(tilt) * np.sin(swivel)])
    hinge_axis = np.stack([-np.sin(swivel), 0 * horizontal, -np.cos(swivel)])
    return PIVOT + 0.14 * hinge_axis, np.stack([hinge_axis, rod_axis, np.cross(hinge_axis, rod_axis, axis=0)])


def _intersect_post(eye: np.ndarray, direction: np.ndarray) -> RayInterval:
    return raycast.intersect_cylinder(eye - make_vector(0, 0.58, 0), direction, 0.135, 0.58)


@functools.cache
def _render_backdrops() -> np.ndarray:
    """Render the booth, table, ring and post, as uint8 [camera, ring, 64, 64, 3]."""
    backdrops = np.empty((3, 3, 64, 64, 3), np.uint8)
    pixels = _make_sample_grid(64, 4).reshape(2, -1)
    column, row = pixels[..., None]
    for camera, ring in np.ndindex(3, 3):
        eye, direction = _get_camera_frame(camera)[0], _cast_rays(camera, pixels)
        x, _, z = (eye - eye[1] / np.minimum(direction[1], -1e-3) * direction)[..., None]
        radius, vignette = np.hypot(x, z), ((column - 31) / 32) ** 2
        near_weight = ((2.5 - z) / 3.2).clip(0, 1)
        table = TABLE_FAR_RGB[camera] + near_weight * (TABLE_NEAR_RGB[camera] - TABLE_FAR_RGB[camera])
        table = table * (1 - 0.2 * vignette)
        uprights = np.exp(-(((abs(column - 30) - 26 + row / 7) / 2.5) ** 2))
        wall = WALL_TOP_RGB[camera] + row / WALL_BOTTOM_ROW[camera] * (WALL_BOTTOM_RGB[camera] - WALL_TOP_RGB[camera])
        wall = wall * (1 - 0.55 * vignette) * (1 - 0.7 * uprights)
        image = np.where(radius < 2.52, table, RING_RGB[ring] * RING_GAIN[camera] * (1 - 0.12 * vignette))
        background = np.where(row < WALL_BOTTOM_ROW[camera], wall, table * (0.25 if camera == 2 else 0.75))
        image = np.where(radius < 3.09, image, background)
        image = np.where(radius < 0.35, image * np.where(radius < 0.26, 0.7, 1.4), image)
        image[_intersect_post(eye, direction).hit] = POST_RGB * (0.6 if camera == 2 else 1)
        downsampled = image.reshape(64, 4, 64, 4, 3).mean((1, 3))
        backdrops[camera, ring] = gaussian_filter(downsampled, (0.35, 0.35, 0)).round()
    return backdrops


@functools.cache
def _render_rods(camera: int) -> np.ndarray:
    """Render the rod's transmittance in 256ths, as uint8 [pose, 64, 64, 1]."""

    def render_transmittance() -> np.ndarray:
        rod_base, axes = _compute_arm_poses()
        start, end = (_project_points(camera, rod_base + distance * axes[1])[..., None] for distance in (0, 0.9))
        offset, segment = _make_sample_grid(64, 1).reshape(2, 1, -1) - start, end - start
        t = ((offset * segment).sum(0) / ((segment * segment).sum(0) + 1e-9)).clip(0, 1)
        coverage = (1.1 - np.hypot(*(offset - t * segment))).clip(0, 1)
        return (255 - 170 * coverage).round().astype(np.uint8).reshape(-1, 64, 64, 1)

    return load_cached_array(f"mpi3d-replica-{VERSION}-rod-{camera}", render_transmittance)


def _intersect_solid(shape: int, half_size: float, origin: np.ndarray, direction: np.ndarray) -> RayInterval:
    """Intersect rays with `shape` 0 to 5 (cone, cube, cylinder, hexagonal prism, pyramid, sphere), aligned with y."""
    if shape == 1:
        return raycast.intersect_cube(origin, direction, 0.92 * half_size)
    if shape == 2:
        return raycast.intersect_cylinder(origin, direction, half_size, half_size)
    if shape == 5:
        return raycast.intersect_sphere(origin, direction, half_size)
    face_count, slope, offset = {0: (16, 0.5, 0.5), 3: (6, 0.0, 0.9), 4: (4, 0.5, 0.5)}[shape]
    face_normals = [(np.cos(angle), slope, np.sin(angle)) for angle in np.arange(face_count) * 2 * np.pi / face_count]
    return raycast.intersect_planes(
        origin,
        direction,
        [(0, 1, 0), (0, -1, 0), *face_normals],
        [half_size, half_size] + [offset * half_size] * face_count,
    )


@functools.cache
def _locate_objects(camera: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the object centers [3, pose] and the top left pixels of their sprites [2, pose]."""
    rod_base, axes = _compute_arm_poses()
    center = rod_base + 1.1 * axes[1]
    corner = (_project_points(camera, center) - SPRITE_SIZE / 2).round().clip(0, 64 - SPRITE_SIZE)
    return center, corner.astype(int)


@functools.cache
def _render_sprites(shape: int, is_large: int, camera: int) -> np.ndarray:
    """Render blend weights of backdrop, midtone and highlight in 255ths: [pose, SPRITE_SIZE, SPRITE_SIZE, 3]."""

    def render_weights() -> np.ndarray:
        eye, axes, half_size = _get_camera_frame(camera)[0], _compute_arm_poses()[1], 0.23 if is_large else 0.16
        center, corner = _locate_objects(camera)
        sprites = np.zeros((1600, SPRITE_SIZE, SPRITE_SIZE, 3), np.uint8)
        for pose in range(1600):
            pixels = _make_sample_grid(SPRITE_SIZE, 2) + corner[:, pose, None, None]
            direction = _cast_rays(camera, pixels).reshape(3, -1)
            rotation, origin = axes[..., pose], eye - center[:, pose, None]
            candidates = np.flatnonzero(raycast.intersect_sphere(origin, direction, 1.75 * half_size).hit)
            interval = _intersect_solid(shape, half_size, rotation @ origin, rotation @ direction[:, candidates])
            post_interval = _intersect_post(eye, direction[:, candidates])
            is_visible = interval.hit & ~(post_interval.hit & (post_interval.t_enter < interval.t_enter))
            diffuse = ((rotation @ LIGHT_DIRECTION) * interval.normal[:, is_visible]).sum(0)
            highlight = (2.2 * diffuse - 1.1).clip(0, 1)
            samples = np.zeros((3, direction.shape[1]), np.float32)
            samples[:, candidates[is_visible]] = (
                np.ones_like(highlight),
                (0.62 + 0.76 * diffuse).clip(0.35, 1) - highlight,
                highlight,
            )
            samples[0] = 1 - samples[0]
            row_sums = samples.reshape(3, SPRITE_SIZE, 2, -1).sum(2)
            sprites[pose] = ((row_sums[..., ::2] + row_sums[..., 1::2]) * (255 / 4)).round().transpose(1, 2, 0)
        return sprites

    return load_cached_array(f"mpi3d-replica-{VERSION}-sprite-{shape}{is_large}{camera}", render_weights)


def render_images(row_indices: np.ndarray, image_size: int) -> np.ndarray:
    """Render the images of `row_indices` [N], as uint8 [N, image_size, image_size, 3]."""
    color, shape, is_large, camera, ring, pose = np.unravel_index(row_indices, (*MPI3D.sizes[:5], 1600))
    images = _render_backdrops()[camera, ring]
    windows = np.lib.stride_tricks.sliding_window_view(images, (SPRITE_SIZE, SPRITE_SIZE, 3), (1, 2, 3), writeable=True)
    tones = np.stack([MIDTONE_RGB, HIGHLIGHT_RGB], 1).astype(np.float32)
    for group in np.unique(np.stack([shape, is_large, camera], 1), axis=0).tolist():
        indices = np.flatnonzero((shape == group[0]) & (is_large == group[1]) & (camera == group[2]))
        images[indices] = images[indices] * (_render_rods(group[2])[pose[indices]].repeat(3, -1) + np.uint16(1)) >> 8
        weights = _render_sprites(*group)[pose[indices]] / np.float32(255)
        left, top = _locate_objects(group[2])[1][:, pose[indices]]
        foreground = (weights[..., 1:].reshape(len(indices), -1, 2) @ tones[color[indices]]).reshape(weights.shape)
        blended = windows[indices, top, left, 0] * weights[..., :1] + foreground
        windows[indices, top, left, 0] = (blended + 0.5).clip(0, 255)
    return downsample_images(images, image_size)
