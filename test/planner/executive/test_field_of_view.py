import math

import numpy as np
import pytest

from executive_rig import Rig, compute_speeds, make_snapshot
from jmod2.geometry.camera import Camera
from jmod2_planner import FieldOfView
from jmod2_planner.trajectory.samples import ACCELERATION, VELOCITY, YAW
from support import make_camera_pose

GRAVITY = 9.81  # m/s²


def fly_with_lens(degrees, *goals):
    """Returns the field of view of a 16:10 camera, and the samples of a flight that are faster than 1 m/s."""
    field_of_view = FieldOfView.from_camera(Camera.from_hfov(320, 200, math.radians(degrees)))
    rig = Rig(make_snapshot(((15, -8, 0), (15.4, 1, 7))))
    rig.executive.set_field_of_view(field_of_view)
    track = rig.set_goals(*goals).run_for(40)
    assert rig.executive.status == "arrived"
    return field_of_view, track[compute_speeds(track) > 1]


@pytest.mark.parametrize(("roll", "expected"), [(0, (90, 53.13)), (math.pi, (90, 53.13)), (math.pi / 2, (53.13, 90))])
def test_the_angles_follow_the_intrinsics_and_the_mount(roll, expected):
    camera = Camera(400, 200, fx=200.0, fy=200.0, cx=199.5, cy=99.5)
    angles = FieldOfView.from_camera(camera, make_camera_pose((0, 0, 2), yaw=1.0, pitch=0.2, roll=roll))
    assert np.degrees(angles) == pytest.approx(expected, abs=0.01)


def test_an_offset_principal_point_counts_by_its_nearer_edge():
    camera = Camera(400, 200, fx=100.0, fy=100.0, cx=299.5, cy=99.5)
    assert FieldOfView.from_camera(camera).horizontal == pytest.approx(math.pi / 2)


@pytest.mark.parametrize("degrees", [50, 65, 81.5])
def test_the_course_stays_in_view_on_leaving_for_a_goal_to_the_side(degrees):
    field_of_view, samples = fly_with_lens(degrees, (0, 6, 2), (25, -4, 2))
    east, north, _ = samples[:, VELOCITY].T
    assert np.arccos(np.cos(samples[:, YAW] - np.arctan2(north, east))).max() < field_of_view.horizontal / 2


@pytest.mark.parametrize("degrees", [50, 65, 81.5])
def test_forward_acceleration_keeps_the_horizon_in_view(degrees):
    field_of_view, samples = fly_with_lens(degrees, (14, 5, 2))
    headings = np.c_[np.cos(samples[:, YAW]), np.sin(samples[:, YAW])]
    forward_accelerations = (samples[:, ACCELERATION][:, :2] * headings).sum(axis=1)
    assert math.atan(forward_accelerations.max() / GRAVITY) < field_of_view.vertical / 2


def test_a_lens_wider_than_the_reference_changes_no_setpoint():
    assert np.array_equal(fly_with_lens(120, (25, -4, 3))[1], fly_with_lens(81.5, (25, -4, 3))[1])
