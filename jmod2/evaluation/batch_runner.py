"""Batches of simulated flights in parallel processes, and their summary."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
from pydantic import TypeAdapter

from jmod2.config import Config
from jmod2.evaluation.flight import FlightResult, run_flight
from jmod2.sim.simulation import Scenario
from jmod2.visualization.rerun_target import RerunTarget
from jmod2_planner.common.file_io import read_bytes, write_file

_RESULTS_ADAPTER = TypeAdapter(list[FlightResult])


def run_flights(
    scenarios: list[Scenario],
    config: Config,
    output_directory: Path | None,
    job_count: int,
    rerun_target: RerunTarget | None = None,
) -> Iterator[FlightResult]:
    """Yields the results in the order of `scenarios`. The first flight gets a video, and goes to `rerun_target`."""
    pool = ProcessPoolExecutor(min(job_count, len(scenarios)), get_context("spawn"), cv2.setNumThreads, (1,))
    try:
        futures = [
            pool.submit(
                run_flight,
                scenario,
                config,
                output_directory,
                with_video=not index,
                rerun_target=None if index else rerun_target,
            )
            for index, scenario in enumerate(scenarios)
        ]
        yield from (future.result() for future in futures)
    finally:
        pool.shutdown(cancel_futures=True)


def save_flights(flights: list[FlightResult], output_directory: Path) -> None:
    write_file(output_directory / "flights.json", _RESULTS_ADAPTER.dump_json(flights, indent=1))


def load_flights(output_directory: Path) -> list[FlightResult]:
    return _RESULTS_ADAPTER.validate_json(read_bytes(output_directory / "flights.json"))


def format_summary(flights: list[FlightResult]) -> str:
    """The metrics of the paper's Table IV, the minimum clearance, and each failure."""
    arrived = [flight for flight in flights if flight.outcome == "arrived"]
    failures = Counter(flight.outcome for flight in flights if flight.outcome != "arrived")
    lines = [
        f"Arrived   {len(arrived)} of {len(flights)}" + "".join(f", {count} {name}" for name, count in failures.items())
    ]
    if arrived:
        for name, field, unit in (
            ("Time", "seconds", "s"),
            ("Distance", "distance", "m"),
            ("Top speed", "top_speed", "m/s"),
        ):
            values = [getattr(flight, field) for flight in arrived]
            stddev_text = f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
            lines.append(f"{name:<9} {np.mean(values):.1f}{stddev_text} {unit}")
    if goal_errors := [flight.goal_error for flight in arrived if flight.goal_error is not None]:
        lines.append(f"Goal      at most {max(goal_errors):.2f} m from the true goal on arrival")
    lines.append(f"Nearest   {min(flight.nearest for flight in flights):.2f} m from the vehicle's centre")
    if clearances := [flight.nearest_actor for flight in flights if flight.nearest_actor is not None]:
        lines.append(f"Traffic   {min(clearances):.2f} m at the nearest, median {np.median(clearances):.2f} m")
    if frame_times := [flight.frame_ms for flight in flights if flight.frame_ms]:
        lines.append(f"CPU time  {np.mean(frame_times):.1f} ms a frame")
    for flight in flights:
        if flight.outcome != "arrived":
            cause = f" ({flight.reason})" * bool(flight.reason)
            lines.append(f"--seed {flight.seed}: {flight.outcome}{cause} after {flight.seconds:.1f} s")
    return "\n".join(lines)
