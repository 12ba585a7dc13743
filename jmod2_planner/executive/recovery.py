"""The interface of a recovery: a behaviour that restores progress when nominal planning makes none."""

from dataclasses import dataclass

from jmod2_planner.common.arrays import Polyline, Position, Samples
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.executive.envelope import FlightEnvelope
from jmod2_planner.executive.motion_planner import MotionPlanner
from jmod2_planner.executive.progress import ProgressChecker
from jmod2_planner.executive.status import Reason
from jmod2_planner.mapping.scan import MapUpdate
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.trajectory.samples import Trajectory

RECOVERY_DELAY = 3.0  # s of stall time after which the vehicle counts as stalled


@dataclass
class PlanningCycle:
    """The inputs of one planning cycle. The fields with defaults are its results, which recoveries may change."""

    now: float
    planner: MotionPlanner
    progress: ProgressChecker
    envelope: FlightEnvelope
    constraints: PathConstraints
    start: Setpoint
    goal: Position
    target: Position  # the safe point nearest to `goal`
    previous_path: Polyline
    previous_trajectory: Trajectory | None
    is_slow: bool
    is_at_target: bool
    viewpoint: Position | None = None  # replaces `target` in the search
    has_path: bool = False
    lacks_ground: bool = False  # whether unknown ground has stopped the vehicle on its path
    failure: Reason = Reason.NONE
    samples: Samples | None = None  # None stops the vehicle

    @property
    def is_stalled(self) -> bool:
        return self.progress.stall_time > RECOVERY_DELAY


class Recovery:
    """A cycle calls the first four hooks in this order. A recovery overrides those that it needs."""

    name = ""
    is_active = False

    def adjust_constraints(self, constraints: PathConstraints) -> PathConstraints:
        return constraints

    def prepare_search(self, cycle: PlanningCycle) -> None:
        """Called before the path search. May set `cycle.viewpoint`."""

    def review_path(self, cycle: PlanningCycle) -> None:
        """Called after the path search. May clear `cycle.has_path` or set `cycle.failure`."""

    def review_trajectory(self, cycle: PlanningCycle) -> None:
        """Called after trajectory generation. May set `cycle.samples`."""

    def apply_map_update(self, update: MapUpdate) -> None:
        """Called for each update that the distance field has applied."""

    def start_leg(self) -> None:
        """Called when the goal changes."""
