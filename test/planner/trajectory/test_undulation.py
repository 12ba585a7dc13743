import numpy as np
import pytest

from executive_rig import Rig, make_snapshot


def fly_level_course(*obstacles, height=2.5, **parameters):
    """The rig, and the altitudes of its setpoints."""
    rig = Rig(make_snapshot(*obstacles), start=(-6, 0, height), **parameters).set_goals((34, 0, height))
    return rig, rig.run_for(30)[:, 2]


def test_a_fast_level_flight_undulates_and_arrives():
    rig, altitudes = fly_level_course()
    assert 0.3 < np.ptp(altitudes) < 1.0
    assert rig.executive.status == "arrived"


@pytest.mark.parametrize("parameters", [{"max_speed": 2}, {"undulation": 0}])
def test_a_slow_flight_or_one_without_the_wave_stays_level(parameters):
    assert np.ptp(fly_level_course(**parameters)[1]) < 0.05


@pytest.mark.parametrize("height", [1.3, 4.5])
def test_the_wave_stays_within_the_altitude_limits(height):
    altitudes = fly_level_course(height=height, undulation=1)[1]
    assert altitudes.min() > 1
    assert altitudes.max() < 5


def test_a_corridor_has_no_wave():
    walls = [((-8, y, 0), (36, y + 0.2, 7)) for y in (-1.4, 1.2)]
    assert np.ptp(fly_level_course(*walls)[1]) < 0.05
