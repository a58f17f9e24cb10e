"""The published datasets, tested on files with the published layout, served from a loopback address."""

import hashlib
import http.server
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from conftest import run_cli
from numpy.lib import format as npy

import vecstudy
from vecstudy import StudyError, load_dataset
from vecstudy.datasets import mpi3d_replica, published
from vecstudy.datasets.base import DSPRITES, MPI3D, SHAPES3D
from vecstudy.sweep.specs import make_spec
from vecstudy.training.data import load_split

MARKED_ROW_INDICES = np.array([0, 14_999, 15_000, 479_999])
PEAK_MEMORY_SCRIPT = """
import resource, sys
from pathlib import Path
from vecstudy.datasets import published
published.prepare_dataset(sys.argv[1], Path(sys.argv[2]))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def measure_conversion_memory(name, file):
    """Convert `file` to the dataset `name` in a subprocess, and return its peak resident memory in bytes."""
    result = subprocess.run([sys.executable, "-c", PEAK_MEMORY_SCRIPT, name, file], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return 1024 * int(result.stdout)


@pytest.fixture(autouse=True)
def converted_file_cleanup(home):
    yield
    for path in home.glob("data/*.npy"):
        path.unlink()


@pytest.fixture(autouse=True)
def mock_disk_usage(request, monkeypatch):
    """Report 1 TB of free space to the quick tests, whose conversions fail before writing large files."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10**12))


@pytest.fixture(scope="module")
def shapes_file(tmp_path_factory):
    """A file with the shape, chunks and compression of 3dshapes.h5. All rows but `MARKED_ROW_INDICES` are gray."""
    path = tmp_path_factory.mktemp("published") / "3dshapes.h5"
    with h5py.File(path, "w") as file:
        images = file.create_dataset(
            "images", (480_000, 64, 64, 3), "u1", chunks=(15_000, 4, 4, 1), compression="gzip", fillvalue=90
        )
        for value, row in enumerate(MARKED_ROW_INDICES):
            images[row, :4, :4] = value
        file["labels"] = SHAPES3D.enumerate_factors() * [0.1, 0.1, 0.1, 0.5 / 7, 1, 60 / 14] + [0, 0, 0, 0.75, 0, -30]
    return path


@pytest.fixture
def serve_file(monkeypatch):
    """A function that sets a dataset's URL to a loopback server, which sends the first `fraction` of a file."""
    servers = []

    def start_server(name, path, fraction=1.0, supports_ranges=True, checks_if_range=True, has_etag=True, **overrides):
        content, start_offsets = path.read_bytes(), []
        etag = f'"{hashlib.sha256(content).hexdigest()}"'

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                start = int(self.headers.get("Range", "=0-").split("=")[1][:-1]) if supports_ranges else 0
                if checks_if_range and self.headers.get("If-Range", etag) != etag:
                    start = 0
                start_offsets.append(start)
                self.send_response(416 if start == len(content) else 206 if start else 200)
                self.send_header("Content-Length", str(len(content) - start))
                if has_etag:
                    self.send_header("ETag", etag)
                self.end_headers()
                self.wfile.write(content[start : int(fraction * len(content))])

        servers.append(server := http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = {
            "url": f"http://127.0.0.1:{server.server_port}/{path.name}",
            "checksum": f"sha256:{hashlib.sha256(content).hexdigest()}",
        }
        monkeypatch.setitem(published.SOURCES, name, replace(published.SOURCES[name], **source | overrides))
        return start_offsets

    yield start_server
    for server in servers:
        server.shutdown()


def list_data_files(home):
    return [path.name for path in home.glob("data/**/*") if path.is_file() and path.suffix != ".lock"]


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_download_source_resumes_if_server_supports_ranges(supports_ranges, serve_file, tmp_path):
    (file := tmp_path / "file.h5").write_bytes(content := np.random.default_rng(0).bytes(3_000_000))
    serve_file("shapes3d", file, fraction=0.5)
    with pytest.raises(StudyError, match="continues from where it stopped"):
        published._download_source(published.SOURCES["shapes3d"], tmp_path / "into")
    start_offsets = serve_file("shapes3d", file, supports_ranges=supports_ranges)
    for _ in range(2):
        assert published._download_source(published.SOURCES["shapes3d"], tmp_path / "into").read_bytes() == content
    assert start_offsets == [1_500_000 * supports_ranges, 3_000_000 * supports_ranges]


@pytest.mark.parametrize("server_options", [{}, {"checks_if_range": False}, {"has_etag": False}])
def test_download_source_restarts_if_file_may_have_changed(server_options, serve_file, tmp_path):
    (file := tmp_path / "file.npz").write_bytes(b"a" * 1000)
    serve_file("mpi3d", file, fraction=0.5, checksum=None, **server_options)
    with pytest.raises(StudyError, match="closed after 500"):
        published._download_source(published.SOURCES["mpi3d"], tmp_path / "into")
    file.write_bytes(b"b" * 1000)
    serve_file("mpi3d", file, checksum=None, **server_options)
    assert published._download_source(published.SOURCES["mpi3d"], tmp_path / "into").read_bytes() == b"b" * 1000


def test_load_dataset_downloads_corrupt_file_without_checksum_again(serve_file, tmp_path, home, monkeypatch):
    (file := tmp_path / "mpi3d_real.npz").write_bytes(b"not a zip file")
    start_offsets = serve_file("mpi3d", file, checksum=None)
    for _ in range(2):
        with pytest.raises(StudyError, match="fetches it again"):
            load_dataset("mpi3d")
    assert start_offsets == [0, 0] and list_data_files(home) == []


@pytest.mark.slow
def test_shapes3d_downloads_converts_and_trains_paper_profile(shapes_file, serve_file, home, monkeypatch):
    serve_file("shapes3d", shapes_file)
    shapes3d = load_dataset("shapes3d")
    assert list_data_files(home) == ["shapes3d.npy"]
    assert shapes3d.images([*MARKED_ROW_INDICES, 1])[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 90]
    spec = replace(make_spec("paper", "factorvae", 32, steps=3), train_rows=600, test_rows=200, protocol="smoke")
    with pytest.raises(StudyError, match="equal a training image"):  # the file's images are all gray
        load_split(spec)
    monkeypatch.setattr("vecstudy.training.data.exclude_training_copies", lambda dataset, split, image_size: split)
    run = vecstudy.train(spec)
    assert (run.spec.dataset, run.record["status"], len(run.record["loss"]["first"])) == ("shapes3d", "done", 3)


def test_load_dataset_rejects_checksum_mismatch(shapes_file, serve_file, home):
    serve_file("shapes3d", shapes_file, checksum="sha256:00")
    with pytest.raises(StudyError, match="sha256 checksum"):
        load_dataset("shapes3d")
    assert list_data_files(home) == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_prepare_dataset_converts_shapes3d_in_under_1_gb(shapes_file):
    assert measure_conversion_memory("shapes3d", shapes_file) < 1e9
    assert "480,000 rows" in run_cli("data", "shapes3d").stdout
    assert shapes_file.exists()


def test_data_command_rejects_truncated_or_reordered_file(shapes_file, tmp_path, home):
    (truncated_path := tmp_path / "cut.h5").write_bytes(shapes_file.read_bytes()[:100_000])
    assert "cut off" in run_cli("data", "shapes3d", "--from", truncated_path, ok=False).stderr
    with h5py.File(reordered_path := tmp_path / "other.h5", "w") as file:
        file.create_dataset("images", (480_000, 64, 64, 3), "u1", chunks=True)
        file["labels"] = SHAPES3D.enumerate_factors()[:, [1, 0, 2, 3, 4, 5]]
    assert "published order" in run_cli("data", "shapes3d", "--from", reordered_path, ok=False).stderr
    assert list_data_files(home) == []


def write_npz(path, row_count, blocks=()):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("images.npy", "w", force_zip64=True) as member,
    ):
        npy.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": (row_count, 64, 64, 3)})
        for block in blocks:
            member.write(block.data)
    return path


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_prepare_dataset_converts_full_size_mpi3d_in_under_1_gb(tmp_path):
    """Only the large spheres from camera 1 are rendered, in every color; the other rows are black."""

    def generate_blocks():
        for start in range(0, len(MPI3D), 1600):
            _, shape, size_index, camera, *_ = np.unravel_index(start, MPI3D.sizes)
            is_rendered = (shape, size_index, camera) == (5, 1, 1)
            yield (
                mpi3d_replica.render_images(np.arange(start, start + 1600), 64)
                if is_rendered
                else np.zeros((1600, 64, 64, 3), "u1")
            )

    file = write_npz(tmp_path / "mpi3d_real.npz", len(MPI3D), generate_blocks())
    assert measure_conversion_memory("mpi3d", file) < 1e9
    row_indices = load_dataset("mpi3d").find([(0, 5, 1, 1, 0, 0, 0), (5, 5, 1, 1, 2, 39, 39)])
    assert np.array_equal(load_dataset("mpi3d").images(row_indices), load_dataset("mpi3d-replica").images(row_indices))


def test_prepare_dataset_rejects_mpi3d_with_460800_rows(tmp_path, home):
    with pytest.raises(StudyError, match=r"460,800 rows.*4 colours"):
        published.prepare_dataset("mpi3d", write_npz(tmp_path / "old.npz", 460_800))
    assert list_data_files(home) == []


def test_prepare_dataset_leaves_no_files_for_truncated_mpi3d(tmp_path, home):
    with pytest.raises(StudyError, match="cut off"):
        published.prepare_dataset(
            "mpi3d", write_npz(tmp_path / "short.npz", len(MPI3D), [np.zeros((6000, 64, 64, 3), "u1")])
        )
    assert list_data_files(home) == []


@pytest.mark.parametrize(
    ("factor_name", "reorder"),
    [
        ("colour", lambda f: [np.array([2, 1, 3, 0, 5, 4])[f[0]], *f[1:]]),
        ("ring", lambda f: [*f[:4], (f[4] + 1) % 3, *f[5:]]),
        ("arm", lambda f: [*f[:5], f[6], f[5]]),
    ],
)
def test_check_mpi3d_rejects_wrong_factor_order(factor_name, reorder):
    class ReorderedImages:
        def __getitem__(self, row_indices):
            return mpi3d_replica.render_images(
                np.ravel_multi_index(reorder(np.unravel_index(row_indices, MPI3D.sizes)), MPI3D.sizes), 64
            )

    with pytest.raises(StudyError, match=f"factor order: the {factor_name}"):
        published._check_mpi3d(ReorderedImages())


def test_load_dataset_reports_insufficient_disk_space_before_download(monkeypatch, shapes_file, serve_file):
    serve_file("mpi3d", shapes_file)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10**10))
    with pytest.raises(StudyError, match=r"needs 25\.5 GB .* 10\.0 GB free"):
        load_dataset("mpi3d")


@pytest.mark.slow
def test_dsprites_validates_label_order_and_drops_constant_color_factor(tmp_path, serve_file):
    with h5py.File(path := tmp_path / "dsprites.hdf5", "w") as file:
        file.create_dataset("imgs", (len(DSPRITES), 64, 64), "u1", chunks=(23_040, 2, 4), compression="gzip")[
            7, 0, 0
        ] = 1
        labels = file.create_dataset(
            "latents/classes", data=np.pad(DSPRITES.enumerate_factors(), [(0, 0), (1, 0)])[::-1]
        )
        file.flush()
        with pytest.raises(StudyError, match="published order"):
            published.prepare_dataset("dsprites", path)
        labels[:] = labels[:][::-1]
    serve_file("dsprites", path)
    dataset = load_dataset("dsprites")
    assert dataset.factor_sizes == (3, 6, 40, 32, 32)
    assert dataset.images([7, 8])[:, 0, 0].tolist() == [[255] * 3, [0] * 3]
