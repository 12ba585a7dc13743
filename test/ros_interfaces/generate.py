"""Generate the ROS message packages that have no wheels, into the running virtual environment."""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PARALLEL_BUILD_COUNT = 4
HEADER = "std_msgs/Header header"
JOINT_LIMITS = "position", "tolerance_above", "tolerance_below", "weight"
TIMESTAMP = "uint64 timestamp"
PX4_CONTROLS = "manual auto offboard position velocity altitude climb_rate attitude rates allocation"
ACTION_ERROR = "uint16 error_code", "string error_msg"


def list_fields(field_type, names):
    return [f"{field_type} {name}" for name in names.split()]


PACKAGES = {
    "tf2_msgs": {"TFMessage": ["geometry_msgs/TransformStamped[] transforms"]},
    "octomap_msgs": {
        "Octomap": [HEADER, "bool binary", "string id", "float64 resolution", "int8[] data"],
        "OctomapWithPose": [HEADER, "geometry_msgs/Pose origin", "Octomap octomap"],
    },
    "geographic_msgs": {"GeoPoint": ["float64 latitude", "float64 longitude", "float64 altitude"]},
    "mavros_msgs": {
        "State": [
            HEADER,
            "bool connected",
            "bool armed",
            "bool guided",
            "bool manual_input",
            "string mode",
            "uint8 system_status",
        ],
        "ExtendedState": [HEADER, "uint8 vtol_state", "uint8 landed_state"],
        # Only the fields that jmod2 uses.
        "HomePosition": [HEADER, "geographic_msgs/GeoPoint geo", "geometry_msgs/Point position"],
        "PositionTarget": [
            *(HEADER, "uint16 type_mask", "geometry_msgs/Point position", "geometry_msgs/Vector3 velocity"),
        ],
        "Waypoint": ["uint16 command", "float32 param1", "float64 x_lat", "float64 y_long"],
        "WaypointList": ["Waypoint[] waypoints"],
    },
    # Only the fields that jmod2 uses. The real package has many more.
    "moveit_msgs": {
        "JointConstraint": ["string joint_name", *(f"float64 {name}" for name in JOINT_LIMITS)],
        "Constraints": ["JointConstraint[] joint_constraints"],
        "MoveItErrorCodes": ["int32 val", "int32 SUCCESS=1"],
        "WorkspaceParameters": [HEADER, "geometry_msgs/Vector3 min_corner", "geometry_msgs/Vector3 max_corner"],
        "RobotState": ["sensor_msgs/MultiDOFJointState multi_dof_joint_state", "bool is_diff"],
        "RobotTrajectory": ["trajectory_msgs/MultiDOFJointTrajectory multi_dof_joint_trajectory"],
        "MotionPlanRequest": [
            *("WorkspaceParameters workspace_parameters", "RobotState start_state", "Constraints[] goal_constraints"),
            *("string group_name", "int32 num_planning_attempts", "float64 allowed_planning_time"),
        ],
        "MotionPlanResponse": ["RobotTrajectory trajectory", "MoveItErrorCodes error_code"],
        "PlanningSceneWorld": ["octomap_msgs/OctomapWithPose octomap"],
        "PlanningScene": ["RobotState robot_state", "PlanningSceneWorld world", "bool is_diff"],
        "GetMotionPlan": ["MotionPlanRequest motion_plan_request", "---", "MotionPlanResponse motion_plan_response"],
        "ApplyPlanningScene": ["PlanningScene scene", "---", "bool success"],
    },
    # As on Jazzy.
    "nav2_msgs": {
        "MissedWaypoint": ["uint32 index", "geometry_msgs/PoseStamped goal", "uint16 error_code"],
        "NavigateToPose": [
            *("geometry_msgs/PoseStamped pose", "string behavior_tree", "---", *ACTION_ERROR, "---"),
            "geometry_msgs/PoseStamped current_pose",
            *list_fields("builtin_interfaces/Duration", "navigation_time estimated_time_remaining"),
            *("int16 number_of_recoveries", "float32 distance_remaining"),
        ],
        "FollowWaypoints": [
            *("uint32 number_of_loops", "uint32 goal_index", "geometry_msgs/PoseStamped[] poses", "---"),
            *("MissedWaypoint[] missed_waypoints", *ACTION_ERROR, "---", "uint32 current_waypoint"),
        ],
    },
    # As in PX4 1.18, with every field, so that they match the firmware on the wire.
    "px4_msgs": {
        "VehicleOdometry": [
            *(TIMESTAMP, "uint64 timestamp_sample", "uint8 pose_frame", "float32[3] position", "float32[4] q"),
            "uint8 velocity_frame",
            *list_fields("float32[3]", "velocity angular_velocity"),
            *list_fields("float32[3]", "position_variance orientation_variance velocity_variance"),
            *("uint8 reset_counter", "int8 quality", "uint32 MESSAGE_VERSION=0"),
        ],
        "VehicleControlMode": [
            TIMESTAMP,
            *list_fields("bool", "flag_armed flag_multicopter_position_control_enabled"),
            *(f"bool flag_control_{name}_enabled" for name in PX4_CONTROLS.split()),
        ],
        "VehicleLandDetected": [
            TIMESTAMP,
            *list_fields("bool", "freefall ground_contact maybe_landed landed in_ground_effect in_descend"),
            *list_fields("bool", "has_low_throttle vertical_movement horizontal_movement rotational_movement"),
            *list_fields("bool", "close_to_ground_or_skipped_check at_rest"),
            "uint32 MESSAGE_VERSION=0",
        ],
        "HomePosition": [
            *(TIMESTAMP, "float64 lat", "float64 lon", *list_fields("float32", "alt x y z roll pitch yaw")),
            *list_fields("bool", "valid_alt valid_hpos valid_lpos manual_home"),
            *("uint32 update_count", "uint32 MESSAGE_VERSION=1"),
        ],
        "OffboardControlMode": [
            TIMESTAMP,
            *list_fields("bool", "position velocity acceleration attitude body_rate thrust_and_torque direct_actuator"),
        ],
        "ObstacleDistance": [
            *(TIMESTAMP, "uint8 frame", "uint8 sensor_type", "uint16[72] distances", "float32 increment"),
            *("uint16 min_distance", "uint16 max_distance", "float32 angle_offset", "uint8 MAV_FRAME_BODY_FRD=12"),
        ],
        "TrajectorySetpoint": [
            *(TIMESTAMP, *list_fields("float32[3]", "position velocity acceleration jerk")),
            *("float32 yaw", "float32 yawspeed", "uint32 MESSAGE_VERSION=0"),
        ],
    },
    "vision_msgs": {
        "Point2D": ["float64 x", "float64 y"],
        "Pose2D": ["Point2D position", "float64 theta"],
        "BoundingBox2D": ["Pose2D center", "float64 size_x", "float64 size_y"],
        "ObjectHypothesis": ["string class_id", "float64 score"],
        "ObjectHypothesisWithPose": ["ObjectHypothesis hypothesis", "geometry_msgs/PoseWithCovariance pose"],
        "Detection2D": [HEADER, "ObjectHypothesisWithPose[] results", "BoundingBox2D bbox", "string id"],
        "BoundingBox3D": ["geometry_msgs/Pose center", "geometry_msgs/Vector3 size"],
        "Detection3D": [HEADER, "ObjectHypothesisWithPose[] results", "BoundingBox3D bbox", "string id"],
        "Detection3DArray": [HEADER, "Detection3D[] detections"],
        "Detection2DArray": [HEADER, "Detection2D[] detections"],
    },
}
CMAKE = """cmake_minimum_required(VERSION 3.20)
project({name})
find_package(Python3 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
# Every dependency repeats that search, which starts dozens of interpreters. An empty module keeps the first result.
file(TOUCH ${{CMAKE_BINARY_DIR}}/FindPython3.cmake)
set(CMAKE_MODULE_PATH ${{CMAKE_BINARY_DIR}})
foreach(package ament_cmake rosidl_default_generators {needs})
  find_package(${{package}} REQUIRED)
endforeach()
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# Python needs only the C type support.
list(FILTER AMENT_EXTENSIONS_rosidl_generate_idl_interfaces EXCLUDE REGEX "_cpp:")
rosidl_generate_interfaces({name} {files} DEPENDENCIES {needs})
set_target_properties({name}__rosidl_generator_c PROPERTIES UNITY_BUILD OFF)  # Its files repeat static names.
ament_package()
"""
MANIFEST = """<package format="3">
<name>{name}</name><version>0.0.0</version><description>For tests</description><license>Apache-2.0</license>
<maintainer email="jmod2@example.invalid">jmod2</maintainer>
<member_of_group>rosidl_interface_packages</member_of_group><export><build_type>ament_cmake</build_type></export>
</package>
"""


def fix_include_paths(prefix):
    """The wheels name the headers of the machine that built them."""
    for path in prefix.glob("share/*/cmake/*.cmake"):
        text = path.read_text()
        mended = re.sub(r"/opt/python/[^/]+/include/python[\d.]+", sysconfig.get_path("include"), text)
        mended = re.sub(r"/opt/python/[^/]+/lib/python[\d.]+/site-packages", sysconfig.get_path("purelib"), mended)
        if mended != text:
            path.write_text(mended)


def list_dependencies(messages):
    return sorted(set(re.findall(r"(\w+)/", str(messages))))


def build_package(name, messages, prefix):
    paths = {"AMENT_PREFIX_PATH": str(prefix), "CMAKE_PREFIX_PATH": str(prefix)}
    environment = os.environ | paths | {"PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch)
        files = {
            f"{kind}/{message_name}.{kind}": fields
            for message_name, fields in messages.items()
            for kind in [("msg", "srv", "action")[fields.count("---")]]
        }
        for path, fields in files.items():
            (source / path).parent.mkdir(exist_ok=True)
            (source / path).write_text("\n".join(fields))
        needs = " ".join(list_dependencies(messages))
        (source / "CMakeLists.txt").write_text(CMAKE.format(name=name, files=" ".join(files), needs=needs))
        (source / "package.xml").write_text(MANIFEST.format(name=name))
        options = [f"-DCMAKE_INSTALL_PREFIX={prefix}", f"-DPython3_EXECUTABLE={sys.executable}", "-DBUILD_TESTING=OFF"]
        for step in (["-B", "build", *options], ["--build", "build", "-j", "2"], ["--install", "build"]):
            done = subprocess.run(["cmake", *step], cwd=source, env=environment, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{done.stdout}{done.stderr}\nCannot build {name}. It needs a C++ compiler and Python.h.")


def build_missing_packages(prefix):
    """Configuring a package uses one core, so several are built at a time, each after those that it needs."""
    builds = {}

    def build_in_order(name, messages):
        for dependency in set(list_dependencies(messages)) & set(builds):
            builds[dependency].result()
        print(f"Generating {name}\n", end="")  # One write, so that threads do not interleave.
        build_package(name, messages, prefix)

    with ThreadPoolExecutor(PARALLEL_BUILD_COUNT) as executor:
        for name, messages in PACKAGES.items():
            if not all(any(prefix.glob(f"share/{name}/*/{message_name}.idl")) for message_name in messages):
                builds[name] = executor.submit(build_in_order, name, messages)
    for build in builds.values():
        build.result()


if __name__ == "__main__":
    fix_include_paths(Path(sys.prefix))
    build_missing_packages(Path(sys.prefix))
