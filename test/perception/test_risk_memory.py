import numpy as np
import pytest

from jmod2 import Camera
from jmod2.geometry.poses import make_pose
from jmod2.geometry.vectors import make_rotation
from jmod2.perception.risk_memory import RiskMemory
from jmod2_planner.mapping.scan import HIGH_RISK, LOW_RISK, MEDIUM_RISK

CAMERA = Camera.from_hfov(256, 160, 1.42)
POINT = np.float32([[0.5, 0, 4]])
VALID_CELLS = np.ones((40, 64), bool)
PITCHED_UP = make_pose(np.zeros(3), make_rotation(np.array([0.45, 0, 0])))


def create_memory(risk_type=MEDIUM_RISK):
    memory = RiskMemory(CAMERA)
    memory.merge_points(POINT, np.uint8([risk_type]), VALID_CELLS, np.eye(4), 0.0)
    return memory


def observe_no_risk(memory, pose, stamp, is_valid=VALID_CELLS):
    return memory.merge_points(POINT[:0], np.uint8([]), is_valid, pose, stamp)


@pytest.mark.parametrize(
    ("risk_type", "pose", "is_valid", "expected"),
    [
        (MEDIUM_RISK, np.eye(4), VALID_CELLS, 1),
        (MEDIUM_RISK, PITCHED_UP, VALID_CELLS, 7),
        (MEDIUM_RISK, np.eye(4), ~VALID_CELLS, 7),
        (LOW_RISK, np.eye(4), VALID_CELLS, 0),
        (LOW_RISK, PITCHED_UP, VALID_CELLS, 3),
        (HIGH_RISK, PITCHED_UP, VALID_CELLS, 0),
    ],
)
def test_a_risk_is_repeated_in_fewer_frames_if_they_show_its_point(risk_type, pose, is_valid, expected):
    memory = create_memory(risk_type)
    assert sum(len(observe_no_risk(memory, pose, 0.1 * index, is_valid)[0]) for index in range(1, 12)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_a_repeated_point_keeps_its_position_in_the_world(seed):
    rng = np.random.default_rng(seed)
    pose = make_pose(rng.normal(0, 3, 3), make_rotation(rng.normal(0, 1, 3)))
    points, _ = observe_no_risk(create_memory(), pose, 0.1)
    assert points @ pose[:3, :3].T + pose[:3, 3] == pytest.approx(POINT, abs=1e-5)


def test_discarded_points_are_not_repeated():
    memory = create_memory()
    memory.discard_points()
    assert not len(observe_no_risk(memory, PITCHED_UP, 0.1)[0])
