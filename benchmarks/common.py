"""Shared helpers of the benchmarks. Import this first: it pins the process to one core."""

import os
import platform
import re
import time
from itertools import islice
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
DATA = Path(os.environ["JMOD2_DATA"]) if "JMOD2_DATA" in os.environ else None


def measure_time(function, *arguments, **options):
    """The result of a call, and the milliseconds of CPU time that it took."""
    start_time = time.process_time()
    result = function(*arguments, **options)
    return result, 1000 * (time.process_time() - start_time)


def collect_flight_frames(scenario, count):
    """The results of the first `count` frames of a flight on default settings, each with its ground truth."""
    from jmod2 import Navigator
    from jmod2.evaluation.flight import run_closed_loop
    from jmod2.sim.sensor import CAMERA
    from jmod2.sim.simulation import Simulation

    simulation = Simulation(scenario)
    steps = run_closed_loop(simulation, Navigator(CAMERA))
    return list(islice(((step.result, simulation.sensor.get_ground_truth()) for step in steps if step.frame), count))


def print_table(header, rows):
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"One core of {name[1] if name else platform.machine()}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
