"""Backend detection, parity checks and memory limits, with mocked GPUs, compilers and out-of-memory errors."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import torch
from conftest import make_smoke_spec, run_cli
from joblib.externals.loky.process_executor import TerminatedWorkerError

import vecstudy
from vecstudy.datasets.base import Dataset
from vecstudy.errors import StudyError
from vecstudy.metrics import inference
from vecstudy.precision import disable_tf32
from vecstudy.store.run_store import Store
from vecstudy.sweep import cost_model, executors, jobs, memory, slurm_options
from vecstudy.sweep.scheduler import train_missing_runs
from vecstudy.sweep.specs import make_spec
from vecstudy.sweep.worker import Worker
from vecstudy.training import checkpointing, cpu_compile, data
from vecstudy.training.backend import Backend, find_unsupported_gpu, is_out_of_memory
from vecstudy.training.checkpoint import Checkpoint
from vecstudy.training.cuda.train_step import TrainStep
from vecstudy.training.parity_check import build_verified_trainer

GB = 2**30


@pytest.fixture
def mock_gpu(monkeypatch):
    """Returns a function that mocks a GPU's `capability` and the `architectures` that PyTorch was built for."""

    def patch_cuda(
        capability, has_triton=True, architectures=("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "compute_120")
    ):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(architectures))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Test Card")
        monkeypatch.setattr("importlib.util.find_spec", lambda name: has_triton or None)
        find_unsupported_gpu.cache_clear()

    yield patch_cuda
    find_unsupported_gpu.cache_clear()


@pytest.mark.parametrize(
    ("capability", "has_triton", "is_optimized"),
    [((9, 0), True, True), ((8, 9), True, True), ((13, 0), True, True), ((9, 0), False, False), ((7, 5), True, False)],
)
def test_backend_detect_disables_kernels_and_compile_without_triton_or_on_old_gpu(
    mock_gpu, capability, has_triton, is_optimized
):
    mock_gpu(capability, has_triton)
    actual = Backend.detect()
    assert (actual.device, actual.kernels, actual.compile, actual.vmap, actual.graph) == (
        "cuda",
        is_optimized,
        is_optimized,
        True,
        True,
    )


@pytest.mark.parametrize("capability", [(6, 1), (7, 0)], ids=["GTX 1080", "V100"])
def test_backend_detect_falls_back_to_cpu_on_unsupported_gpu(mock_gpu, capability):
    mock_gpu(capability)
    assert Backend.detect().device == executors.Executor().device == "cpu"
    assert "cannot use the Test Card" in executors.Executor().describe_workers(1)


def build_trainer_and_eager_losses(backend, family="factorvae"):
    """Return a verified trainer for `backend`, and the eager backend's losses for 4 steps of the same runs."""
    specs = [make_smoke_spec(family, 2, seed=seed) for seed in range(2 if backend.vmap else 1)]
    initial_trainer, eager_trainer = (jobs.prepare_job(Store(), specs, backend.to_eager()) for _ in range(2))
    return build_verified_trainer(
        type(initial_trainer), initial_trainer.models, initial_trainer.data, backend
    ), eager_trainer.train_steps(4)


@pytest.mark.parametrize("family", ["beta-tcvae", "factorvae", "sae", "vct"])
def test_build_verified_trainer_keeps_matching_backend_and_reverts_trial_steps(family, capsys):
    trainer, expected = build_trainer_and_eager_losses(Backend(vmap=True), family)
    assert trainer.backend.vmap and trainer.step == 0 and not capsys.readouterr().err
    np.testing.assert_allclose(trainer.train_steps(4), expected, rtol=2e-4, atol=2e-3)


def compute_loss_with_halved_gradient(reconstruction, logits, x):
    return reconstruction((logits + logits.detach()) / 2, x)


def compile_without_c_compiler(function, **options):
    def raise_compiler_error(*inputs):
        raise RuntimeError("Failed to find C compiler.\nA long trace.")

    return raise_compiler_error


@pytest.mark.parametrize(
    ("backend", "module", "name", "replacement", "message"),
    [
        (
            Backend(vmap=True, compile=True),
            torch,
            "compile",
            compile_without_c_compiler,
            "failed (RuntimeError: Failed to find C compiler.)",
        ),
        (Backend(), cpu_compile, "_call_channels_last", lambda loss, *inputs: 2 * loss(*inputs), "gave the losses"),
        (Backend(), cpu_compile, "_call_channels_last", compute_loss_with_halved_gradient, "gave another gradient"),
    ],
    ids=["no compiler", "wrong values", "wrong gradients"],
)
def test_build_verified_trainer_falls_back_to_eager_on_error_or_mismatch(
    backend, module, name, replacement, message, monkeypatch, capsys
):
    monkeypatch.setattr(module, name, replacement)
    trainer, expected = build_trainer_and_eager_losses(backend)
    assert np.array_equal(trainer.train_steps(4), expected)
    assert message in (stderr := capsys.readouterr().err) and "Training in eager mode" in stderr


def test_train_missing_runs_falls_back_to_eager_when_worker_is_terminated(monkeypatch, capsys):
    launch_worker = executors._launch_subprocess
    terminated_handle = executors.WorkerHandle(lambda: True, lambda: TerminatedWorkerError(), lambda: None)
    monkeypatch.setattr(
        executors, "_launch_subprocess", lambda worker: launch_worker(worker) if worker.is_eager else terminated_handle
    )
    assert train_missing_runs([make_smoke_spec()]) == [] and "eager mode" in capsys.readouterr().err


def test_train_steps_joins_streams_on_out_of_memory_during_graph_capture(monkeypatch):
    trainer = jobs.prepare_job(Store(), [make_smoke_spec("sae", seed=seed) for seed in range(3)], Backend(graph=True))
    trainer.streams, main_stream, original_step = [mock.Mock() for _ in range(3)], mock.Mock(), TrainStep.run_step

    @contextlib.contextmanager
    def capture_graph(graph):
        main_stream.reset_mock()
        steps = iter([original_step, mock.Mock(side_effect=torch.OutOfMemoryError)])
        monkeypatch.setattr(TrainStep, "run_step", lambda *inputs: next(steps)(*inputs))
        try:
            yield
        finally:
            raise RuntimeError("The capture was invalidated.")

    cuda_mocks = {
        "stream": contextlib.nullcontext,
        "current_stream": lambda: main_stream,
        "CUDAGraph": object,
        "graph": capture_graph,
    }
    with mock.patch.multiple(torch.cuda, **cuda_mocks), pytest.raises(RuntimeError) as error_info:
        trainer.train_steps(1)
    assert [call.args[0] for call in main_stream.wait_stream.mock_calls] == trainer.streams[:2]
    assert is_out_of_memory(error_info.value) and not is_out_of_memory(RuntimeError())


def test_worker_halves_job_size_on_out_of_memory(monkeypatch):
    specs, job_sizes, original_train_job = [make_smoke_spec(seed=seed) for seed in range(1, 6)], [], jobs.train_job

    def train_with_limited_memory(store, specs, *arguments):
        job_sizes.append(len(specs))
        if len(specs) > 2:
            try:
                raise torch.OutOfMemoryError
            finally:
                raise RuntimeError("The capture was invalidated.")
        return original_train_job(store, specs, *arguments)

    monkeypatch.setattr(jobs, "train_job", train_with_limited_memory)
    monkeypatch.setattr(Worker, "_fits_gpu_memory", lambda self, job: True)
    Worker(specs, Store(), np.inf)()
    assert all(map(Store().read_record, specs)) and job_sizes == [5, 2, 2, 1]


@pytest.mark.parametrize("dataset", ["shapes3d-replica", "mpi3d-replica"])
@pytest.mark.parametrize("family", ["beta-tcvae", "factorvae", "sae"])
def test_fits_gpu_memory_counts_images_of_each_split_on_8_gb_gpu(family, dataset):
    specs = [make_spec("gpu", family, 32, dataset=dataset, split_seed=seed) for seed in range(15)]
    small_gpu_runs, large_gpu_runs = (
        sum(memory.fits_gpu_memory(specs[: n + 1], free_gb * GB) for n in range(15)) for free_gb in (7.5, 78)
    )
    image_bytes = len(data.load_split(specs[0])[1].train) * 64 * 64 * 3
    assert (
        memory.estimate_memory(specs[0]).split_bytes == image_bytes
        and 2 <= small_gpu_runs < large_gpu_runs
        and small_gpu_runs * image_bytes < 5.5 * GB
    )


def test_scorer_count_and_stack_size_fit_12_gb_of_host_memory():
    fixed_bytes = memory.CHECKPOINT_BYTES + memory.BACKLOG_BYTES + memory.TRAINER_BYTES
    assert (
        fixed_bytes + memory.get_scorer_count(16, 12e9) * memory.SCORER_BYTES <= 12e9
        and memory.get_scorer_count(16, 128e9) == 15
    )
    max_run_count = memory.estimate_memory(make_spec("gpu", "factorvae", 32)).max_run_count
    assert 10 < max_run_count < 2e9 / (3 * 4 * 6e6)  # six million weights, each with Adam's two moments


def test_prepare_job_shares_images_between_runs_on_one_split():
    trainer = jobs.prepare_job(Store(), [make_smoke_spec(split_seed=seed) for seed in (0, 1, 0)], Backend())
    assert trainer.data[0] is trainer.data[2] and len({rows.untyped_storage().data_ptr() for rows in trainer.data}) == 2


def test_run_inference_renders_images_once_per_split(monkeypatch):
    specs, row_counts, original_images = (
        [make_smoke_spec(gamma=gamma, split_seed=77) for gamma in (5, 10)],
        [],
        Dataset.images,
    )
    checkpoints = {spec: Checkpoint() for spec in specs}
    trained = zip(jobs.train_job(Store(), checkpoints, Backend()), checkpoints.values(), strict=True)
    monkeypatch.setattr(
        Dataset, "images", lambda self, rows, size=64: row_counts.append(len(rows)) or original_images(self, rows, size)
    )
    rendered_counts = []
    for model, checkpoint in trained:
        row_counts.clear()
        inference.run_inference(model, checkpoint.snapshots)
        rendered_counts.append(sum(row_counts))
    assert rendered_counts[0] - rendered_counts[1] == 512 + 600


def test_train_job_checkpoints_large_state_less_often(monkeypatch):
    saved_steps = []
    monkeypatch.setattr(Checkpoint, "save", lambda self, path: saved_steps.append(self.step))
    monkeypatch.setattr(checkpointing, "CHECKPOINT_SECONDS", 1e-6)
    for checkpoint_bytes in (1e12, 1e-9):
        monkeypatch.setattr(checkpointing, "CHECKPOINT_BYTES", checkpoint_bytes)
        saved_steps.clear()
        jobs.train_job(Store(), {make_smoke_spec(): Checkpoint()}, Backend())
        assert any(step < 20 for step in saved_steps) == (checkpoint_bytes > 1)


@pytest.mark.parametrize("is_global_flag", [True, False])
def test_tf32_is_disabled_during_training_and_scoring_and_then_restored(is_global_flag):
    def get_flags():
        backends = torch.backends
        return [op.fp32_precision for op in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)]

    observed_flags = set()
    hook = torch.nn.modules.module.register_module_forward_hook(lambda *_: observed_flags.update(get_flags()))
    with disable_tf32(), hook:  # restores the flags for the other tests
        if is_global_flag:
            torch.set_float32_matmul_precision("high")
        else:
            torch.backends.cuda.matmul.fp32_precision = "tf32"
        expected = get_flags()
        run = vecstudy.train("ae", profile="smoke")
        run.decode(run.encode(run.test_images(2)))
        assert get_flags() == expected and expected[0] == "tf32"
    assert observed_flags == {"ieee"}


def test_sweep_estimate_uses_timed_steps_and_includes_vqvae(monkeypatch):
    monkeypatch.setattr(
        cost_model, "_time_steps", lambda spec, backend, run_count: {"vct": 360, "vqvae": 180}[spec.family]
    )
    options = ["--experiment", "size_sweep", "-p", "families=vct", "-p", "sizes=1", "-p", "runs=1"]
    assert "about 2.0 hours" in run_cli("sweep", "--profile", "smoke", *options, ok=False).stderr


def test_measure_costs_times_every_family():
    step_seconds = cost_model.measure_costs(
        jobs.add_prerequisites([make_smoke_spec(name) for name in ("factorvae", "sae", "vct")], Store())
    ).step_seconds
    assert len(step_seconds) == 4 and min(step_seconds.values()) > 0


@pytest.mark.processes
def test_executor_measures_gpu_costs_in_a_subprocess(monkeypatch):
    monkeypatch.setattr(executors, "has_gpu", lambda: True)
    monkeypatch.setattr(cost_model, "_time_steps", None)  # raises if it is called in this process
    costs = executors.Executor().measure_costs([make_smoke_spec()])
    assert len(costs.step_seconds) == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mem": "16G"}, 7),
        ({"mem": "10gb"}, 2),
        ({"mem": 10240}, 2),
        ({"mem": 0}, 7),
        ({"mem_per_cpu": "1280M"}, 2),
        ({"mem_per_gpu": "8G"}, 1),
    ],
)
def test_get_scorer_count_respects_slurm_memory_options(options, expected):
    assert memory.get_scorer_count(8, slurm_options.get_memory_bytes(options | {"cpus_per_task": 8})) == expected


def test_get_memory_bytes_rejects_invalid_size():
    with pytest.raises(StudyError, match="such as 16G"):
        slurm_options.get_memory_bytes({"mem": "lots"})


def test_worker_trains_other_runs_while_prerequisite_is_locked(monkeypatch):
    order, specs = [], [make_smoke_spec("vct"), make_smoke_spec("ae")]
    lock = Store().try_lock(jobs.get_prerequisite_spec(specs[0]))

    def record_and_train_job(store, checkpoints, *arguments, original_train_job=jobs.train_job):
        order.append(next(iter(checkpoints)).family)
        lock.release()
        return original_train_job(store, checkpoints, *arguments)

    monkeypatch.setattr(jobs, "train_job", record_and_train_job)
    Worker(specs, Store(), np.inf)()
    assert order == ["ae", "vct", "vqvae"]
