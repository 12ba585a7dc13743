import numpy as np
import pytest

torch = pytest.importorskip("torch")

from jmod2.geometry.poses import OPTICAL_TO_BODY, make_pose  # noqa: E402
from jmod2.perception.prediction_cache import PredictionCache  # noqa: E402
from jmod2.sim.render import Renderer  # noqa: E402
from jmod2.sim.sensor import CAMERA  # noqa: E402
from jmod2.sim.textures import Textures  # noqa: E402
from jmod2.training.clips import render_clip  # noqa: E402
from jmod2.training.collision_head import compute_plane_index  # noqa: E402
from jmod2.training.generate import GENERATORS  # noqa: E402
from jmod2.training.refiner import LEVEL, compute_filled_log_depth  # noqa: E402
from jmod2.training.refiner_losses import RefinerBatch  # noqa: E402
from jmod2.training.traffic import Traffic  # noqa: E402


def render_forest_clip():
    rng = np.random.default_rng(0)
    traffic = Traffic(GENERATORS["forest"](rng, Textures()), rng, Textures())
    poses = [make_pose((0.3 * index, 0.1 * index, 2), np.eye(3)) @ OPTICAL_TO_BODY for index in range(6)]
    return render_clip(rng, traffic, Renderer(traffic.world, rng), CAMERA, poses, 0.1)


def test_a_clip_warps_its_prior_by_the_scenes_depth(monkeypatch):
    depths = []
    monkeypatch.setattr(PredictionCache, "store_prediction", lambda _, prediction, depth, *rest: depths.append(depth))
    samples = list(render_forest_clip())
    true_depth = np.exp(RefinerBatch(*samples[-1]).log_depth.astype(float))
    assert np.median((depths[-1] / true_depth)[true_depth < 20]) == pytest.approx(1, abs=0.25)


def test_a_scaled_scene_keeps_its_depth_errors_and_planes():
    batch = RefinerBatch(*torch.utils.data.default_collate([list(render_forest_clip())[-1]] * 7))
    batch.features[:, LEVEL] -= 1
    batch.scale_scenes()
    assert len(batch.spacing.unique(dim=0)) == 5
    errors = (compute_filled_log_depth(batch.features.float())[:, 0] - batch.log_depth).clamp(-9, 9)
    torch.testing.assert_close(errors, errors[:1].expand_as(errors), atol=0.01, rtol=0)
    indices = compute_plane_index(batch.nearest_inverse_depth[:, None].float(), batch.spacing)
    torch.testing.assert_close(indices, indices[:1].expand_as(indices), atol=0.05, rtol=0)
