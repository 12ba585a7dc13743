"""The paper's tables and its figure, from the networks of baselines.py: tables.py PART RUNS TEST [NAME...]

PART is 1, 2, 3, 4 or picture. The names select among a table's networks.
"""

import os
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cv2  # noqa: E402
import numpy as np  # noqa: E402
from scipy.stats import bootstrap  # noqa: E402

from jmod2 import Camera, Config, Navigator  # noqa: E402
from jmod2.evaluation.batch_runner import load_flights, save_flights  # noqa: E402
from jmod2.evaluation.flight import FlightLogger, configure_flight, run_closed_loop  # noqa: E402
from jmod2.evaluation.metrics import average_metrics  # noqa: E402
from jmod2.evaluation.offline_evaluation import PAPER_COLUMNS, find_recordings, read_labels  # noqa: E402
from jmod2.evaluation.paper_metrics import MetricAccumulator  # noqa: E402
from jmod2.geometry.rectifier import Rectifier  # noqa: E402
from jmod2.io.images import write_image  # noqa: E402
from jmod2.io.inputs import open_recording  # noqa: E402
from jmod2.perception.inference import REFERENCE_FOCAL, SHIPPED_MODEL, Network  # noqa: E402
from jmod2.perception.obstacles import segment_obstacles  # noqa: E402
from jmod2.perception.scale import compute_correction_factor  # noqa: E402
from jmod2.sim.sensor import CAMERA  # noqa: E402
from jmod2.sim.simulation import Scenario, Simulation  # noqa: E402
from jmod2.sim.vehicle import STEP  # noqa: E402
from jmod2.visualization.depth_visualization import colourize_depth, draw_boxes, draw_label  # noqa: E402

NAMES = "depth", "detector", "eigen", "full-mae", "jrn", "jmod2", "vgg19", "shipped"
SEGMENTATION_NETWORKS = "full-mae", "jrn"
CROPS = (256, 160), (230, 144), (204, 128), (154, 96), (128, 80)
# Each row's network, the paper's padding [m] and the depth correction. Eigen has no boxes for Eq. 3.
FLIGHT_ROWS = (
    ("eigen", 1.854, "none"),
    ("jmod2", 1.034, "none"),
    ("jmod2", 1.034, "detector"),
    ("shipped", 1.034, "detector"),
)
FLIGHT_SEEDS = range(4000, 4015)
STUCK_TIMEOUT = 60  # s
STUCK_RADIUS = 1.0  # m
RESAMPLE_COUNT = 2000


def get_model_path(name):
    return SHIPPED_MODEL if name == "shipped" else RUNS / ("vgg19/jmod2.onnx" if name == "vgg19" else f"{name}.onnx")


def select_networks(*names):
    """Those of `names` that the command line gives. The VGG19 network is included only if it gives that."""
    return [name for name in names if (name in SELECTION if SELECTION else name != "vgg19")]


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")


def load_samples(directory, step=1):
    """Images with their cameras, true depths and obstacle masks."""
    for frame in islice(open_recording(directory).frames, 0, None, step):
        if frame.truth:
            yield frame.image, frame.camera, *read_labels(frame)


def predict_frame(name, image, camera, is_corrected=False):
    """Depth and boxes on the image's pixels. Eq. 3 gives a network without a detector the boxes of `detector`."""
    rectifier = Rectifier(camera)
    rectified = rectifier.rectify_image(image)
    prediction = Network(get_model_path(name), rectifier.camera).predict(rectified)
    depth = np.where(prediction.sky > 0.5, np.inf, prediction.depth)
    boxes = prediction.boxes
    if is_corrected:
        detector = (
            prediction
            if name in ("jmod2", "vgg19", "shipped")
            else Network(get_model_path("detector"), rectifier.camera).predict(rectified)
        )
        depth = depth * np.float32(compute_correction_factor(prediction.depth, detector.boxes))
    boxes = segment_obstacles(depth, prediction.obstacle > 0.5) if name in SEGMENTATION_NETWORKS else boxes
    grid = rectifier.camera.with_size(*depth.shape[::-1])
    return rectifier.restore_map(depth), [replace(box, box=rectifier.restore_box(box.box, grid)) for box in boxes]


def accumulate_metrics(name, frames, is_corrected=False):
    accumulator = MetricAccumulator()
    for image, camera, truth, obstacles in frames:
        accumulator.add_frame(*predict_frame(name, image, camera, is_corrected), truth, obstacles)
    return accumulator


def score_worlds(name, worlds, is_corrected=False):
    """One accumulator for each world's frames."""
    return [accumulate_metrics(name, frames, is_corrected) for frames in worlds]


def pool_metrics(accumulators):
    return MetricAccumulator.from_parts(accumulators).compute_metrics()


def average_recordings(accumulators):
    return average_metrics([accumulator.compute_metrics() for accumulator in accumulators])


def format_differences(first, second, keys, combine=pool_metrics):
    """Each metric of `first` minus that of `second`, with its 95 % interval by a paired bootstrap over the worlds."""

    def compute_differences(indices):
        minuend, subtrahend = (combine([worlds[index] for index in indices]) for worlds in (first, second))
        return [minuend.get(key, np.nan) - subtrahend.get(key, np.nan) for key in keys]

    indices = np.arange(len(first))
    result = bootstrap([indices], compute_differences, n_resamples=RESAMPLE_COUNT, method="percentile", rng=0)
    return [
        "{:+.3f} ({:+.3f} to {:+.3f})".format(*values)
        for values in zip(compute_differences(indices), *result.confidence_interval, strict=True)
    ]


def load_test_worlds(step=1):
    return [list(load_samples(directory, step)) for directory in find_recordings(TEST)]


def is_applicable(name, key):
    is_depth_metric = key.startswith(("full", "scale", "obstacle"))
    if name in ("depth", "eigen"):
        return is_depth_metric
    if name == "detector":
        return not is_depth_metric
    return not (name in SEGMENTATION_NETWORKS and key.startswith("detection"))


def print_table_1():
    worlds = load_test_worlds()
    scores = {name: score_worlds(name, worlds) for name in select_networks(*NAMES)}
    rows = []
    difference_rows = []
    for name, accumulators in scores.items():
        metrics = pool_metrics(accumulators)
        keys = [key for key in PAPER_COLUMNS if is_applicable(name, key) and key in metrics]
        rows.append((name, *(metrics[key] if key in keys else "-" for key in PAPER_COLUMNS)))
        if name != "jmod2" and "jmod2" in scores:
            differences = dict(zip(keys, format_differences(scores["jmod2"], accumulators, keys), strict=True))
            difference_rows.append((name, *(differences.get(key, "-") for key in PAPER_COLUMNS)))
    print_table(("Network", *PAPER_COLUMNS.values()), rows)
    print_table(("J-MOD² minus", *PAPER_COLUMNS.values()), difference_rows)


def crop_samples(frames, size, is_focal_length_known):
    """The middle of each frame, enlarged. Unless `is_focal_length_known`, the network gets the old focal length."""
    left, top = np.subtract(CROPS[0], size) // 2
    zoom = CROPS[0][0] / size[0]
    for image, camera, *labels in frames:
        image, truth, mask = (values[top : top + size[1], left : left + size[0]] for values in (image, *labels))
        truth, mask = (
            cv2.resize(np.float32(values), CROPS[0], None, 0, 0, cv2.INTER_NEAREST_EXACT) for values in (truth, mask)
        )
        camera = replace(camera, fx=camera.fx * zoom, fy=camera.fy * zoom) if is_focal_length_known else camera
        yield cv2.resize(image, CROPS[0]), camera, truth, mask > 0


def print_table_2():
    worlds = load_test_worlds(5)
    keys = "full_rmse", "scale_invariant", "obstacle_weighted", "obstacle_mean", "detection_mean"
    rows = []
    for name in select_networks("jmod2", "shipped"):
        for size in CROPS:
            variants = [
                score_worlds(
                    name, (crop_samples(frames, size, is_focal_length_known) for frames in worlds), is_corrected
                )
                for is_focal_length_known, is_corrected in ((0, 0), (0, 1), (1, 0))
            ]
            cells = (" / ".join(f"{pool_metrics(variant)[key]:.3g}" for variant in variants) for key in keys)
            rows.append((name, "{}×{}".format(*size), *cells, *format_differences(variants[1], variants[0], keys[:1])))
    header = (
        "As it is / Eq. 3 / true focal length",
        "Crop",
        *(PAPER_COLUMNS[key] for key in keys),
        "RMSE change by Eq. 3",
    )
    print_table(header, rows)


def replace_intrinsics(frames):
    """As in the paper, each image is taken to be as wide as those of its training."""
    for image, camera, *labels in frames:
        yield image, Camera.from_hfov(*camera.size, 2 * np.arctan(128 / REFERENCE_FOCAL)), *labels


def print_table_3():
    data = Path(os.environ["JMOD2_DATA"])
    rows = []
    directories = find_recordings(data / "moving") + find_recordings(data / "stills")
    recordings = [
        list(load_samples(directory, -(-open_recording(directory).frame_count // 10))) for directory in directories
    ]
    uncorrected = {}
    for name in select_networks(*(name for name in NAMES if name != "detector")):
        variants = [
            score_worlds(name, map(view, recordings), is_corrected)
            for view in (replace_intrinsics, iter)
            for is_corrected in (False, True)
        ]
        uncorrected[name] = variants[0]
        cells = (
            "{full_rmse:.2f} / {scale_invariant:.3f}".format(**average_recordings(variant)) for variant in variants
        )
        rows.append((name, *cells, *format_differences(variants[1], variants[0], ["full_rmse"], average_recordings)))
    print_table(
        ("RMSE / scale-invariant", "As it is", "Eq. 3", "True focal length", "Both", "RMSE change by Eq. 3"), rows
    )
    if joint := uncorrected.pop("jmod2", None):
        keys = "full_rmse", "scale_invariant"
        rows = [
            (name, *format_differences(joint, other, keys, average_recordings)) for name, other in uncorrected.items()
        ]
        print_table(("J-MOD² minus", *(PAPER_COLUMNS[key] for key in keys)), rows)


def fly_scenario(scenario, config):
    """The flight ends as stuck once the vehicle has stayed within `STUCK_RADIUS` for `STUCK_TIMEOUT`."""
    simulation = Simulation(scenario)
    navigator = Navigator(CAMERA, configure_flight(config, scenario, simulation.world))
    logger = FlightLogger(simulation)
    anchor_index = 0
    for _ in run_closed_loop(simulation, navigator):
        logger.record_status(navigator.status, navigator.reason)
        track = simulation.track
        if np.linalg.norm(track[-1] - track[anchor_index]) > STUCK_RADIUS:
            anchor_index = len(track) - 1
        elif (len(track) - anchor_index) * STEP > STUCK_TIMEOUT:
            simulation.outcome = simulation.outcome or "stuck"
    return logger.make_result()


def summarize_flights(name, padding, correction):
    """A row of Table IV. Each flight is saved when it ends, so a second run resumes."""
    config = Config.from_preset("paper").with_values(
        perception={"model": str(get_model_path(name)), "correction": correction}, planner={"padding": padding}
    )
    title = f"{name}, {padding} m" + ", Eq. 3" * (correction == "detector")
    directory = RUNS / "flights" / title
    flights = load_flights(directory) if directory.exists() else []
    for seed in FLIGHT_SEEDS[len(flights) :]:
        flights.append(fly_scenario(Scenario(seed=seed), config))
        save_flights(flights, directory)
    arrived = np.array([(result.seconds, result.distance) for result in flights if result.outcome == "arrived"])
    crash_count = sum(result.outcome == "crashed" for result in flights)
    means = [f"{values.mean():.1f} ± {values.std():.1f}" for values in arrived.T] or ["-", "-"]
    return title, len(arrived), len(flights) - len(arrived) - crash_count, crash_count, *means


def print_table_4():
    rows = [summarize_flights(*row) for row in FLIGHT_ROWS if select_networks(row[0])]
    print_table((f"Of {len(FLIGHT_SEEDS)} flights", "Arrived", "Stuck", "Crashed", "Time [s]", "Distance [m]"), rows)


def draw_figure():
    """The first frame of a forest, a street and a yard, as docs/joint.jpg."""
    rows = []
    directories = find_recordings(TEST)
    for image, camera, truth, obstacles in (next(load_samples(directories[number])) for number in (0, 3, 4)):
        joint, depth, detector = (predict_frame(name, image, camera) for name in ("jmod2", "depth", "detector"))
        panels = {"True depth": truth, "Depth only": depth[0], "J-MOD2": joint[0]}
        panels = {title: colourize_depth(values) for title, values in panels.items()}
        boxes = {"True boxes": segment_obstacles(truth, obstacles), "Detector only": detector[1], "J-MOD2 ": joint[1]}
        panels |= {title: draw_boxes(image, detections, 256) for title, detections in boxes.items()}
        for title, panel in panels.items():
            draw_label(panel, title, (4, 154))
        rows.append(np.hstack(list(panels.values())))
    write_image(Path(__file__).parents[2] / "docs" / "joint.jpg", np.vstack(rows))


if __name__ == "__main__":
    part = sys.argv[1]
    RUNS, TEST = map(Path, sys.argv[2:4])
    SELECTION = sys.argv[4:]
    cv2.setNumThreads(1)
    {"1": print_table_1, "2": print_table_2, "3": print_table_3, "4": print_table_4, "picture": draw_figure}[part]()
