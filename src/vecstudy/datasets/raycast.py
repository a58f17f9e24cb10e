"""Ray intersections with convex solids, for the two rendered replicas.

Vectors have x, y, z on the first axis: `origin` and `direction` are [3, N] or [3, 1].
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class RayInterval(NamedTuple):
    """The range of the ray parameter t inside a solid, [N], and the surface normal at the entry point, [3, N]."""

    t_enter: np.ndarray
    t_exit: np.ndarray
    normal: np.ndarray

    @property
    def hit(self) -> np.ndarray:
        return (self.t_enter < self.t_exit) & (self.t_exit > 0)

    def __and__(self, other: "RayInterval") -> "RayInterval":
        enters_later = self.t_enter > other.t_enter
        return RayInterval(
            np.maximum(self.t_enter, other.t_enter),
            np.minimum(self.t_exit, other.t_exit),
            np.where(enters_later, self.normal, other.normal),
        )

    def __or__(self, other: "RayInterval") -> "RayInterval":
        """Select, for each ray, the interval of the solid that it hits first."""
        is_nearer = self.hit & (~other.hit | (self.t_enter < other.t_enter))
        return RayInterval(*(np.where(is_nearer, a, b) for a, b in zip(self, other, strict=True)))


def make_vector(*xyz: float) -> np.ndarray:
    """Return a float32 column vector, [3, 1]."""
    return np.array(xyz, np.float32)[:, None]


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` [3, N] to unit length."""
    return vectors / np.sqrt((vectors * vectors).sum(0) + 1e-20)


def intersect_planes(origin: np.ndarray, direction: np.ndarray, normals: ArrayLike, offsets: ArrayLike) -> RayInterval:
    """Intersect rays with the solid where `normal . point <= offset` for all `normals` [P, 3] and `offsets`."""
    n = np.asarray(normals, np.float32)
    denominator = n @ direction + np.float32(1e-12)
    t = (np.asarray(offsets, np.float32).reshape(-1, 1) - n @ origin) / denominator
    t_enter = np.where(denominator < 0, t, -np.inf)
    return RayInterval(
        t_enter.max(0), np.where(denominator > 0, t, np.inf).min(0), normalize_vectors(n.T)[:, t_enter.argmax(0)]
    )


def intersect_sphere(origin: np.ndarray, direction: np.ndarray, radius: float) -> RayInterval:
    """Intersect rays with a sphere centered at (0, 0, 0)."""
    a, b = (direction * direction).sum(0) + 1e-12, (origin * direction).sum(0)
    sqrt_discriminant = np.sqrt(np.maximum(b * b - a * ((origin * origin).sum(0) - radius**2), 0))
    t_enter = (-b - sqrt_discriminant) / a
    return RayInterval(t_enter, (-b + sqrt_discriminant) / a, (origin + t_enter * direction) / radius)


def intersect_cylinder(origin: np.ndarray, direction: np.ndarray, radius: float, half_height: float) -> RayInterval:
    """Intersect rays with a capped cylinder along y, centered at (0, 0, 0)."""
    xz_mask = make_vector(1, 0, 1)
    caps = intersect_planes(origin, direction, [(0, 1, 0), (0, -1, 0)], half_height)
    return intersect_sphere(origin * xz_mask, direction * xz_mask, radius) & caps


def intersect_cube(origin: np.ndarray, direction: np.ndarray, half_edge: float) -> RayInterval:
    """Intersect rays with an axis-aligned cube centered at (0, 0, 0)."""
    return intersect_planes(origin, direction, np.vstack([np.eye(3), -np.eye(3)]), half_edge)
