import numpy as np

from jmod2_planner.planning.polyline import resample_path
from jmod2_planner.trajectory.limits import PlannerConfig, combine_limits
from jmod2_planner.trajectory.rollout import compute_velocity_profile, simulate_pure_pursuit
from jmod2_planner.trajectory.samples import COLUMN_COUNT, POSITION, SAMPLE_PERIOD


def test_a_path_with_sharp_corners_is_flown_to_its_end_without_circling():
    rng = np.random.default_rng(0)
    limits = combine_limits(PlannerConfig(max_acceleration=2.5))
    for _ in range(300):
        headings = np.cumsum([0, *rng.uniform(-2, 2, 2)])
        lengths = rng.uniform(0.2, 1.5, 3) + (0, 0, 1)
        edges = lengths[:, None] * np.c_[np.cos(headings), np.sin(headings), np.zeros(3)]
        path = resample_path(np.vstack([np.zeros(3), edges]).cumsum(axis=0), 0.1)
        spacing = lengths.sum() / (len(path) - 1)
        speeds = compute_velocity_profile(path, np.r_[np.full(len(path) - 1, 1.5), 0], spacing, limits)
        samples = simulate_pure_pursuit(np.zeros(COLUMN_COUNT), path, speeds, spacing, limits, allow_sideways=False)
        assert np.linalg.norm(samples[-1, POSITION] - path[-1]) < 0.5
        assert len(samples) * SAMPLE_PERIOD < 10
