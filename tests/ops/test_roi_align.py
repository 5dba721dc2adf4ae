import jax
import numpy as np
import pytest

from drjax.ops import roi_align as module


@pytest.fixture(params=["products", "gathers"])
def roi_align(request, monkeypatch):
    limit = np.inf if request.param == "products" else 0
    monkeypatch.setattr(module, "_MAX_VALUES_FOR_PRODUCTS", limit)
    return module.roi_align


@pytest.mark.parametrize(("size", "scale", "samples"), [(4, 0.25, 2), (3, 1.0, 1)])
def test_values_and_gradients_match_torchvision(roi_align, size, scale, samples):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    rng = np.random.default_rng(0)
    features = rng.normal(size=(9, 13, 3)).astype(np.float32)
    # Some boxes are far smaller than a cell, and some reach well outside the map.
    corners = rng.uniform(-4, 13, (40, 2))
    boxes = np.float32(np.hstack([corners, corners + rng.uniform(0, 3, (40, 2)) ** 2]) / scale)
    cotangent = rng.normal(size=(40, size, size, 3)).astype(np.float32)

    @jax.jit
    def pool(x):
        return roi_align(x, boxes, size=size, spatial_scale=scale, sampling_ratio=samples)

    pooled, pull_back = jax.vjp(pool, features)

    tensor = torch.tensor(features, requires_grad=True)
    expected = torchvision.ops.roi_align(
        tensor.permute(2, 0, 1)[None], [torch.tensor(boxes)], size, scale, samples, aligned=True
    ).permute(0, 2, 3, 1)
    expected.backward(torch.tensor(cotangent))
    np.testing.assert_allclose(pooled, expected.detach(), atol=2e-5)
    np.testing.assert_allclose(pull_back(cotangent)[0], tensor.grad, atol=1e-4)


def test_a_box_on_the_cell_edges_copies_its_cells(roi_align):
    features = np.arange(20, dtype=np.float32).reshape(4, 5, 1)
    pooled = roi_align(features, np.array([[2.0, 1, 4, 3]]), size=2, sampling_ratio=1)
    np.testing.assert_allclose(pooled[0], features[1:3, 2:4])


def test_adaptive_sampling_is_refused():
    with pytest.raises(ValueError, match="sampling_ratio"):
        module.roi_align(np.zeros((2, 2, 1)), np.zeros((1, 4)), size=2, sampling_ratio=-1)
