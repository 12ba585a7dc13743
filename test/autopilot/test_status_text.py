import numpy as np

from jmod2.autopilot.status_text import WARNING, StatusTextQueue


def test_a_long_text_is_split_into_lines_that_fit_a_statustext():
    queue = StatusTextQueue()
    queue.add_event(text := "mission failed: item 12 WAYPOINT: the altitude 50.0 m is outside 1.0 to 5.0 m")
    lines = [queue.pop_line(now).text for now in (0, 1)]
    assert max(map(len, lines)) <= 50
    assert " ".join(lines) == f"jmod2: {text}"


def test_a_flickering_state_is_rate_limited_and_its_last_value_is_sent():
    queue = StatusTextQueue()
    lines = []
    for index, now in enumerate(np.arange(0, 30, 0.1)):
        queue.update_state("planner", f"holding: {index % 3}" if now < 10 else "failed: stuck", WARNING, now)
        lines += filter(None, [queue.pop_line(now)])
    assert 4 <= len(lines) <= 6
    assert lines[-1] == (WARNING, "jmod2: failed: stuck")
