import pytest

from jmod2.evaluation.tracking_metrics import TrackedBox, score_tracking


def make_box(identity, left, x=0.0):
    return TrackedBox(identity, (left, 0, left + 10, 30), (x, 0.0, 0.0))


def test_misses_false_boxes_and_errors_are_counted():
    scores = score_tracking([([make_box(1, 0), make_box(2, 50)], [make_box(7, 1, 0.3), make_box(8, 90)]), ([], [])])
    assert (scores.recall, scores.precision, scores.errors) == (0.5, 0.5, [0.3])


def test_a_return_to_an_earlier_id_is_a_switch_but_no_new_identity():
    scores = score_tracking([([make_box(1, 0)], [make_box(identity, 0)]) for identity in (7, 8, 7, 7)])
    assert (scores.identity_counts, scores.switch_count, scores.idf1) == ([2], 2, 0.75)


def test_a_match_holds_against_a_better_overlap():
    truths = [make_box(1, 0)]
    scores = score_tracking([(truths, [make_box(7, 0)]), (truths, [make_box(7, 4), make_box(8, 0)])])
    assert (scores.identity_counts, scores.false_count) == ([1], 1)


def test_one_id_for_two_people_lowers_idf1():
    assert score_tracking([([make_box(identity, 0)], [make_box(7, 0)]) for identity in (1, 2)]).idf1 == pytest.approx(
        0.5
    )
