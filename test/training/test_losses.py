import pytest

torch = pytest.importorskip("torch")

from jmod2.training.losses import compute_depth_loss, compute_detection_loss  # noqa: E402
from support import CAMERA  # noqa: E402

RAYS = torch.tensor(CAMERA.with_size(32, 20).compute_rays()).permute(2, 0, 1)[None].float()
WALL, ALL = torch.zeros(1, 20, 32), torch.ones(1, 20, 32, dtype=torch.bool)


def test_a_wrong_scale_costs_half_its_square():
    assert compute_depth_loss(WALL + 0.4, WALL, ALL, RAYS) == pytest.approx(0.08, abs=1e-5)


def test_a_rough_surface_costs_more_than_one_step_of_the_same_height():
    noisy, stepped = WALL.clone(), WALL.clone()
    noisy[..., ::2], stepped[..., :16] = 0.1, 0.1
    assert compute_depth_loss(noisy, WALL, ALL, RAYS) > compute_depth_loss(stepped, WALL, ALL, RAYS) + 0.005


def test_the_detection_loss_worked_by_hand():
    truth = torch.zeros(1, 1, 2, 7)
    truth[0, 0, 0] = torch.tensor([0.5, 0.5, 0.2, 0.2, 1, 0.4, 0.1])
    assert compute_detection_loss(truth + 0.1, truth) == pytest.approx(0.01 * (4 * 0.25 + 5 + 1.5 + 1.25 + 1), rel=1e-4)
