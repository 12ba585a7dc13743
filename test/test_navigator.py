import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import jmod2
from jmod2.evaluation.flight import run_closed_loop, run_flight
from jmod2.perception.inference import Network
from jmod2.sim.evaluation_worlds import WORLD_GENERATORS
from jmod2.sim.scene import Scene
from jmod2.sim.simulation import Scenario, Simulation
from support import CAMERA, make_camera_pose

COUNT_KERNELS_SCRIPT = """
import gc, numba.extending, jmod2
from jmod2.evaluation.flight import run_flight
from jmod2.sim.simulation import Scenario, Simulation
from jmod2.sim.sensor import CAMERA

def count_signatures():
    kernels = [value for value in gc.get_objects() if numba.extending.is_jitted(value)]
    return sum(len(kernel.signatures) for kernel in kernels)

jmod2.Navigator(CAMERA)
Simulation(Scenario()).warm_up()
initial_count = count_signatures()
outcome = run_flight(Scenario(seed=507, fault="odometry_jumps"), jmod2.Config()).outcome
print(outcome, initial_count > 10, count_signatures() - initial_count)
"""


def test_the_planner_gets_the_field_of_view_of_the_camera_as_it_is_mounted():
    navigator = jmod2.Navigator(jmod2.Camera.from_hfov(320, 240, np.radians(60)))
    navigator.observe(np.zeros((240, 320), np.uint8), make_camera_pose((0, 0, 2), roll=np.pi / 2), 0.0)
    assert np.degrees(navigator.pilot.field_of_view) == pytest.approx((46.8, 60), abs=0.1)


def test_holds_position_before_the_first_frame():
    navigator = jmod2.Navigator(CAMERA)
    navigator.set_goal((9, 0, 2))
    setpoint = navigator.step(jmod2.State(position=[1, 2, 3], velocity=(0, 0, 0), yaw=0.5), 10.0)
    assert np.allclose(setpoint.to_array(), [1, 2, 3, 0, 0, 0, 0, 0, 0, 0.5])
    assert (navigator.status, navigator.reason) == ("holding", "no_frames")
    navigator.cancel()
    assert navigator.status == "idle"


def test_a_flight_is_repeatable():
    scenario = Scenario(seed=502, camera="ideal", goal=(17, 2, 3))
    first, second = (run_flight(scenario, jmod2.Config()) for _ in range(2))
    assert first.outcome == "arrived"
    assert first.model_dump(exclude={"frame_ms"}) == second.model_dump(exclude={"frame_ms"})


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("frozen", "no_frames"), ("odometry_nan", "no_odometry")],
)
def test_holds_through_a_failure_reports_the_reason_and_arrives(fault, reason):
    flight = run_flight(Scenario(seed=507, fault=fault, goal=(36, 3, 3)), jmod2.Config())
    assert flight.outcome == "arrived"
    assert flight.holds[reason] > 1


def test_the_takeoff_height_follows_an_odometry_reset():
    navigator = jmod2.Navigator(CAMERA)
    for index, height in enumerate((2, 2, -1, -1)):
        navigator.step(jmod2.State((0, 0, height), (0, 0, 0), 0), index / 50)
    assert navigator.pilot.ground == pytest.approx(-3)


@pytest.mark.parametrize("seed", range(3))
def test_step_returns_a_finite_setpoint_for_any_input_in_flight(seed):
    rng = np.random.default_rng(seed)
    numbers = [np.nan, np.inf, -1e300, 1e9, 5e4, -90.0, 0.0, None, "fast"]
    navigator = jmod2.Navigator(CAMERA)
    state = jmod2.State((0, 0, 2), (1, 0, 0), 0.0)
    navigator.step(state, 0.0)
    for index in range(300):
        navigator.set_goal((9, index, 2))
        number = numbers[rng.integers(len(numbers))]
        field = rng.choice(["position", "velocity", "yaw", "stamp", "now", "none"])
        value = {field: (number, 0, 2)[: rng.choice([2, 3, 3])] if field in ("position", "velocity") else number}
        now = value.pop("now", index / 50)
        value.pop("none", None)
        assert np.isfinite(navigator.step(replace(state, **value), now).to_array()).all()


def test_flies_through_a_dense_forest_under_arducopters_shaping_in_wind():
    simulation = Simulation(Scenario(world="dense_forest", seed=510, controller="ardupilot", wind=4))
    for _ in run_closed_loop(simulation, jmod2.Navigator(CAMERA)):
        if simulation.vehicle.position[0] > 25:
            break
    assert simulation.vehicle.position[0] > 25
    assert simulation.min_clearance > 0.5


@pytest.mark.parametrize("material", ["wall", "paint"])
def test_flies_along_a_near_wall_whose_depth_the_network_doubles(material, monkeypatch):
    def make_walled_world(rng, textures):
        scene = Scene(rng, textures)
        scene.add_ground(scene.add_material("ground", 4, obstacle=False))
        scene.add_box((2.2, 0, 0), (0.4, 12, 7), scene.add_material(material, 2))
        return scene.build_world((0, 0, 1.5), (12, 0, 2), (-5, -9, 0), (15, 9, 5))

    def predict_doubled_depth(network, image):
        prediction = predict(network, image)
        return replace(prediction, depth=2 * prediction.depth, find_boxes=list)

    predict = Network.predict
    monkeypatch.setitem(WORLD_GENERATORS, "walled", make_walled_world)
    monkeypatch.setattr(Network, "predict", predict_doubled_depth)
    simulation = Simulation(Scenario(world="walled"))
    for _ in run_closed_loop(simulation, jmod2.Navigator(CAMERA)):
        if abs(simulation.vehicle.position[1]) > 6 or simulation.vehicle.time >= 20:
            break
    assert simulation.min_clearance > 0.4
    assert np.abs(np.array(simulation.track)[:, 1]).max() > 6  # the end of the wall


def test_keeps_clear_of_textureless_walls_that_it_flies_along():
    flight = run_flight(Scenario(world="facade", seed=508), jmod2.Config())
    assert flight.outcome == "arrived"
    assert flight.nearest > 1


@pytest.mark.parametrize("rise", [1, 3])
def test_reaches_a_goal_straight_above_through_space_that_is_unobserved(rise):
    simulation = Simulation(Scenario(world="dead_end", seed=509))
    navigator = jmod2.Navigator(CAMERA)
    for _ in run_closed_loop(simulation, navigator):
        navigator.set_goal(simulation.world.start + (0, 0, rise))
        if navigator.status == "arrived" or simulation.vehicle.time >= 20:
            break
    assert navigator.status == "arrived"
    assert simulation.min_clearance > 0.7


def test_brakes_for_an_obstacle_that_enters_observed_free_space():
    def make_square_world(rng, textures):
        scene = Scene(rng, textures)
        scene.add_ground(scene.add_material("ground", 4, obstacle=False))
        scene.add_box((30, 0, 0), (0.4, 50, 15), scene.add_material("bark", 6))
        scene.add_box((0, 0, -100), (0.3, 1.0, 3.0), scene.add_material("paint", 2))
        return scene.build_world((0, 0, 1.5), (25, 0, 1.5), (-5, -9, 0), (30, 9, 5))

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(WORLD_GENERATORS, "square", make_square_world)
        simulation = Simulation(Scenario(world="square", seed=1))
    speeds = []
    navigator = jmod2.Navigator(CAMERA, jmod2.Config(planner={"max_speed": 3}))
    vehicle = simulation.vehicle
    for _ in run_closed_loop(simulation, navigator):
        if vehicle.position[0] > 8:
            simulation.world.move_last_part(np.array([12, 0, 1.5]))
            speeds.append(vehicle.velocity[0])
        if len(speeds) == 75:
            break
    assert speeds[0] > 2.7
    assert speeds[40] < 2.2
    assert simulation.min_clearance > 0.5


def test_nothing_compiles_in_flight():
    assert subprocess.check_output([sys.executable, "-c", COUNT_KERNELS_SCRIPT], text=True).split() == [
        "failed",
        "True",
        "0",
    ]
