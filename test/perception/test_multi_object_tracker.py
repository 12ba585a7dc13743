import numpy as np
import pytest

from jmod2.perception.multi_object_tracker import Measurement, MultiObjectTracker, TrackerSettings, make_ray_covariance

SETTINGS = TrackerSettings(initial_velocity_std=2.0, velocity_walk_std=0.5, timeout=1.0)
COVARIANCE = 0.1**2 * np.eye(3)


def make_measurement(x, y=0.0, label=""):
    return Measurement(np.array([x, y, 0.0]), COVARIANCE, label)


def test_objects_keep_their_ids_where_their_paths_cross():
    tracker = MultiObjectTracker(SETTINGS)
    rng = np.random.default_rng(0)
    ids = set()
    for stamp in np.arange(0, 4, 0.1):
        measurements = [make_measurement(sign * (2 * stamp - 4.1) + rng.normal(0, 0.05)) for sign in (1, -1)]
        order = rng.permutation(2)
        tracks = tracker.update_tracks([measurements[index] for index in order], stamp)
        ids |= {(index, track.id) for index, track in zip(order, tracks, strict=True)}
    assert len(ids) == 2


def test_the_covariance_is_consistent_with_the_error():
    rng = np.random.default_rng(1)
    covariance = make_ray_covariance(np.array([3.0, 1, 0]), 0.6, 0.1)
    squared_errors = []
    for _ in range(40):
        tracker = MultiObjectTracker(SETTINGS)
        state = np.r_[0, 0, 0, rng.normal(0, 2, 3)]
        for step in range(15):
            change = rng.normal(0, 0.5 * np.sqrt(0.1), 3)
            state += np.r_[0.1 * (state[3:] + change / 2), change]
            measurement = Measurement(rng.multivariate_normal(state[:3], covariance), covariance)
            (track,) = tracker.update_tracks([measurement], 0.1 * step)
        squared_errors.append((track.state - state) @ np.linalg.solve(track.covariance, track.state - state))
    assert np.mean(squared_errors) == pytest.approx(6, abs=1.5)


@pytest.mark.parametrize(
    ("measurement", "stamp", "expected_id"),
    [
        (make_measurement(0.5), 10.9, 1),
        (make_measurement(0), 11.1, 2),
        (make_measurement(0), 9.9, 2),
        (make_measurement(3), 10.1, 2),
        (make_measurement(0, label="car"), 10.1, 2),
    ],
    ids=["occlusion", "timeout", "earlier stamp", "outside the gate", "other label"],
)
def test_a_measurement_continues_only_a_compatible_track(measurement, stamp, expected_id):
    tracker = MultiObjectTracker(SETTINGS)
    tracker.update_tracks([make_measurement(0)], 10.0)
    assert tracker.update_tracks([measurement], stamp)[0].id == expected_id
