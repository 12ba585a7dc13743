import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jmod2 import InputError
from jmod2.geometry.poses import get_quaternion, pose_from_quaternion


def test_quaternion_conversions_match_scipy():
    half_turns = Rotation.from_rotvec(np.pi * np.eye(3))
    for rotation in (*Rotation.from_quat(np.random.default_rng(0).normal(size=(30, 4))), *half_turns):
        pose = pose_from_quaternion((1, 2, 3), 1.05 * rotation.as_quat())
        assert pose[:3, :3] == pytest.approx(rotation.as_matrix(), abs=1e-12)
        assert get_quaternion(pose) == pytest.approx(Rotation.from_matrix(pose[:3, :3]).as_quat(), abs=1e-12)


@pytest.mark.parametrize(("x", "w"), [(np.nan, 1), (np.inf, 1), (0, np.nan), (0, 0), (0, 1.2)])
def test_an_invalid_position_or_quaternion_is_refused(x, w):
    with pytest.raises(InputError, match="finite position and a quaternion of length 1"):
        pose_from_quaternion((x, 0, 0), (0, 0, 0, w))
