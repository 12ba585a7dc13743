"""The requests to MoveIt, against the mock's checks, and the files for MoveIt and RViz."""

import numpy as np
import pytest
import yaml
from mock_move_group import COLLISION_RADIUS, WALL, find_rejection_cause, list_invalid_requests, make_request
from visualization_msgs.msg import Marker

from jmod2.geometry.camera import Camera
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import OCCUPIED
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_ros.conversions import make_header
from jmod2_ros.markers import make_cuboid_markers, make_obstacle_markers
from jmod2_ros.moveit import find_clear_start
from support import ROOT, list_voxel_centres


@pytest.mark.parametrize(("cause", "plan_request"), list_invalid_requests().items())
def test_the_mock_rejects_an_invalid_request(cause, plan_request):
    assert find_rejection_cause(plan_request.motion_plan_request, WALL) == cause


@pytest.mark.parametrize(("start", "goal"), [((0.0, 0.0, 2.0), (10.0, 0.0, 2.0)), ((0.0, 0.0, 0.4), (300.0, 9.0, 4.0))])
def test_the_planners_request_is_valid_also_outside_the_altitude_limits(start, goal):
    assert find_rejection_cause(make_request(start, goal).motion_plan_request, WALL) is None


def test_a_request_does_not_make_move_group_wait_for_joint_states():
    assert not make_request().motion_plan_request.start_state.is_diff


@pytest.mark.parametrize(("x", "max_displacement"), [(3.0, 0.0), (4.1, 0.5), (4.6, 1.0)])
def test_a_start_inside_the_padding_is_moved_out_on_its_own_side_of_the_obstacle(x, max_displacement):
    field = DistanceField(0.2, 1.6)
    field.assume_label(list_voxel_centres(*WALL), OCCUPIED)
    start = x, 0.0, 2.0
    clearance = float(field.query_points(np.array(start))[0])
    constraints = PathConstraints(COLLISION_RADIUS, (-9.0, -9.0, 1.5), (20.0, 9.0, 4.0), start, clearance)
    clear_start = find_clear_start(field.view, constraints, start)
    assert find_rejection_cause(make_request(clear_start).motion_plan_request, WALL) is None
    assert np.linalg.norm(np.subtract(clear_start, start)) <= max_displacement + 1e-9


def test_the_parameter_file_for_the_cloud_equals_the_sensor_configuration():
    parameters, sensors = (
        yaml.safe_load((ROOT / "config" / "moveit" / name).read_text())
        for name in ("point_cloud.yaml", "sensors_3d.yaml")
    )
    assert parameters == {"/**": {"ros__parameters": sensors}}


def test_markers_start_by_deleting_every_namespace():
    """RViz deletes only the marker's own namespace, unless that is empty."""
    header = make_header(0, "odom")
    for message in make_obstacle_markers([], Camera.from_hfov(64, 40, 1.4), header), make_cuboid_markers([], header):
        assert (message.markers[0].action, message.markers[0].ns) == (Marker.DELETEALL, "")
