import itertools

import numpy as np
import pytest
from nav_msgs.msg import Odometry
from px4_msgs import msg as px4
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool, Float64, String
from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2.autopilot.geodesy import GeodeticFrame
from jmod2.io.messages import state_from_message
from jmod2_planner import AutopilotLimits, Trajectory
from jmod2_planner.trajectory.samples import POSITION, YAW
from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_QOS, LATEST_QOS
from jmod2_ros.px4_dds_node import STATUS_QOS

BOOT_TIME = 90.0  # s on the computer's clock


class MockPx4:
    """A vehicle that hovers 2 m above its home and faces north, on PX4 1.18's topics and with their QoS."""

    def __init__(self, graph):
        self._graph = graph
        self._times = itertools.count(100, 0.04)
        self.is_offboard = False
        self.is_landed = False
        self._publishers = {
            message_type: graph.node.create_publisher(message_type, topic, qos)
            for message_type, topic, qos in (
                (Clock, "/clock", 1),
                (LaserScan, "scan", 1),
                (MultiDOFJointTrajectory, "trajectory", 1),
                (px4.VehicleOdometry, "fmu/out/vehicle_odometry", STATUS_QOS),
                (px4.VehicleControlMode, "fmu/out/vehicle_control_mode", STATUS_QOS),
                (px4.VehicleLandDetected, "fmu/out/vehicle_land_detected", STATUS_QOS),
            )
        }
        self.modes = graph.collect_messages(px4.OffboardControlMode, "fmu/in/offboard_control_mode", LATEST_QOS)
        self.setpoints = graph.collect_messages(px4.TrajectorySetpoint, "fmu/in/trajectory_setpoint", LATEST_QOS)

    def wait_until(self, condition):
        self._graph.wait_until(condition, self._publish_messages)

    def publish_home_until(self, condition, **fields):
        """As with the real agent, a node that subscribes later does not receive it."""
        node = self._graph.node
        publisher = node.create_publisher(px4.HomePosition, "fmu/out/home_position_v1", STATUS_QOS)
        self.wait_until(lambda: condition() or publisher.publish(px4.HomePosition(valid_lpos=True, **fields)))
        node.destroy_publisher(publisher)

    def _publish_messages(self):
        now = next(self._times)
        timestamp = round((now - BOOT_TIME) * 1e6)
        samples = np.zeros((1, YAW + 1))
        samples[:, POSITION] = 2.5, 1, 5  # 0.5 m east of the vehicle, and facing east
        for message in (
            Clock(clock=conversions.make_time_message(now)),
            px4.VehicleOdometry(
                timestamp=timestamp,
                timestamp_sample=timestamp,
                pose_frame=1,
                velocity_frame=1,
                position=[1.0, 2.0, -5.0],
                q=[1.0, 0.0, 0.0, 0.0],
                velocity=[0.01, 0.0, 0.0],
            ),
            px4.VehicleControlMode(flag_armed=True, flag_control_offboard_enabled=self.is_offboard),
            px4.VehicleLandDetected(landed=self.is_landed),
            LaserScan(
                header=conversions.make_header(now, "base_link_level"),
                angle_increment=np.pi / 2,
                range_max=10.0,
                ranges=[np.inf, 4.005, np.nan],
            ),
            conversions.make_trajectory_message(Trajectory(now, np.zeros(1), samples), "odom", "base_link"),
        ):
            self._publishers[type(message)].publish(message)


def test_setpoints_are_sent_in_ned_only_in_offboard_mode_and_have_no_position_on_the_ground(graph):
    graph.start_node("px4_dds", use_sim_time=True, mpc_xy_vel_max=2, cp_dist=2)
    vehicle = MockPx4(graph)
    odometry = graph.collect_messages(Odometry, "odom")
    heights = graph.collect_messages(Float64, "takeoff_height", LATCHED_QOS)
    limits = graph.collect_messages(String, "autopilot/limits", LATCHED_QOS)
    engagements = graph.collect_messages(Bool, "engaged", LATCHED_QOS)

    vehicle.publish_home_until(lambda: heights, z=-3.0)
    vehicle.wait_until(lambda: odometry and limits and engagements and len(vehicle.modes) > 3)
    state = state_from_message(odometry[-1])
    assert [*state.position, *state.velocity, state.yaw] == pytest.approx([2, 1, 5, 0, 0.01, 0, np.pi / 2], abs=1e-6)
    assert heights[-1].data == 3
    assert AutopilotLimits.model_validate_json(limits[-1].data).max_speed == pytest.approx(1.8)
    assert not vehicle.setpoints

    obstacles = graph.collect_messages(px4.ObstacleDistance, "fmu/in/obstacle_distance", LATEST_QOS)
    vehicle.wait_until(lambda: obstacles)
    assert obstacles[-1].distances[[0, 54, 36]].tolist() == [999, 400, 65535]

    vehicle.is_offboard = True
    vehicle.wait_until(lambda: engagements[-1].data and vehicle.modes[-1].position)
    vehicle.wait_until(lambda: vehicle.setpoints and vehicle.setpoints[-1].position[1] == 2.5)
    assert vehicle.setpoints[-1].position == pytest.approx([1, 2.5, -5])
    assert vehicle.setpoints[-1].yaw == pytest.approx(np.pi / 2)

    vehicle.is_landed = True
    vehicle.wait_until(lambda: not engagements[-1].data and not vehicle.modes[-1].position)
    vehicle.wait_until(lambda: np.isnan(vehicle.setpoints[-1].position).all())
    assert not vehicle.setpoints[-1].velocity.any()


def test_a_node_that_is_respawned_in_the_air_engages_with_the_planners_backup_of_the_home_position(graph):
    graph.start_node("planner", "trajectory:=unused", use_sim_time=True)
    link = graph.start_node("px4_dds", use_sim_time=True)
    vehicle = MockPx4(graph)
    vehicle.is_offboard = True
    backups = graph.collect_messages(String, "px4_dds/home/kept", LATCHED_QOS)
    vehicle.publish_home_until(lambda: backups, x=1.0, z=-3.0, lat=47.0, lon=8.0, valid_hpos=True)
    link.kill()
    link.wait()

    graph.start_node("px4_dds", "engaged:=respawned/engaged", "autopilot/home:=respawned/home", use_sim_time=True)
    engagements = graph.collect_messages(Bool, "respawned/engaged", LATCHED_QOS)
    homes = graph.collect_messages(String, "respawned/home", LATCHED_QOS)
    vehicle.wait_until(lambda: homes and engagements and engagements[-1].data)
    home = GeodeticFrame.model_validate_json(homes[-1].data)
    assert (*home.position, home.latitude, home.longitude) == (0, 1, 3, 47, 8)
