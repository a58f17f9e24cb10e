import math
from dataclasses import replace

import pytest
import torch
from conftest import make_smoke_spec
from torch.distributions import Bernoulli, Normal, kl_divergence
from torch.nn import functional as F

from vecstudy.models import build_model, losses
from vecstudy.models.vct import VCT
from vecstudy.sweep.specs import make_spec


def count_parameters(module):
    return sum(weight.numel() for weight in module.parameters())


def sample_posterior(vector_size, batch_size=8, unit_count=3):
    torch.manual_seed(vector_size)
    mu, logvar = (
        torch.randn(batch_size, unit_count, vector_size).double(),
        torch.randn(batch_size, unit_count, 1).double(),
    )
    return mu + (logvar / 2).exp() * torch.randn_like(mu), mu, logvar


def sample_step_noise(model):
    return {name: values[0] for name, values in model.noise(1, torch.Generator().manual_seed(0)).items()}


def find_modules_with_gradient(model, loss):
    """Return the names of the top-level modules of `model` that have a nonzero gradient of `loss`."""
    names, weights = zip(*((n, w) for n, w in model.named_parameters() if w.requires_grad), strict=True)
    gradients = torch.autograd.grad(loss, weights, allow_unused=True, retain_graph=True)
    return {name.split(".")[0] for name, g in zip(names, gradients, strict=True) if g is not None and g.any()}


@pytest.mark.parametrize(
    ("family", "vector_size", "expected"),
    [
        ("beta-tcvae", 1, 692_567),
        ("beta-tcvae", 32, 851_597),
        ("beta-tcvae", 64, 1_015_757),
        ("factorvae", 1, 692_567 + 5_018_002),
        ("factorvae", 32, 851_597 + 5_328_002),
        ("sae", 1, 1_221_967),
        ("sae", 32, 1_293_763),
        ("vct", 1, 29_515_076 + 1_323_530 + 4_782_851),
    ],
)
def test_build_model_has_expected_parameter_count_in_paper_profile(family, vector_size, expected):
    assert count_parameters(build_model(make_spec("paper", family, vector_size))) == expected


@pytest.mark.parametrize("vector_size", [1, 5])
def test_vector_kl_is_exact_kl_divided_by_vector_size(vector_size):
    _, mu, logvar = sample_posterior(vector_size)
    exact_kl = kl_divergence(Normal(mu, (logvar / 2).exp()), Normal(0, 1)).sum((1, 2)).mean()
    torch.testing.assert_close(losses.vector_kl(mu, logvar), exact_kl / vector_size)
    unscaled_mean_term = 0.5 * (1 - 1 / vector_size) * mu.square().sum((1, 2)).mean()
    torch.testing.assert_close(losses.vector_kl(mu, logvar, summed=True), exact_kl / vector_size + unscaled_mean_term)


@pytest.mark.parametrize("vector_size", [1, 5])
def test_total_correlation_is_scalar_estimator_averaged_over_slices(vector_size):
    inputs = [t.requires_grad_() for t in sample_posterior(vector_size)]
    z, mu, logvar = inputs
    slices = []
    for d in range(vector_size):
        log_q = Normal(mu[None, :, :, d], (logvar[None, :, :, 0] / 2).exp()).log_prob(z[:, None, :, d])
        slices.append((log_q.sum(2).logsumexp(1) - log_q.logsumexp(1).sum(1)).mean())
    actual, expected = losses.total_correlation(*inputs), torch.stack(slices).mean()
    torch.testing.assert_close(
        (actual, *torch.autograd.grad(actual, inputs)), (expected, *torch.autograd.grad(expected, inputs))
    )


def test_total_correlation_of_equal_posteriors():
    zeros = torch.zeros(32, 10, 4)
    assert losses.total_correlation(torch.randn(32, 10, 4), zeros, zeros[..., :1]) == pytest.approx(-9 * math.log(32))


@pytest.mark.parametrize("image_size", [32, 64])
def test_reconstruction_loss_is_scaled_to_sum_over_64_px_image(image_size):
    logits, x = torch.randn(4, 3, image_size, image_size), torch.rand(4, 3, image_size, image_size)
    mean_nll = -Bernoulli(logits=logits, validate_args=False).log_prob(x).mean()
    torch.testing.assert_close(losses.reconstruction(logits, x), 12_288 * mean_nll)


def test_permute_units_permutes_each_vector_unit_independently():
    order = sample_step_noise(build_model(make_smoke_spec("factorvae", 3)))["order"]
    z = torch.arange(32.0)[:, None, None] + torch.tensor([0, 0.25, 0.5]).expand(32, 10, 3)
    shuffled = losses.permute_units(z, order)
    assert torch.equal(shuffled.sort(0).values, z)
    assert torch.equal(shuffled - shuffled[..., :1], z - z[..., :1])
    assert len(shuffled[..., 0].T.unique(dim=0)) == 10


@pytest.mark.parametrize(
    ("family", "variant", "kl_weight", "tc_weight"),
    [
        ("beta-tcvae", "standard", 1, 6),
        ("factorvae", "standard", 1, 7),
        ("beta-tcvae", "exact-kl", 4, 6),
        ("factorvae", "weak-kl", 1 / 32, 7),
        ("beta-tcvae", "wide", 1, 6),
    ],
)
def test_vae_loss_weights_kl_and_tc_by_variant(family, variant, kl_weight, tc_weight):
    model = build_model(make_smoke_spec(family, 4, gamma=7, variant=variant))
    model.head[2].bias.data += 1
    x = torch.rand(32, 3, 16, 16)
    terms = model(x, sample_step_noise(model))
    penalty = (terms["loss"] - terms["reconstruction"] - terms.get("critic", 0)).item()
    assert penalty == pytest.approx((kl_weight * terms["kl"] + tc_weight * terms["tc"]).item(), abs=5e-3)
    assert model.posterior(x)[0].shape[1:] == ((40, 1) if variant == "wide" else (10, 4))


def test_factorvae_separates_discriminator_and_autoencoder_gradients():
    model = build_model(make_smoke_spec("factorvae", 3))
    terms = model(torch.rand(32, 3, 16, 16), sample_step_noise(model))
    assert find_modules_with_gradient(model, terms["critic"]) == {"critic"}
    assert find_modules_with_gradient(model, terms["tc"]) == {"down", "head"}
    assert find_modules_with_gradient(model, terms["loss"] - terms["critic"]) == {"down", "head", "stem", "up"}
    assert (model.get_adam_betas("critic.0.weight"), model.get_adam_betas("head.0.weight")) == (
        (0.5, 0.9),
        (0.9, 0.999),
    )


def test_discriminator_loss_has_gradient_for_saturated_wrong_logits():
    real_logits = torch.tensor([[-50.0, 50.0]], requires_grad=True)
    losses.discriminator_loss(real_logits, -real_logits.detach()).backward()
    assert real_logits.grad.tolist() == [[-0.5, 0.5]]


def test_sae_stage_depends_on_no_later_unit():
    model, inputs = build_model(make_smoke_spec("sae", 2)), []
    for stage in model.stages:
        stage.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    z = torch.randn(2, 12, 2, requires_grad=True)
    model.decode(z)
    for k, h in enumerate(inputs):
        [gradient] = torch.autograd.grad(h.square().sum(), z, retain_graph=True)
        assert gradient.abs().sum((0, 2)).nonzero().max() == k


def test_vct_concept_depends_on_no_other_prototype():
    model = build_model(make_smoke_spec("vct", 4))
    concepts = model.encode_tokens(torch.randint(16, (5, 4)))
    for unit in range(10):
        [gradient] = torch.autograd.grad(concepts[:, unit].sum(), model.tokenizer.prototypes, retain_graph=True)
        assert gradient.any(1).nonzero().flatten().tolist() == [unit]


def test_disentangling_loss_decodes_images_and_trains_only_tokenizer(monkeypatch):
    model, decoded_counts = build_model(make_smoke_spec("vct", 4)).train(), []
    model.frozen.codebook.normal_()
    model.frozen.decoder.register_forward_hook(lambda _, __, images: decoded_counts.append(len(images)))
    # Random tokens simulate the varying output of a trained VQ-VAE.
    monkeypatch.setattr(model.frozen, "find_nearest_codes", lambda e: torch.randint(16, e.shape[:2]))
    terms = model(torch.randint(16, (32, 4)), sample_step_noise(model))
    assert decoded_counts == [64] and not model.frozen.training
    assert math.log(1 + 9 / math.e) < terms["disentangling"] < 3
    assert find_modules_with_gradient(model, terms["disentangling"]) == {"tokenizer"}
    assert find_modules_with_gradient(model, terms["reconstruction"]) == {"tokenizer", "detokenizer"}


def test_disentangling_loss_is_minimal_when_only_swapped_unit_changes(monkeypatch):
    """The mocks make decoding and re-encoding lossless, with unit k equal to token k."""
    model = build_model(make_smoke_spec("vct", units=4))
    model.frozen.codebook.normal_()
    monkeypatch.setattr(model, "encode_tokens", lambda tokens: tokens[..., None].float())
    monkeypatch.setattr(model.detokenizer, "forward", lambda z: 100.0 * F.one_hot(z[..., 0].long(), 16))
    monkeypatch.setattr(model.frozen, "decode_to_images", lambda embeddings: embeddings)
    monkeypatch.setattr(model.frozen, "encode", lambda embeddings: embeddings)
    terms = model(torch.randint(16, (32, 4)), sample_step_noise(model))
    assert terms["disentangling"].item() == pytest.approx(math.log(1 + 3 / math.e))


def test_disentangling_loss_is_zero_for_identical_inputs():
    model = build_model(make_smoke_spec("vct"))
    terms = model(torch.zeros(32, 4, dtype=torch.long), sample_step_noise(model))
    terms["loss"].backward()
    assert terms["disentangling"] == 0 and model.tokenizer.prototypes.grad.isfinite().all()


def test_vct_prerequisite_spec_is_shared_only_within_split():
    base_prerequisite = VCT.get_prerequisite_spec(make_smoke_spec("vct"))
    assert base_prerequisite == VCT.get_prerequisite_spec(
        make_smoke_spec("vct", 32, seed=4, steps=7, learning_rate=0.1)
    )
    other_specs = [
        make_smoke_spec("vct", split_seed=1),
        make_smoke_spec("vct", split="range"),
        make_smoke_spec("vct", dataset="mpi3d-replica"),
    ]
    assert all(VCT.get_prerequisite_spec(spec).key != base_prerequisite.key for spec in other_specs)


def test_vqvae_codebook_gradient_is_divided_by_usage_count():
    model = build_model(VCT.get_prerequisite_spec(make_smoke_spec("vct"))).eval()
    x = torch.rand(1, 3, 16, 16)
    code_indices, embeddings = model.compute_tokens(x)[0], model.encode(x)[0].detach()
    [gradient] = torch.autograd.grad(model(x, {})["loss"], model.codebook)
    unscaled_loss = (model.codebook[code_indices] - embeddings).pow(4).sum(1).sqrt().mean()
    usage_counts = code_indices.bincount(minlength=16).clamp(min=1)[:, None]
    assert usage_counts.max() > 1
    torch.testing.assert_close(gradient, torch.autograd.grad(unscaled_loss, model.codebook)[0] / usage_counts)


def test_vqvae_commitment_loss_has_weight_one_half(monkeypatch):
    model, x = build_model(VCT.get_prerequisite_spec(make_smoke_spec("vct"))).eval(), torch.rand(2, 3, 16, 16)
    embeddings = model.encode(x).detach().requires_grad_()
    monkeypatch.setattr(model, "encode", lambda _: embeddings)
    terms = model(x, {})
    [actual] = torch.autograd.grad(terms["loss"] - terms["reconstruction"], embeddings)
    distance = (model.codebook[model.find_nearest_codes(embeddings)] - embeddings).pow(4).sum(-1).sqrt().mean()
    [expected] = torch.autograd.grad(0.5 * distance, embeddings)
    assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["sae", "vct"])
@pytest.mark.parametrize("profile", ["gpu", "paper"])
def test_full_size_models_run_forward_and_backward(family, profile):
    model = build_model(replace(make_spec(profile, family, 32), batch_size=2))
    x = torch.rand(2, 3, 64, 64)
    model(model.frozen.compute_tokens(x) if family == "vct" else x, sample_step_noise(model))["loss"].backward()
    assert all(w.grad.isfinite().all() for w in model.parameters() if w.requires_grad)
    assert model.decode_to_images(model.encode(x)).shape == x.shape
