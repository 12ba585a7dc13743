import numpy as np
import pytest
from ground_station import LAND, LOITER, RETURN_ITEM, TAKEOFF, WAYPOINT, make_speed_item

from jmod2 import Error
from jmod2.autopilot.firmware import Home
from jmod2.autopilot.item_download import MissionItem
from jmod2.autopilot.mission_legs import Airspace, compile_legs
from jmod2.autopilot.protocol import ARDUPILOT, PX4, mavlink
from jmod2_planner import PlannerConfig
from jmod2_planner.mapping.fence import Circle, Fence

# At 60° north on PX4's sphere, 0.0001° is 11.12 m of latitude and 5.56 m of longitude.
HOME = Home(np.array([1.0, 2.0, 8.0]), (60.0, 10.0), 300.0)
FENCE = Fence(zones=[Circle(center=(1, 2), radius=40), Circle(center=(1, -20), radius=3, is_inclusion=False)])
TAKEOFF_ITEM = MissionItem(TAKEOFF, altitude=2.5)


def make_item(command=WAYPOINT, **fields):
    return MissionItem(command, **{"latitude": 60.0001, "longitude": 10.0001, "altitude": 3.0} | fields)


def compile_items(*items, profile=PX4):
    airspace = Airspace(profile, HOME, FENCE, PlannerConfig(geofence=(-30, -50, 50, 50)))
    return compile_legs(items, airspace, HOME.position, is_landed=True)


def test_coordinates_and_both_altitude_frames_give_world_positions():
    sea_level_item = make_item(frame=mavlink.MAV_FRAME_GLOBAL_INT, altitude=304)
    legs = compile_items(TAKEOFF_ITEM, make_item(), sea_level_item, make_item(LAND, latitude=59.9999, altitude=0))
    expected = [(6.56, 13.12, 11), (6.56, 13.12, 12), (6.56, -9.12, 12)]
    assert np.array([leg.position for leg in legs]) == pytest.approx(np.array(expected), abs=0.01)


def test_a_return_is_at_the_takeoff_altitude_and_ends_the_mission():
    legs = compile_items(TAKEOFF_ITEM, make_item(), RETURN_ITEM, make_item())
    assert legs[-1].position == pytest.approx((1, 2, 10.5))


def test_ardupilot_numbers_items_after_its_home_item_and_zeros_keep_the_position():
    legs = compile_items(make_item(), TAKEOFF_ITEM, make_item(), MissionItem(LOITER, param1=4), profile=ARDUPILOT)
    assert (legs[1].item_index, legs[1].name, legs[1].hold_time) == (3, "item 3 LOITER_TIME", 4)
    assert legs[1].position == pytest.approx(legs[0].position)


def test_a_speed_lasts_until_it_is_changed_or_reset():
    changes = [item for speed in (2, -1, -2) for item in (make_speed_item(speed), make_item())]
    limits = [leg.speed_limits for leg in compile_items(TAKEOFF_ITEM, make_item(), *changes)]
    assert limits == [{}, {"max_speed": 2}, {"max_speed": 2}, {}]


def test_over_terrain_only_the_takeoff_is_checked_against_the_altitude_limits():
    airspace = Airspace(PX4, HOME, FENCE, PlannerConfig(altitude_reference="terrain"))
    (leg,) = compile_legs([TAKEOFF_ITEM, make_item(altitude=20)], airspace, HOME.position, is_landed=True)
    assert leg.position[2] == 28


def test_longitude_wraps_at_the_antimeridian():
    frame = Home(np.zeros(3), (60.0, 179.99995)).make_frame(PX4.earth_radius)
    assert frame.compute_position(60.0, -179.99995) == pytest.approx((5.56, 0, 0), abs=0.01)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (make_item(mavlink.MAV_CMD_NAV_LOITER_TURNS), "LOITER_TURNS: it is not supported"),
        (make_item(mavlink.MAV_CMD_DO_SET_CAM_TRIGG_DIST), "DO_SET_CAM_TRIGG_DIST: it is not supported"),
        (make_item(54321), "MAV_CMD 54321: it is not supported"),
        (make_item(frame=mavlink.MAV_FRAME_GLOBAL_TERRAIN_ALT), "WAYPOINT: the frame GLOBAL_TERRAIN_ALT"),
        (make_item(altitude=50), "WAYPOINT: the altitude 50.0 m is outside 1.0 to 5.0 m"),
        (make_item(latitude=60.001), "WAYPOINT: it is outside the parameter geofence"),
        (make_item(latitude=60.0004), "WAYPOINT: it is outside the fence"),
        (make_item(latitude=59.9998, longitude=10), "WAYPOINT: it is outside the fence"),
        (make_item(latitude=60.000355, longitude=10), "WAYPOINT: it is within 1.2 m of the fence"),
        (make_item(autocontinue=False), "WAYPOINT: autocontinue"),
        (MissionItem(mavlink.MAV_CMD_NAV_DELAY, param1=-1), "DELAY: the time -1 s"),
        (TAKEOFF_ITEM, "TAKEOFF: a take-off must come first"),
    ],
)
def test_an_item_that_cannot_be_flown_is_refused_by_number_and_name(item, message):
    with pytest.raises(Error, match=f"item 3 {message}"):
        compile_items(TAKEOFF_ITEM, make_item(), item)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "no waypoint"),
        ([make_item()], "no take-off"),
        ([TAKEOFF_ITEM._replace(altitude=1.2), make_item()], "1.2 m is outside 1.8 to 5.0 m"),
    ],
)
def test_a_mission_from_the_ground_needs_a_takeoff_into_the_altitude_limits(items, message):
    with pytest.raises(Error, match=message):
        compile_items(*items)
