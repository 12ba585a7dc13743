import numpy as np
import pytest

from jmod2_planner.mapping.cable_tracks import MAX_LIFETIME, MIN_LIFETIME, CableTracker


def sample_line(x, yaw=0.0, length=6.0, count=40):
    distances = np.linspace(-length / 2, length / 2, count)
    return np.c_[x + distances * np.sin(yaw), distances * np.cos(yaw), np.full(count, 3.0)]


def track_frames(frames, interval=0.1):
    tracker = CableTracker()
    for index, points in enumerate(frames):
        tracker.update_tracks(points, interval * index)
    return tracker


@pytest.mark.parametrize("seed", range(10))
def test_a_track_lies_on_its_span_despite_a_third_of_outliers(seed):
    rng = np.random.default_rng(seed)
    span = sample_line(8, rng.uniform(-np.pi, np.pi))
    frames = [
        np.vstack([span + rng.normal(0, 0.1, span.shape), rng.uniform((2, -3, 2), (12, 3, 4), (20, 3))])
        for _ in range(5)
    ]
    across = track_frames(frames).observed_track.axis.compute_offsets(span)[1]
    assert np.abs(across).max() < 0.2


@pytest.mark.parametrize(
    "points",
    [np.random.default_rng(0).uniform(0, 8, (60, 3)), np.full((60, 3), 2.0), sample_line(5, count=4)],
    ids=["scattered", "coincident", "few"],
)
def test_points_that_form_no_line_give_no_track(points):
    assert not track_frames([points]).tracks


def test_two_spans_have_a_track_each():
    tracker = track_frames([sample_line(5), sample_line(8)] * 3)
    assert [track.axis.centre[0] for track in tracker.tracks] == pytest.approx([5, 8])


@pytest.mark.parametrize(
    ("duration", "interval", "expected"),
    [(0, 0.1, MIN_LIFETIME), (0.5, 0.1, MIN_LIFETIME + 5), (0.5, 1 / 30, MIN_LIFETIME + 5), (5, 0.1, MAX_LIFETIME)],
)
def test_the_lifetime_grows_with_the_observed_duration(duration, interval, expected):
    (track,) = track_frames([sample_line(5)] * (round(duration / interval) + 1), interval).tracks
    assert [track.is_alive(duration + expected + margin) for margin in (-0.05, 0.05)] == [True, False]


@pytest.mark.parametrize(("x", "expected"), [(6.5, False), (15, True)])
def test_a_new_span_is_dominant_only_away_from_one_that_was_observed_for_longer(x, expected):
    assert bool(track_frames([sample_line(5)] * 10 + [sample_line(x)] * 2).find_dominant_span()) is expected
