"""Runs the recoveries in their order."""

from jmod2_planner.executive import recovery_behaviors as behaviors
from jmod2_planner.executive.recovery import PlanningCycle, Recovery
from jmod2_planner.mapping.scan import MapUpdate
from jmod2_planner.planning.path_cost import PathConstraints


class RecoveryManager:
    """Each hook runs on every recovery, in the order of `recoveries`. The first active one is reported."""

    def __init__(self) -> None:
        viewpoint = behaviors.Viewpoint()
        self.recoveries: tuple[Recovery, ...] = (
            behaviors.WaitBeforeDetour(),
            behaviors.BackUp(viewpoint),
            behaviors.ClimbManeuver(viewpoint),
            behaviors.ReducePadding(),
            behaviors.LateralScan(),
            behaviors.GainParallax(),
            behaviors.BlockUnobservableSpace(),
        )

    def get_active_name(self) -> str:
        return next((recovery.name for recovery in self.recoveries if recovery.is_active), "")

    def adjust_constraints(self, constraints: PathConstraints) -> PathConstraints:
        for recovery in self.recoveries:
            constraints = recovery.adjust_constraints(constraints)
        return constraints

    def prepare_search(self, cycle: PlanningCycle) -> None:
        for recovery in self.recoveries:
            recovery.prepare_search(cycle)

    def review_path(self, cycle: PlanningCycle) -> None:
        for recovery in self.recoveries:
            recovery.review_path(cycle)

    def review_trajectory(self, cycle: PlanningCycle) -> None:
        for recovery in self.recoveries:
            recovery.review_trajectory(cycle)

    def apply_map_update(self, update: MapUpdate) -> None:
        for recovery in self.recoveries:
            recovery.apply_map_update(update)

    def start_leg(self) -> None:
        for recovery in self.recoveries:
            recovery.start_leg()
