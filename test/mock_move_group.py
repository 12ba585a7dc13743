"""The checks by which move_group 2.12 rejects a request, for the robot of config/moveit."""

import math
import sys

import numpy as np
from moveit_msgs.srv import GetMotionPlan

from jmod2.io.messages import vector_from_message
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_ros.conversions import make_header
from jmod2_ros.moveit import make_plan_request

WALL = (5, -3, 0), (5.4, 3, 6)
FAILURE = 99999
COLLISION_RADIUS = 1.0  # m
MAX_SQUARED_NORM_ERROR = 10 * sys.float_info.epsilon
VARIABLES = [f"virtual_joint/{name}" for name in ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z", "rot_w")]


def find_rejection_cause(request, obstacle):
    """Why a `MotionPlanRequest` fails in a scene with one box, given by two corners; or else None."""
    state = request.start_state.multi_dof_joint_state
    joints = {joint.joint_name: joint for joint in request.goal_constraints[0].joint_constraints}
    if request.group_name != "mav":
        return "unknown_group"
    goal, tolerances = np.transpose(
        [(joints[name].position, max(joints[name].tolerance_above, joints[name].tolerance_below)) for name in VARIABLES]
    )
    # Each variable is sampled on its own, and the quaternion is not normalized.
    if abs(np.sum((np.abs(goal[3:]) + tolerances[3:]) ** 2) - 1) > MAX_SQUARED_NORM_ERROR:
        return "invalid_quaternion"
    endpoints = np.array([vector_from_message(state.transforms[0].translation), goal[:3]])
    workspace = request.workspace_parameters
    lower = vector_from_message(workspace.min_corner)
    upper = vector_from_message(workspace.max_corner)
    if (endpoints != endpoints.clip(lower, upper)).any():
        return "outside_workspace"
    if np.linalg.norm(endpoints - endpoints.clip(*obstacle), axis=1).min() < COLLISION_RADIUS:
        return "in_collision"
    return None


def reject_invalid_requests(plan_motion, obstacle):
    """A callback for `plan_kinematic_path` that passes only valid requests to `plan_motion`."""

    def handle_request(request, response):
        if not find_rejection_cause(request.motion_plan_request, obstacle):
            return plan_motion(request, response)
        failure = GetMotionPlan.Response()
        failure.motion_plan_response.error_code.val = FAILURE
        return failure

    return handle_request


def make_request(start=(0.0, 0.0, 2.0), goal=(10.0, 0.0, 2.0), group="mav"):
    """The planner's request, for altitudes from 1.5 m to 4 m."""
    constraints = PathConstraints(COLLISION_RADIUS, (-1e3, -1e3, 1.5), (1e3, 1e3, 4.0), start, math.inf)
    return make_plan_request(group, "virtual_joint", make_header(0, "odom"), constraints, start, goal)


def list_invalid_requests():
    """A request for each cause of a rejection, in a scene with `WALL`."""
    requests = {
        "unknown_group": make_request(group="arm"),
        "invalid_quaternion": make_request(),
        "outside_workspace": make_request(),
        "in_collision": make_request(start=(4.2, 0.0, 2.0)),
    }
    for joint in requests["invalid_quaternion"].motion_plan_request.goal_constraints[0].joint_constraints:
        joint.tolerance_above = 1e-3
        joint.tolerance_below = 1e-3
    requests["outside_workspace"].motion_plan_request.workspace_parameters.min_corner.x = 1.0
    return requests
