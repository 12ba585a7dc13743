"""The campaigns in the results. They are kept in the output directory, so a second run resumes."""

import argparse
import fnmatch
import os
import zlib
from collections import Counter
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np  # noqa: E402

from jmod2 import Config  # noqa: E402
from jmod2.evaluation.batch_runner import load_flights, run_flights, save_flights  # noqa: E402
from jmod2.sim.faults import FAULTS  # noqa: E402
from jmod2.sim.simulation import Scenario  # noqa: E402

STEMS = sorted(Path(os.environ["JMOD2_DATA"]).glob("stem_maps/*.csv")) if "JMOD2_DATA" in os.environ else []
FIRST_SEED = 9000
SEEDS_PER_ROW = 100_000
BRIEFLY_TESTED_FAULTS = "silent", "frozen", "black", "blinded", "odometry_stops", "odometry_nan", "intruder"
OTHER_TRAFFIC_WORLDS = "cyclists", "receding_van", "stopping_van", "approaching_walker", "hidden_walkers"
COLUMNS = (
    *("Campaign", "Arrived", "Crashed", "Mean time [s]", "Nearest [m]", "Largest goal error on arrival [m]"),
    *("Altitudes [m]", "All held for", "Other endings"),
)
# A name, the number of flights, the scenario and the configuration.
CAMPAIGNS = [
    ("forest", 100, {}, Config()),
    *[(world, 20, {"world": world}, Config()) for world in ("thicket", "street", "walls", "facade", "dead_end")],
    *[(world, 50, {"world": world}, Config()) for world in ("leafless", "cables", "long_cables", "level_cables")],
    ("cables, 2 m/s", 10, {"world": "cables"}, Config(planner={"max_speed": 2})),
    *[(world, 10, {"world": world}, Config()) for world in ("fences", "windy_forest", "dusk")],
    *[(world, 50, {"world": world}, Config()) for world in ("vans", "walkers")],
    *[(world, 20, {"world": world}, Config()) for world in OTHER_TRAFFIC_WORLDS],
    ("forest, ideal camera, 10 m/s", 20, {"camera": "ideal"}, Config(planner={"max_speed": 10})),
    *[
        (f"forest, {fault}", 10 if fault in BRIEFLY_TESTED_FAULTS else 20, {"fault": fault}, Config())
        for fault in FAULTS
    ],
    ("dense_forest, ardupilot", 20, {"world": "dense_forest", "controller": "ardupilot"}, Config()),
    ("forest, wind 8 m/s", 20, {"wind": 8}, Config()),
    ("forest, frames 500 ms late", 10, {"latency": 0.5}, Config()),
    *[(path.name, 10, {"world": str(path)}, Config()) for path in reversed(STEMS)],
    ("building, indoor preset", 30, {"world": "building"}, Config.from_preset("indoor")),
    ("slope, terrain", 20, {"world": "slope"}, Config(planner={"altitude_reference": "terrain"})),
    ("hills", 5, {"world": "hills"}, Config()),
    *[(f"forest, {rate} Hz", 5, {"rate": rate}, Config()) for rate in (5, 2, 1)],
    *[(f"forest, {speed} m/s", 5, {}, Config(planner={"max_speed": speed})) for speed in (3, 8, 15)],
    ("forest, 15 m/s and 10 m/s²", 5, {}, Config(planner={"max_speed": 15, "max_acceleration": 10})),
    *[(f"forest, odometry noise ×{noise}", 20, {"odometry_noise": noise}, Config()) for noise in (3, 5, 10, 20)],
]


def get_first_seed(name, first_seed):
    """Each row has its own block of seeds, which depends on its name alone."""
    return first_seed + SEEDS_PER_ROW * zlib.crc32(name.encode())


def format_row(name, flights):
    arrived = [flight for flight in flights if flight.outcome == "arrived"]
    goal_errors = [flight.goal_error for flight in arrived if flight.goal_error is not None]
    cells = (
        name,
        f"{len(arrived)} of {len(flights)}",
        sum(flight.outcome == "crashed" for flight in flights),
        f"{np.mean([flight.seconds for flight in arrived]):.1f}" if arrived else "-",
        f"{min(flight.nearest for flight in flights):.2f}",
        f"{max(goal_errors):.2f}" if goal_errors else "-",
        f"{min(flight.lowest for flight in flights):.1f} to {max(flight.highest for flight in flights):.1f}",
        ", ".join(f"`{key}`" for key in flights[0].holds if all(result.holds.get(key, 0) > 1 for result in flights)),
        ", ".join(f"{count} {ending}" for ending, count in count_endings(flights).items()),
    )
    return "| " + " | ".join(map(str, cells)) + " |"


def count_endings(flights):
    """How the flights that neither arrived nor crashed ended."""
    others = [flight for flight in flights if flight.outcome not in ("arrived", "crashed")]
    return Counter(f"`{flight.reason if flight.outcome == 'failed' else flight.outcome}`" for flight in others)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names of rows, or shell patterns; all by default")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="each row adds its own offset")
    parser.add_argument("--runs", type=int, help="flights for each row, in place of its own number")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_intermixed_args()
    names = [campaign[0] for campaign in CAMPAIGNS]
    for pattern in arguments.rows:
        if not fnmatch.filter(names, pattern):
            parser.error(f"No row matches '{pattern}'. The rows are: {'; '.join(names)}")
    return arguments


def run_campaigns(arguments):
    print("| " + " | ".join(COLUMNS) + " |")
    print("| --- " * len(COLUMNS) + "|")
    for name, run_count, options, config in CAMPAIGNS:
        if not any(fnmatch.fnmatch(name, pattern) for pattern in arguments.rows or ["*"]):
            continue
        run_count = arguments.runs or run_count
        directory = arguments.output_directory / name.replace("/", " per ") / f"{arguments.first_seed}+{run_count}"
        if not (directory / "flights.json").exists():
            first_seed = get_first_seed(name, arguments.first_seed)
            scenarios = [Scenario(seed=first_seed + index, **options) for index in range(run_count)]
            save_flights(list(run_flights(scenarios, config, None, arguments.jobs)), directory)
        print(format_row(name, load_flights(directory)), flush=True)


if __name__ == "__main__":
    run_campaigns(parse_arguments())
