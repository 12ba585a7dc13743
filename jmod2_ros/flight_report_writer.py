"""The video, the plot and the result of a simulated flight, from what the nodes publish."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from nav_msgs.msg import Path as PathMessage
from sensor_msgs.msg import Image, PointCloud2
from vision_msgs.msg import Detection2DArray

from jmod2.evaluation.batch_runner import save_flights
from jmod2.evaluation.flight import FlightResult
from jmod2.io.messages import path_from_message, points_from_message
from jmod2.sim.simulation import Simulation
from jmod2.visualization.flight_plot import plot_flight
from jmod2.visualization.flight_video import open_simulation_video
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import Error
from jmod2_ros import conversions
from jmod2_ros.node import ConfiguredNode


class FlightReportWriter:
    def __init__(self, node: ConfiguredNode[Any], simulation: Simulation, output_directory: Path) -> None:
        self._simulation = simulation
        self._output_directory = output_directory
        self._video = ExitStack()
        self._add_frame = self._video.enter_context(open_simulation_video(simulation, output_directory))
        self._image: Array | None = None
        self._latest_messages: dict[type, Any] = {}
        topics = {Image: "depth/image", Detection2DArray: "obstacles", PointCloud2: "occupied", PathMessage: "path"}
        for message_type, topic in topics.items():
            node.subscribe(
                message_type, topic, lambda message: self._latest_messages.update({type(message): message}), 1
            )

    @property
    def _occupied_points(self) -> Array:
        cloud = self._latest_messages.get(PointCloud2)
        return conversions.extract_positions(points_from_message(cloud)) if cloud else np.empty((0, 3))

    def add_frame(self, image: Array, status: str) -> None:
        """Write the previous frame, whose depth has arrived by now."""
        previous_image = self._image
        self._image = image
        depth = self._latest_messages.get(Image)
        if previous_image is not None and depth:
            depth_map = np.frombuffer(depth.data, np.float32).reshape(depth.height, depth.width)
            obstacles = conversions.obstacles_from_message(
                self._latest_messages.get(Detection2DArray, Detection2DArray())
            )
            path = path_from_message(self._latest_messages.get(PathMessage, PathMessage()))
            self._add_frame(previous_image, depth_map, obstacles, self._occupied_points, path, status)

    def write_report(self, flight: FlightResult) -> None:
        self._video.close()
        plot_flight(self._simulation, self._occupied_points, self._output_directory)
        save_flights([flight], self._output_directory)

    def close(self) -> None:
        """Discard the video of an unfinished flight, so that the output directory keeps its earlier report intact."""
        with suppress(Error), self._video:
            raise Error("The flight did not finish.")
