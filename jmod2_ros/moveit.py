"""MoveIt: our map into its planning scene, and its paths for the executive."""

import math
import sys
import time
from typing import Any

import numpy as np
from geometry_msgs.msg import Transform, Vector3
from moveit_msgs.msg import Constraints, JointConstraint, MoveItErrorCodes
from moveit_msgs.srv import ApplyPlanningScene, GetMotionPlan
from octomap_msgs.msg import Octomap
from std_msgs.msg import Header

from jmod2.io.messages import vector_from_message
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.points import Point
from jmod2_planner.mapping.distance_field import DistanceFieldView
from jmod2_planner.planning.global_planner import REPLAN_ITERATIONS
from jmod2_planner.planning.path_cost import PathConstraints, compute_path_cost
from jmod2_planner.planning.polyline import to_point
from jmod2_planner.planning.shortcutting import MAX_VERTICES
from jmod2_ros.conversions import make_header, make_vector
from jmod2_ros.node import ConfiguredNode

JOINT_VARIABLES = "trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z", "rot_w"
POSITION_TOLERANCE = 1e-3  # m
# MoveIt samples each component of the goal's quaternion on its own, and rejects a sample whose norm is not 1.
QUATERNION_TOLERANCE = sys.float_info.epsilon
MIN_PLANNING_TIME = 0.5  # s
MAX_PLANNING_TIME = 4.0  # s
SERVICE_TIMEOUT = MAX_PLANNING_TIME + 4.0  # s
WORKSPACE_MARGIN = 15.0  # m around the start and the goal
ESCAPE_RADII = np.arange(0.25, 2.1, 0.25)  # m from a start inside the padding at which a clear position is searched for
ESCAPE_HEADINGS = np.linspace(0, math.tau, 16, endpoint=False)  # rad
_ESCAPE_OFFSETS = [
    (radius * math.cos(heading), radius * math.sin(heading), 0.0)
    for radius in ESCAPE_RADII
    for heading in ESCAPE_HEADINGS
]


def find_clear_start(field: DistanceFieldView, constraints: PathConstraints, start: Point) -> Point:
    """`start`, or the nearest reachable position outside the padding: MoveIt rejects a start that is in collision."""
    strict_constraints = constraints._replace(start_clearance=constraints.padding, trusted_range=math.inf)
    for position in (start, *np.clip(np.add(start, _ESCAPE_OFFSETS), constraints.lower, constraints.upper)):
        is_clear = compute_path_cost(field, strict_constraints, np.array([position, position])) < math.inf
        if is_clear and compute_path_cost(field, constraints, np.array([start, position])) < math.inf:
            return to_point(np.asarray(position))
    return start


def make_plan_request(
    group: str, joint: str, header: Header, constraints: PathConstraints, start: Point, goal: Point
) -> GetMotionPlan.Request:
    """A request to move the floating `joint` from `start` to `goal`."""
    request = GetMotionPlan.Request()
    plan = request.motion_plan_request
    plan.group_name = group
    plan.num_planning_attempts = 1
    plan.allowed_planning_time = MIN_PLANNING_TIME

    endpoints = np.array([start, goal])
    lower = np.maximum(endpoints.min(axis=0) - WORKSPACE_MARGIN, constraints.lower)
    upper = np.minimum(endpoints.max(axis=0) + WORKSPACE_MARGIN, constraints.upper)
    workspace = plan.workspace_parameters
    workspace.header = header
    workspace.min_corner = make_vector(Vector3, np.minimum(lower, endpoints.min(axis=0)) - POSITION_TOLERANCE)
    workspace.max_corner = make_vector(Vector3, np.maximum(upper, endpoints.max(axis=0)) + POSITION_TOLERANCE)

    # With `start_state.is_diff`, move_group waits 1 s for `joint_states`, which a floating joint never has.
    state = plan.start_state.multi_dof_joint_state
    state.header = header
    state.joint_names = [joint]
    state.transforms = [Transform(translation=make_vector(Vector3, start))]

    tolerances = 3 * [POSITION_TOLERANCE] + 4 * [QUATERNION_TOLERANCE]
    joint_constraints = [
        JointConstraint(
            joint_name=f"{joint}/{name}",
            position=value,
            tolerance_above=tolerance,
            tolerance_below=tolerance,
            weight=1.0,
        )
        for name, value, tolerance in zip(JOINT_VARIABLES, (*goal, 0.0, 0.0, 0.0, 1.0), tolerances, strict=True)
    ]
    plan.goal_constraints = [Constraints(joint_constraints=joint_constraints)]
    return request


def make_scene_request(octomap: Octomap) -> ApplyPlanningScene.Request:
    """A request that replaces the scene's map, and nothing else in it."""
    request = ApplyPlanningScene.Request()
    request.scene.is_diff = True
    request.scene.robot_state.is_diff = True
    request.scene.world.octomap.header = octomap.header
    request.scene.world.octomap.octomap = octomap
    return request


class AsyncServiceClient:
    """A non-blocking service client with one request in progress at a time."""

    def __init__(self, node: ConfiguredNode[Any], service_type: type, service: str) -> None:
        self._node = node
        self._client = node.create_client(service_type, service)
        self._request_time = 0.0
        self._future: Any = None

    def poll_response(self) -> Any:
        """The response, once, if it has arrived."""
        future = self._future
        if future and (future.done() or time.monotonic() - self._request_time > SERVICE_TIMEOUT):
            self._future = None
            self._client.remove_pending_request(future)
            return future.result()
        return None

    @property
    def is_ready(self) -> bool:
        if not self._client.service_is_ready():
            self._node.warn_throttled(
                f"Waiting for move_group on {self._node.resolve_service_name(self._client.srv_name)}"
            )
            return False
        return self._future is None

    def send_request(self, request: Any) -> None:
        self._future = self._client.call_async(request)
        self._request_time = time.monotonic()


class PlanningSceneUpdater(AsyncServiceClient):
    def __init__(self, node: ConfiguredNode[Any]) -> None:
        super().__init__(node, ApplyPlanningScene, "apply_planning_scene")

    def send_map(self, octomap: Octomap) -> None:
        if (response := self.poll_response()) and not response.success:
            self._node.warn_throttled("move_group did not accept the map.")
        if self.is_ready:
            self.send_request(make_scene_request(octomap))


class MoveItSearch(AsyncServiceClient):
    """A `PathSearch`. It returns no path until MoveIt's has arrived, and the executive checks that against our map."""

    def __init__(self, node: ConfiguredNode[Any], group: str, joint: str) -> None:
        super().__init__(node, GetMotionPlan, "plan_kinematic_path")
        self._group = group
        self._joint = joint
        self._planning_time = MIN_PLANNING_TIME

    def __call__(
        self,
        field: DistanceFieldView,
        constraints: PathConstraints,
        start: Point,
        goal: Point,
        iterations: int,
        seed: int,
    ) -> Array:
        response = self.poll_response()
        if response and (plan := response.motion_plan_response).error_code.val != MoveItErrorCodes.SUCCESS:
            self._node.warn_throttled(f"MoveIt found no path: its error code is {plan.error_code.val}.")
            # Each request starts a new search, so a detour that takes longer than one request would never be found.
            self._planning_time = min(2 * self._planning_time, MAX_PLANNING_TIME)
        elif response:
            self._planning_time = max(self._planning_time / 2, MIN_PLANNING_TIME)
            waypoints = plan.trajectory.multi_dof_joint_trajectory.points
            positions = [
                vector_from_message(waypoint.transforms[0].translation) for waypoint in waypoints if waypoint.transforms
            ]
            points = np.reshape(positions, (-1, 3))
            if len(points) and np.isfinite(points).all() and np.linalg.norm(points[-1] - goal) < constraints.padding:
                # The vehicle has moved since the request.
                remainder = points[np.linalg.norm(points - start, axis=1).argmin() + 1 : -1]
                subsampled = remainder[:: 2 * len(remainder) // MAX_VERTICES + 1]
                return np.vstack([start, subsampled.clip(constraints.lower, constraints.upper), goal])
        # As in the paper, a path is requested only when the current one is blocked.
        if iterations > REPLAN_ITERATIONS and self.is_ready:
            header = make_header(self._node.now, self._node.world_frame)
            clear_start = find_clear_start(field, constraints, start)
            request = make_plan_request(self._group, self._joint, header, constraints, clear_start, goal)
            request.motion_plan_request.allowed_planning_time = self._planning_time
            self.send_request(request)
        return np.empty((0, 3))
