"""A mock of the MAVROS interfaces that jmod2 uses. Its first argument is the MAVLink device."""

import sys

import numpy as np
import rclpy
from geographic_msgs.msg import GeoPoint
from geometry_msgs.msg import Point, Vector3
from mavros_msgs.msg import ExtendedState, HomePosition, PositionTarget, State, Waypoint, WaypointList
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import GetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2.autopilot.link import MavlinkConnection
from jmod2.autopilot.protocol import PX4, Command
from jmod2.io.messages import vector_from_message
from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_QOS, LATEST_QOS

rclpy.init(args=["--ros-args", "-p", "use_sim_time:=true"])
node = rclpy.create_node("mavros")
link = MavlinkConnection(sys.argv[1], 0, lambda: node.get_clock().now().nanoseconds / 1e9)
status = link.status
odometry_publisher = node.create_publisher(Odometry, "mavros/local_position/odom", LATEST_QOS)
target_publisher = node.create_publisher(PositionTarget, "mavros/setpoint_raw/target_local", LATEST_QOS)
state_publisher = node.create_publisher(State, "mavros/state", LATCHED_QOS)
landed_state_publisher = node.create_publisher(ExtendedState, "mavros/extended_state", LATCHED_QOS)
home_publisher = node.create_publisher(HomePosition, "mavros/home_position/home", LATCHED_QOS)
fence_publisher = node.create_publisher(WaypointList, "mavros/geofence/fences", LATCHED_QOS)


def send_setpoint(message):
    (point,) = message.points
    position = yaw = None
    if point.transforms:
        position = vector_from_message(point.transforms[0].translation)
        yaw = 2 * np.arctan2(point.transforms[0].rotation.z, point.transforms[0].rotation.w)
    acceleration = vector_from_message(point.accelerations[0].linear) if point.accelerations else None
    link.send_command(Command(position, vector_from_message(point.velocities[0].linear), acceleration, yaw))


def get_parameters(request, response):
    response.values = [
        Parameter(name, value=status.parameters.get(name)).get_parameter_value() for name in request.names
    ]
    return response


def publish_target(type_mask, position, velocity, _):
    motion = {
        "position": conversions.make_vector(Point, position),
        "velocity": conversions.make_vector(Vector3, velocity),
    }
    target_publisher.publish(PositionTarget(type_mask=type_mask, **motion))


def publish_status():
    modes = ("POSCTL", "OFFBOARD") if status.profile is PX4 else ("LOITER", "GUIDED")
    state_publisher.publish(State(connected=True, armed=status.is_armed, mode=modes[status.is_offboard]))
    landed_state_publisher.publish(ExtendedState(landed_state=status.landed_state))
    if status.home:
        latitude, longitude = status.home.coordinates
        position = conversions.make_vector(Point, status.home.position)
        home_publisher.publish(HomePosition(geo=GeoPoint(latitude=latitude, longitude=longitude), position=position))
    if status.fence_items is not None:
        fields = "command", "param1", "x_lat", "y_long"
        waypoints = [Waypoint(**dict(zip(fields, item, strict=True))) for item in status.fence_items]
        fence_publisher.publish(WaypointList(waypoints=waypoints))


status.add_guided_target = publish_target
node.create_subscription(MultiDOFJointTrajectory, "mavros/setpoint_trajectory/local", send_setpoint, LATEST_QOS)
node.create_service(GetParameters, "mavros/param/get_parameters", get_parameters)
executor = SingleThreadedExecutor()
executor.add_node(node)
while True:
    heartbeat_time = status.heartbeat_time
    for sample in link.poll_messages():
        header = conversions.make_header(sample.stamp, "map")
        odometry_publisher.publish(conversions.make_odometry_message(sample.pose, sample.velocity, header, "base_link"))
    if status.heartbeat_time != heartbeat_time:
        publish_status()
    executor.spin_once(0.005)
