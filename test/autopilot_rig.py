"""The link and the planner against the mock autopilot, over MAVLink on loopback."""

import copy
import functools

import numpy as np

from jmod2.autopilot.control import VehicleControl
from jmod2.autopilot.link import MavlinkConnection
from jmod2.autopilot.status import IN_AIR
from jmod2.sim.mock_autopilot import ORIGIN, MockAutopilot
from jmod2.sim.simulation import Scenario, Simulation
from jmod2.sim.vehicle import WIND_DRAG
from jmod2_planner import MapUpdate, NavigationExecutive, PlannerConfig, State, TrajectoryTracker
from support import find_free_port, make_map_snapshot

START_TIME = 1.8e9


@functools.cache
def create_simulation():
    """Only its vehicle changes in a test."""
    return Simulation(Scenario(seed=500))


@functools.cache
def create_empty_map():
    return make_map_snapshot((-6, -8, 8), (36, 8, 14))


class Rig:
    """The planner's map is empty space. The computer's clock is far from the autopilot's."""

    def __init__(self, name, reads_mission=False, ground_station_device="", snapshot=None):
        port = find_free_port()
        simulation = copy.copy(create_simulation())
        simulation.vehicle = copy.deepcopy(simulation.vehicle)
        self.vehicle = simulation.vehicle
        self.link = MavlinkConnection(f"udpin:127.0.0.1:{port}", 0, lambda: self.now, reads_mission=reads_mission)
        self.autopilot = MockAutopilot(name, f"udpout:127.0.0.1:{port}", simulation, ground_station_device)
        self.modes = self.autopilot.modes
        self.control = VehicleControl(self.link.status, TrajectoryTracker())
        self.executive = NavigationExecutive(PlannerConfig(), 0.2)
        self.executive.apply_map_update(snapshot or create_empty_map())
        self.samples = []
        self.drag = 0.0  # 1/s
        self.wind = np.zeros(3)
        self._map_sequence_number = 0

    @property
    def now(self):
        return START_TIME + self.vehicle.time

    @property
    def speed(self):
        return np.linalg.norm(self.vehicle.velocity)

    def run_for(self, seconds, until=lambda: False, is_link_alive=True):
        """Returns the positions and velocities by the vehicle's odometry."""
        track = []
        while len(track) < round(50 * seconds) and not until():
            if is_link_alive:
                self._step_stack()
            setpoint = self.autopilot.run_step()
            if is_link_alive:
                self._poll_link()
            self.vehicle.wind = self.wind - self.drag / WIND_DRAG * self.vehicle.velocity * (1, 1, 0)
            self.vehicle.advance(setpoint)
            track.append(np.r_[self.vehicle.state.position, self.vehicle.velocity])
        return np.array(track)

    def take_off(self):
        self.run_for(3)
        self.autopilot.take_off()
        self.run_for(6, until=lambda: self.autopilot.landed_state == IN_AIR)

    def engage_control(self):
        self.autopilot.engage()
        self.run_for(2, until=lambda: self.control.is_engaged)
        assert self.control.is_engaged

    def fly_to(self, goal):
        self.executive.set_waypoints([goal + ORIGIN])

    def close(self):
        self.link.close()
        self.autopilot.close()

    def _poll_link(self):
        for sample in self.link.poll_messages():
            self.samples.append(sample)
            self.control.add_odometry(sample, self.now)
            self.executive.add_state(State(sample.pose[:3, 3], sample.velocity, self.vehicle.state.yaw), self.now)

    def _step_stack(self):
        control = self.control
        if self.executive.odometry.predict_state(self.now) and control.limits:
            if round(self.vehicle.time * 50) % 5 == 0:
                self._map_sequence_number += 1
                self.executive.apply_map_update(
                    MapUpdate(self._map_sequence_number, self.now, 0.2, np.empty(0, np.int64), np.empty(0, np.int8))
                )
                self.executive.set_limits(self.executive.config, control.limits)
            self.executive.ground = control.takeoff_height
            control.tracker.offer_trajectory(self.executive.update_trajectory(self.now, control.is_engaged))
        if command := control.compute_command(self.now, is_target_fresh=self.link.is_target_fresh):
            self.link.send_command(command)
