"""Code values of the baselines that need no training."""

import numpy as np
import pytest
import torch
from conftest import make_smoke_spec
from sklearn.decomposition import PCA

from vecstudy.models import build_model
from vecstudy.models.base import to_float

FACTOR_SIZES = (4, 3, 5)
FACTORS = torch.tensor(np.indices(FACTOR_SIZES).reshape(3, -1).T)


def make_ideal_codes(variant, vector_size, is_test):
    return build_model(make_smoke_spec("ideal", vector_size, variant=variant)).from_factors(
        FACTORS, FACTOR_SIZES, is_test
    )


def test_pixel_pca_assigns_leading_components_to_units_round_robin():
    torch.manual_seed(0)
    signal = (torch.randn(400, 6) * 0.7 ** torch.arange(6)) @ torch.randn(6, 768)
    images = (128 + 12 * signal + torch.randn(400, 768)).clamp(0, 255).byte().view(400, 16, 16, 3)
    model = build_model(make_smoke_spec("ae", 2, variant="pixel-pca", units=3))
    model.fit(images)

    components = PCA(6, svd_solver="full").fit_transform(to_float(images).flatten(1).numpy())
    expected = np.stack([components[:, :3], components[:, 3:]], -1)
    actual = model.encode(to_float(images))
    np.testing.assert_allclose(actual.abs(), np.abs(expected), atol=0.01)  # an axis has an arbitrary sign
    assert (model.decode_to_images(actual) - to_float(images)).abs().mean() < 2 / 255


@pytest.mark.parametrize("vector_size", [1, 4])
def test_shifted_codes_use_different_affine_maps_for_train_and_test_rows(vector_size):
    exact = make_ideal_codes("exact", vector_size, False).flatten()
    coefficients = []
    for is_test in (False, True):
        shifted = make_ideal_codes("shifted", vector_size, is_test).flatten()
        coefficients.append(np.polyfit(exact, shifted, 1))
        np.testing.assert_allclose(np.polyval(coefficients[-1], exact), shifted, atol=1e-5)
    assert np.abs(coefficients[0] - coefficients[1]).min() > 0.01


@pytest.mark.parametrize("variant", ["exact", "mixed"])
def test_exact_and_mixed_codes_are_equal_for_train_and_test_rows(variant):
    assert torch.equal(make_ideal_codes(variant, 4, False), make_ideal_codes(variant, 4, True))
