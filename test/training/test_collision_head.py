import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from jmod2 import Camera  # noqa: E402
from jmod2.perception.collision_risk import COLLISION_RADIUS, RISK_DEPTHS  # noqa: E402
from jmod2.perception.inference import get_focal_ratio  # noqa: E402
from jmod2.perception.stereo.plane_sweep import PlaneSpacing  # noqa: E402
from jmod2.training.collision_head import compute_slab_probabilities, find_collisions  # noqa: E402


@pytest.mark.parametrize("seed", range(4))
def test_collision_labels_agree_with_euclidean_distances(seed):
    rng = np.random.default_rng(seed)
    camera = Camera.from_hfov(256, 160, rng.uniform(0.9, 1.2))
    depths = np.full((40, 64), np.inf)
    cells = rng.integers(10, 30, 5), rng.integers(20, 44, 5)
    depths[cells] = rng.uniform(2.5, 5, 5)
    surfaces = camera.with_size(64, 40).compute_rays()[cells] * depths[cells][:, None]
    points = camera.with_size(32, 20).compute_rays() * RISK_DEPTHS[:, None, None, None]
    distances = np.linalg.norm(points[..., None, :] - surfaces, axis=-1).min(axis=-1)
    log_focal_ratio = torch.tensor([math.log(get_focal_ratio(camera))])
    is_collision = find_collisions(torch.from_numpy(1 / depths[None]), log_focal_ratio, COLLISION_RADIUS)[0].numpy()
    assert is_collision[distances < 0.8 * COLLISION_RADIUS].all()
    assert 0 < distances[is_collision].max() < 1.8 * COLLISION_RADIUS


@pytest.mark.parametrize("plane", [17, 20, 23])
def test_a_surface_lies_in_the_slabs_around_its_depth(plane):
    spacing = PlaneSpacing.from_median(0.1)
    probabilities = torch.zeros((1, 32, 2, 2))
    probabilities[:, plane] = 1
    slabs = compute_slab_probabilities(probabilities, torch.tensor([spacing])).ravel().numpy()
    assert np.average(RISK_DEPTHS, weights=slabs) == pytest.approx(1 / spacing.to_inverse_depth(plane), abs=0.2)
