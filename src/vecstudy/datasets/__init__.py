"""The named datasets: their factor grids, renderers, downloads and splits."""

from vecstudy.datasets import mpi3d_replica, published, shapes3d_replica
from vecstudy.datasets.base import MPI3D, SHAPES3D

REPLICAS = {"shapes3d-replica": (SHAPES3D, shapes3d_replica), "mpi3d-replica": (MPI3D, mpi3d_replica)}
GRIDS = {name: grid for name, (grid, _) in REPLICAS.items()} | {
    name: source.grid for name, source in published.SOURCES.items()
}
