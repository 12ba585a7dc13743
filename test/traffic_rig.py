"""The executive among moving boxes, with tracks and free space as a single forward camera gives them.

Run it for the figures in docs/how-it-works.md: `python test/traffic_rig.py --help`.
"""

import argparse
import math
import time
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from jmod2_planner import MapUpdate, MovingObstacles, NavigationExecutive, PlannerConfig, Reason, State, Status
from jmod2_planner.mapping.scan import FREE
from jmod2_planner.mapping.voxel_hash import pack_keys
from jmod2_planner.warm_up import warm_up_planner

STEP = 0.02  # s
STEPS_PER_FRAME = 5
FRAME_PERIOD = STEP * STEPS_PER_FRAME  # s
RESOLUTION = 0.2  # m
FREE_RANGE = 6.0  # m
HALF_HORIZONTAL_ANGLE = math.radians(40)
HALF_VERTICAL_ANGLE = math.radians(28)
GRID_ORIGIN = np.array([-150, -200, 0])  # voxels
GRID_SHAPE = 600, 400, 35  # voxels
START = 0.0, 0.0, 2.0
GOAL = 61.0, 0.0, 2.0
FLIGHT_TIMEOUT = 90.0  # s
VEHICLE_RADIUS = 0.3  # m
MOVING_SPEED = 0.3  # m/s
VAN = 1.0, 2.5, 1.25  # m, the half extents of one that drives along y
WALKER = 0.3, 0.3, 0.9  # m
TRAFFIC_ACCELERATION = 2.0  # m/s², as in the simulator's worlds
# The tracker.
RANGE_BIAS = 0.08  # of the range, correlated over `RANGE_BIAS_TIME`
RANGE_BIAS_TIME = 3.0  # s
RANGE_NOISE = 0.06  # of the range
BEARING_NOISE = 0.01  # rad
SIZE_NOISE = 0.1  # of each extent
ACCELERATION_NOISE = 0.5  # m²/s³
INITIAL_VELOCITY_STD = 1.5  # m/s
VELOCITY_DELAY = 0.5  # s
COASTING_TIME = 3.0  # s
DROPOUT_RATE = 0.3  # 1/s
DROPOUT_DURATION = 0.4  # s
IDENTITY_SWITCH_RATE = 0.1  # 1/s
FALSE_TRACK_RATE = 0.1  # 1/s
FALSE_TRACK_DURATION = 0.7  # s


@dataclass
class Traffic:
    """Boxes on the ground. Each reverses at `amplitudes` [m] from its centre. `phases` count quarters of a period."""

    centers: np.ndarray
    velocities: np.ndarray
    half_extents: np.ndarray
    amplitudes: np.ndarray
    phases: np.ndarray
    acceleration: float = TRAFFIC_ACCELERATION

    @classmethod
    def from_boxes(cls, *boxes):
        """Each box is its x and y, its velocity in x and y, its half extents, and optionally amplitude and phase."""
        rows = [(*box, 1e4, 0.0)[:5] for box in boxes]
        return cls(
            np.array([(*position, extents[2]) for position, _, extents, _, _ in rows], float),
            np.array([(*row[1], 0) for row in rows], float),
            *(np.array([row[column] for row in rows], float) for column in (2, 3, 4)),
        )

    def compute_positions(self, now):
        speeds = np.linalg.norm(self.velocities, axis=1) + 1e-9
        # A triangle wave, whose peaks are replaced by parabolas.
        ramp_lengths = speeds**2 / self.acceleration
        peaks = self.amplitudes + ramp_lengths / 2
        distances = peaks * (1 - np.abs((speeds * now / peaks + self.phases + 1) % 4 - 2))
        ramp_distances = np.maximum(np.abs(distances) + ramp_lengths - peaks, 0)
        distances -= np.sign(distances) * ramp_distances**2 / (2 * ramp_lengths)
        return self.centers + self.velocities * (distances / speeds)[:, None]

    def compute_distance(self, position, now):
        gaps = np.maximum(np.abs(position - self.compute_positions(now)) - self.half_extents, 0)
        return np.linalg.norm(gaps, axis=1).min()

    def create_exact_tracks(self, now):
        positions = self.compute_positions(now)
        velocities = (self.compute_positions(now + 1e-3) - positions) / 1e-3
        zeros = np.zeros(len(positions))
        return MovingObstacles(now, np.arange(len(positions)), positions, velocities, self.half_extents, zeros, zeros)


@dataclass
class Track:
    """A constant-velocity Kalman filter over x, y and their rates."""

    id: int
    mean: np.ndarray
    covariance: np.ndarray
    half_extents: np.ndarray
    bias_variances: np.ndarray
    start_time: float
    end_time: float


class DegradedTracker:
    """Tracks boxes within the field of view from noisy ranges and bearings, and reports them late."""

    TRANSITION = np.kron([[1, FRAME_PERIOD], [0, 1]], np.eye(2))
    PROCESS_NOISE = ACCELERATION_NOISE * np.kron(
        [[FRAME_PERIOD**3 / 3, FRAME_PERIOD**2 / 2], [FRAME_PERIOD**2 / 2, FRAME_PERIOD]], np.eye(2)
    )

    def __init__(self, traffic, seed):
        self.traffic = traffic
        self.rng = np.random.default_rng(seed)
        count = len(traffic.centers)
        self.max_ranges = self.rng.uniform(15, 20, count)
        self.biases = self.rng.normal(0, RANGE_BIAS, count)
        self.dropout_end_times = np.zeros(count)
        self.tracks = {}
        self.track_count = 0
        self.queue = deque([MovingObstacles.create_empty(0.0)] * int(self.rng.integers(1, 3)))

    def observe_frame(self, state, now):
        """The tracks of a frame one or two periods ago."""
        rng = self.rng
        self.tracks = {key: track for key, track in self.tracks.items() if track.end_time > now}
        for track in self.tracks.values():
            track.mean = self.TRANSITION @ track.mean
            track.covariance = self.TRANSITION @ track.covariance @ self.TRANSITION.T + self.PROCESS_NOISE
        decay = math.exp(-FRAME_PERIOD / RANGE_BIAS_TIME)
        self.biases = decay * self.biases + rng.normal(0, RANGE_BIAS * math.sqrt(1 - decay**2), len(self.biases))
        self.dropout_end_times[rng.random(len(self.biases)) < DROPOUT_RATE * FRAME_PERIOD] = now + DROPOUT_DURATION
        for index, position in enumerate(self.traffic.compute_positions(now)):
            if now >= self.dropout_end_times[index] and self._is_visible(index, position - state.position, state.yaw):
                if rng.random() < IDENTITY_SWITCH_RATE * FRAME_PERIOD:
                    self.tracks.pop(index, None)
                offset = (position - state.position)[:2] * (1 + self.biases[index])
                self._add_detection(index, state.position, offset, self.traffic.half_extents[index], now)
        if rng.random() < FALSE_TRACK_RATE * FRAME_PERIOD:
            bearing = state.yaw + rng.uniform(-HALF_HORIZONTAL_ANGLE, HALF_HORIZONTAL_ANGLE)
            offset = rng.uniform(4, 18) * np.array([math.cos(bearing), math.sin(bearing)])
            self._add_detection(-now, state.position, offset, np.array(WALKER), now)
            self.tracks[-now].end_time = now + FALSE_TRACK_DURATION
        self.queue.append(self._report_tracks(now))
        return self.queue.popleft()

    def _is_visible(self, index, offset, yaw):
        """Whether half of the box's width and some of its height are in view."""
        distance = math.hypot(offset[0], offset[1])
        bearing = math.remainder(math.atan2(offset[1], offset[0]) - yaw, math.tau)
        elevation = math.atan2(offset[2] + self.traffic.half_extents[index, 2], distance)
        is_in_view = abs(bearing) < HALF_HORIZONTAL_ANGLE and elevation > -HALF_VERTICAL_ANGLE
        return is_in_view and distance < self.max_ranges[index]

    def _add_detection(self, key, camera_position, offset, half_extents, now):
        jacobian = np.array([[offset[0], -offset[1]], [offset[1], offset[0]]])
        noise_factor = jacobian * (RANGE_NOISE, BEARING_NOISE)
        position = camera_position[:2] + offset + noise_factor @ self.rng.normal(size=2)
        noise = noise_factor @ noise_factor.T + 0.05**2 * np.eye(2)
        if key not in self.tracks:
            covariance = np.diag([0, 0, INITIAL_VELOCITY_STD**2, INITIAL_VELOCITY_STD**2])
            covariance[:2, :2] = noise
            extents = half_extents * self.rng.normal(1, SIZE_NOISE, 3)
            self.tracks[key] = Track(self.track_count, np.r_[position, 0, 0], covariance, extents, offset, now, now)
            self.track_count += 1
        else:
            track = self.tracks[key]
            gain = track.covariance[:, :2] @ np.linalg.inv(track.covariance[:2, :2] + noise)
            track.mean = track.mean + gain @ (position - track.mean[:2])
            track.covariance = track.covariance - gain @ track.covariance[:2]
        self.tracks[key].bias_variances = (RANGE_BIAS * offset) ** 2
        self.tracks[key].end_time = now + COASTING_TIME

    def _report_tracks(self, now):
        columns = np.zeros((5, len(self.tracks), 3))
        positions, velocities, half_extents, position_stds, velocity_stds = columns
        for row, track in enumerate(self.tracks.values()):
            variances = np.diag(track.covariance)
            has_velocity = now - track.start_time >= VELOCITY_DELAY
            positions[row] = *track.mean[:2], track.half_extents[2]
            velocities[row, :2] = track.mean[2:] * has_velocity
            half_extents[row] = track.half_extents
            position_stds[row] = *np.sqrt(variances[:2] + track.bias_variances), SIZE_NOISE * track.half_extents[2]
            velocity_stds[row, :2] = np.sqrt(variances[2:]) if has_velocity else INITIAL_VELOCITY_STD
        return MovingObstacles(now, [track.id for track in self.tracks.values()], *columns)


class FreeSpaceSensor:
    """Labels the voxels in view within `FREE_RANGE` as free."""

    def __init__(self):
        self.is_free = np.zeros(GRID_SHAPE, bool)
        radius = math.ceil(FREE_RANGE / RESOLUTION)
        self._window = np.indices((2 * radius + 1, 2 * radius + 1)).reshape(2, -1).T - radius
        self._heights = (np.arange(GRID_SHAPE[2]) + 0.5) * RESOLUTION

    def observe_frame(self, state):
        """The keys of the voxels that have become free."""
        columns = self._window + np.floor(state.position[:2] / RESOLUTION).astype(int)
        offsets = (columns + 0.5) * RESOLUTION - state.position[:2]
        depths = offsets @ (math.cos(state.yaw), math.sin(state.yaw))
        distances = np.hypot(*offsets.T)
        is_in_view = (distances < FREE_RANGE) & (depths > distances * math.cos(HALF_HORIZONTAL_ANGLE))
        columns = columns[is_in_view] - GRID_ORIGIN[:2]
        is_visible = np.abs(self._heights - state.position[2]) < depths[is_in_view, None] * math.tan(
            HALF_VERTICAL_ANGLE
        )
        rows, levels = np.nonzero(is_visible & ~self.is_free[columns[:, 0], columns[:, 1]])
        indices = np.column_stack([columns[rows], levels])
        self.is_free[tuple(indices.T)] = True
        return pack_keys(indices + GRID_ORIGIN)


@dataclass
class FlightResult:
    has_arrived: bool = False
    duration: float = 0.0  # s
    min_distance: float = math.inf  # m from the vehicle's centre to a box
    min_moving_distance: float = math.inf  # m, while the vehicle moves
    waiting_time: float = 0.0  # s
    step_times: list = field(default_factory=list)  # s of CPU time in `update_trajectory`


def fly_through_traffic(traffic, seed, has_tracks=True, **parameters):
    """From `START` to `GOAL`, with a vehicle that tracks its setpoints exactly."""
    executive = NavigationExecutive(PlannerConfig(**parameters), RESOLUTION)
    executive.set_waypoints([GOAL])
    tracker = DegradedTracker(traffic, seed)
    sensor = FreeSpaceSensor()
    state = State(np.array(START), np.zeros(3), 0.0)
    result = FlightResult()
    for step in range(round(FLIGHT_TIMEOUT / STEP)):
        now = step * STEP
        if step % STEPS_PER_FRAME == 0:
            keys = sensor.observe_frame(state)
            labels = np.full(len(keys), FREE, np.int8)
            executive.apply_map_update(MapUpdate(step // STEPS_PER_FRAME + 1, now, RESOLUTION, keys, labels))
            if has_tracks:
                executive.update_moving_obstacles(tracker.observe_frame(state, now))
        executive.add_state(state, now)
        start_time = time.thread_time()
        trajectory = executive.update_trajectory(now, is_engaged=True)
        result.step_times.append(time.thread_time() - start_time)
        setpoint = trajectory.sample(now + STEP)
        state = State(setpoint.position, setpoint.velocity, setpoint.yaw)
        distance = traffic.compute_distance(setpoint.position, now + STEP)
        result.min_distance = min(result.min_distance, distance)
        if math.hypot(*setpoint.velocity) > MOVING_SPEED:
            result.min_moving_distance = min(result.min_moving_distance, distance)
        result.waiting_time += STEP * (executive.reason is Reason.MOVING_OBSTACLE)
        if distance < VEHICLE_RADIUS or executive.status in (Status.ARRIVED, Status.FAILED):
            break
    result.has_arrived = executive.status is Status.ARRIVED
    result.duration = now
    return result


def make_vans(rng):
    return Traffic.from_boxes(
        *(((x, 0), (0, rng.uniform(1.5, 3)), VAN, rng.uniform(6, 11), rng.uniform(0, 4)) for x in range(11, 52, 10))
    )


def make_walkers(rng):
    """They walk to and fro through the course, in any direction up to 60° from the perpendicular."""
    headings = np.radians(rng.uniform(30, 150, 10))
    velocities = rng.uniform(0.8, 1.8, (10, 1)) * np.column_stack([np.cos(headings), np.sin(headings)])
    return Traffic.from_boxes(
        *(
            ((x, 0), velocity, WALKER, rng.uniform(3, 7), rng.uniform(0, 4))
            for x, velocity in zip(np.linspace(10, 52, 10), velocities, strict=True)
        )
    )


def make_receding_van(rng):
    return Traffic.from_boxes(((rng.uniform(7, 14), rng.uniform(-0.5, 0.5)), (2, 0), (VAN[1], VAN[0], VAN[2])))


def make_approaching_walker(rng):
    return Traffic.from_boxes(((rng.uniform(12, 50), rng.uniform(-0.5, 0.5)), (-rng.uniform(1, 1.8), 0), WALKER))


SCENARIOS = {
    "vans": make_vans,
    "walkers": make_walkers,
    "receding_van": make_receding_van,
    "approaching_walker": make_approaching_walker,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS)
    parser.add_argument("--flights", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--max-altitude", type=float, default=PlannerConfig().max_altitude)
    parser.add_argument("--acceleration", type=float, default=TRAFFIC_ACCELERATION, help="of a reversal [m/s²]")
    parser.add_argument("--no-tracks", action="store_true", help="give the executive no tracks, as a baseline")
    arguments = parser.parse_args()
    warm_up_planner()
    for name in arguments.scenarios:
        seeds = np.arange(arguments.flights) + arguments.first_seed
        flights = (
            replace(SCENARIOS[name](np.random.default_rng([seed, 1])), acceleration=arguments.acceleration)
            for seed in seeds
        )
        results = [
            fly_through_traffic(traffic, seed, not arguments.no_tracks, max_altitude=arguments.max_altitude)
            for traffic, seed in zip(flights, seeds, strict=True)
        ]
        distances = np.array([result.min_distance for result in results])
        moving_distances = np.array([result.min_moving_distance for result in results])
        durations = [result.duration for result in results if result.has_arrived]
        step_times = 1e3 * np.concatenate([result.step_times for result in results])
        print(
            f"{name}: {len(durations)} of {len(results)} arrived in {np.mean(durations):.1f} s, "
            f"waiting {np.mean([result.waiting_time for result in results]):.1f} s; "
            f"collisions in seeds {seeds[distances < VEHICLE_RADIUS].tolist()}, "
            f"while moving {seeds[moving_distances < VEHICLE_RADIUS].tolist()}; "
            f"padding broken in {seeds[distances < PlannerConfig().padding].tolist()}; "
            f"least distance {distances.min():.2f} m, median {np.median(distances):.2f} m; "
            f"step {step_times.mean():.2f} ms, 99th percentile {np.percentile(step_times, 99):.2f} ms",
            flush=True,
        )


if __name__ == "__main__":
    main()
