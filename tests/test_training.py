"""The optimized training backends match the eager training loop. These tests use a GPU if one is available."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import make_smoke_spec

from vecstudy import StudyError, load_dataset, load_run
from vecstudy.models import build_model
from vecstudy.models.base import to_float
from vecstudy.store.run_store import Store
from vecstudy.sweep import jobs
from vecstudy.sweep.specs import make_spec
from vecstudy.training import cpu_compile
from vecstudy.training.backend import Backend
from vecstudy.training.cuda.model_stack import ModelStack
from vecstudy.training.parity_check import build_verified_trainer
from vecstudy.training.trainer import CHUNK_STEPS, Trainer

HAS_GPU = torch.cuda.is_available()
EAGER_BACKEND = Backend("cuda" if HAS_GPU else "cpu").to_eager()
FAMILIES = ["ae", "beta-tcvae", "factorvae", "sae", "vct"]


def compute_training_losses(specs, backend, step_count=5):
    trainer = jobs.prepare_job(Store(), specs, backend)
    assert trainer.backend == backend, "it failed its own check"
    return trainer.train_steps(step_count)


def make_stackable_specs(family):
    gammas = [{"gamma": g} if "vae" in family else {} for g in (5, 10, 20)]
    return [make_smoke_spec(family, 3, split_seed=i % 2, seed=i, **gamma) for i, gamma in enumerate(gammas)]


@pytest.mark.parametrize("family", FAMILIES)
def test_stacked_run_matches_single_run(family):
    specs = make_stackable_specs(family)
    stack_losses = compute_training_losses(specs, replace(EAGER_BACKEND, vmap=True, graph=HAS_GPU))
    assert len({spec.stack_key for spec in specs}) == 1 and len(np.unique(stack_losses[:, 0, 0])) == 3
    for spec, actual in zip(specs, stack_losses, strict=True):
        np.testing.assert_allclose(
            actual, compute_training_losses([spec], EAGER_BACKEND)[0], rtol=5e-3 if HAS_GPU else 2e-4, atol=2e-3
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_model_stack_matches_trainer(family):
    spec = make_smoke_spec(family, 3, warmup_steps=3)
    trainer = jobs.prepare_job(Store(), [spec], Backend())
    stack = ModelStack(copy.deepcopy(trainer.models), trainer.data, Backend())
    assert type(trainer) is Trainer and type(trainer.optimizer) is torch.optim.Adam
    np.testing.assert_allclose(stack.train_steps(6), trainer.train_steps(6), rtol=2e-4, atol=1e-4)
    for actual, expected in zip(stack.models[0].parameters(), trainer.model.parameters(), strict=True):
        assert (actual - expected).abs().median() < 1e-4
    assert stack.get_state_dict(0).keys() == trainer.get_state_dict(0).keys()


def test_train_steps_is_independent_of_steps_per_call():
    single_call_trainer, multi_call_trainer = (
        jobs.prepare_job(Store(), [make_smoke_spec("factorvae", steps=2 * CHUNK_STEPS)], Backend()) for _ in range(2)
    )
    actual = np.concatenate([multi_call_trainer.train_steps(step_count) for step_count in (1, CHUNK_STEPS - 2, 7)], 1)
    assert np.array_equal(single_call_trainer.train_steps(CHUNK_STEPS + 6), actual)


def test_diverged_run_does_not_affect_other_runs_in_stack():
    specs, backend = make_stackable_specs("factorvae"), replace(EAGER_BACKEND, vmap=True)
    stack = jobs.prepare_job(Store(), specs, backend)
    stack.get_state_dict(0)["head.2.bias"].fill_(float("nan"))
    log = stack.train_steps(5)
    assert np.isnan(log[0, :, 0]).all()
    np.testing.assert_allclose(log[1:], compute_training_losses(specs, backend)[1:], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_bf16_losses_approximate_fp32_losses(family):
    """bf16 is emulated on CPUs without it. On a GPU, this also covers the kernels, compilation and CUDA graph."""
    specs = make_stackable_specs(family)
    bf16_losses, fp32_losses = (
        compute_training_losses(specs, backend)[..., 0]
        for backend in (replace(Backend.detect(), bf16=True), EAGER_BACKEND)
    )
    assert not np.array_equal(bf16_losses, fp32_losses)
    np.testing.assert_allclose(bf16_losses, fp32_losses, rtol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("family", [*FAMILIES, "vqvae"])
def test_loss_compiles_to_one_graph_without_reading_tensor_values(family):
    """Compilation and CUDA graph capture require both properties."""
    vct_spec = make_smoke_spec("vct")
    model = build_model(
        build_model(vct_spec).get_prerequisite_spec(vct_spec) if family == "vqvae" else make_smoke_spec(family, 2)
    )
    noise = {name: values[0] for name, values in model.noise(1, torch.Generator()).items()}
    x = to_float(model.prepare_training_data(torch.zeros(32, 16, 16, 3, dtype=torch.uint8)))
    torch.compiler.reset()
    assert torch.compile(model, fullgraph=True, backend="eager")(x, noise)["loss"].isfinite()
    loss = model.to("meta")(x.to("meta"), {name: values.to("meta") for name, values in noise.items()})["loss"]
    loss.backward()  # a meta tensor has no value, so reading one would raise


def test_cuda_graph_capture_reverts_warmup_steps(monkeypatch):
    """`CUDAGraph` is replaced by a stub whose `replay` calls `ModelStack._run_eager_step`."""
    spec = make_smoke_spec("factorvae")
    stack = jobs.prepare_job(Store(), [spec], Backend(vmap=True, graph=True))
    monkeypatch.setattr(
        torch.cuda, "CUDAGraph", lambda: type("Graph", (), {"replay": staticmethod(stack._run_eager_step)})
    )
    monkeypatch.setattr(torch.cuda, "graph", lambda graph: torch.enable_grad())
    assert np.array_equal(stack.train_steps(4), compute_training_losses([spec], Backend(vmap=True), 4))


def test_load_state_dicts_resumes_stacked_run_in_trainer():
    specs = make_stackable_specs("factorvae")
    stack = jobs.prepare_job(Store(), specs, Backend(vmap=True))
    stack.train_steps(3)
    trainer = Trainer([build_model(specs[1])], [stack.data[1]], Backend())
    trainer.load_state_dicts([stack.get_state_dict(1)], 3)
    np.testing.assert_allclose(trainer.train_steps(3)[0], stack.train_steps(3)[1], rtol=2e-4, atol=2e-3)


def test_get_learning_rate_decays_to_zero_in_desktop_profile():
    spec = make_spec("desktop", "beta-tcvae")
    assert [spec.get_learning_rate(step) for step in (0, 18_000, 24_000, 30_000)] == pytest.approx(
        [2e-3, 2e-3, 1e-3, 0]
    )


def test_group_norm_mish_matches_torch_modules():
    torch.manual_seed(0)
    norm, x = torch.nn.GroupNorm(2, 16), (3 * torch.randn(4, 16, 5, 5) + 1).requires_grad_()
    torch.nn.init.normal_(norm.weight, std=10)
    averaging_matrix = torch.block_diag(*[torch.full((8, 8), 1 / 8)] * 2)
    fused_output, reference_output = (
        cpu_compile.group_norm_mish(x, norm.weight, norm.bias, averaging_matrix, norm.eps),
        torch.nn.Mish()(norm(x)),
    )
    actual, expected = (
        (y, *torch.autograd.grad(y.sin().sum(), (x, norm.weight))) for y in (fused_output, reference_output)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.skipif(not cpu_compile.has_compiler(), reason="needs a C++ compiler")
def test_long_cpu_run_is_compiled_and_matches_eager(capsys):
    spec = make_smoke_spec("beta-tcvae", 3, steps=cpu_compile.MIN_COMPILE_STEPS)
    torch._dynamo.utils.counters.clear()
    np.testing.assert_allclose(
        compute_training_losses([spec], Backend()),
        compute_training_losses([spec], Backend().to_eager()),
        rtol=2e-4,
        atol=2e-3,
    )
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] and "eager mode" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(not cpu_compile.has_compiler(), reason="needs a C++ compiler")
def test_build_verified_trainer_accepts_compiled_vct_despite_different_sampled_tokens():
    run, backend = load_run("vct", 32, profile="desktop"), Backend(bf16=True)
    model = build_model(run.spec)
    model.frozen.load_state_dict(run.model.frozen.state_dict())
    tokens = model.prepare_training_data(
        torch.tensor(load_dataset(run.spec.dataset).images(np.arange(0, 480_000, 1001), 32))
    )
    assert build_verified_trainer(Trainer, [model], [tokens], backend).backend == backend


@pytest.mark.parametrize("warmup_steps", [4, CHUNK_STEPS + 10])
def test_learning_rate_increases_linearly_during_warmup(warmup_steps):
    spec = make_smoke_spec("ae", steps=2 * CHUNK_STEPS, warmup_steps=warmup_steps)
    trainer = jobs.prepare_job(Store(), [spec], Backend())
    actual = []
    for _ in range(warmup_steps + 2):
        trainer.train_steps(1)
        actual.append(trainer.optimizer.param_groups[0]["lr"])
    expected = [*np.arange(1, warmup_steps + 1) / warmup_steps, 1, 1]
    np.testing.assert_allclose(actual, spec.learning_rate * np.array(expected), rtol=1e-6)


def test_make_spec_sets_default_warmup_only_for_desktop_sae():
    for dataset in ("shapes3d-replica", "cars3d", "mpi3d-replica"):
        actual = {family: make_spec("desktop", family, 32, dataset=dataset).warmup_steps for family in FAMILIES}
        assert actual == dict.fromkeys(FAMILIES, 0) | {"sae": 500}
    assert make_spec("laptop", "sae").warmup_steps == 0


def test_discriminator_has_requested_width_and_depth():
    model = build_model(make_smoke_spec("factorvae", discriminator_width=7, discriminator_depth=4))
    assert [layer.out_features for layer in model.critic] == [7, 7, 7, 7, 2]
    assert (
        make_smoke_spec("factorvae", discriminator_width=32, discriminator_depth=2).key
        == make_smoke_spec("factorvae").key
    )
    with pytest.raises(StudyError, match="sae has no discriminator"):
        make_smoke_spec("sae", discriminator_width=7)


@pytest.mark.parametrize(("in_channels", "out_channels", "size"), [(8, 3, 4), (5, 16, 1)])
def test_subpixel_conv_transpose_matches_conv_transpose2d(in_channels, out_channels, size):
    layer = torch.nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1).to(memory_format=torch.channels_last)
    inputs = layer.weight, layer.bias, torch.randn(2, in_channels, size, size, requires_grad=True)
    outputs = cpu_compile.SubpixelConvTranspose.apply(*inputs), layer(inputs[2])
    actual, expected = ((y, *torch.autograd.grad(y.sin().sum(), inputs)) for y in outputs)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
