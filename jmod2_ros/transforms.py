"""A TF listener, and a message filter that delays each message until its transform is available."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from tf2_msgs.msg import TFMessage

from jmod2.geometry.transforms import TransformBuffer
from jmod2.io.messages import add_transforms, seconds_from_message
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import Error
from jmod2_ros.node import LATCHED_HISTORY_QOS, ConfiguredNode

TRANSFORM_TIMEOUT = 0.25  # s
MAX_QUEUE_LENGTH = 64  # messages


class TransformListener:
    """Keeps `buffer` up to date."""

    def __init__(self, node: ConfiguredNode[Any]) -> None:
        self.buffer = TransformBuffer()
        self._node = node
        self._queue_processors: list[Callable[[], None]] = []
        node.subscribe_to_batches(TFMessage, "/tf", partial(self._add_transforms, static=False), 100)
        node.subscribe_to_batches(
            TFMessage, "/tf_static", partial(self._add_transforms, static=True), LATCHED_HISTORY_QOS
        )

    def _add_transforms(self, messages: list[TFMessage], static: bool) -> None:
        for message in messages:
            self._node.catch_errors(add_transforms)(self.buffer, message, static)
        for process_queue in self._queue_processors:
            process_queue()

    def create_message_filter(
        self,
        lookup: Callable[[str, str, float], Array],
        on_pose: Callable[[Any, Array], object],
        on_timeout: Callable[[Any, Error], object],
    ) -> Callable[[Any], None]:
        """A subscriber's callback. The newest message that has a pose goes to `on_pose`, and older ones are dropped."""
        queue: deque[Any] = deque(maxlen=MAX_QUEUE_LENGTH)

        def drop_through(index: int) -> None:
            for _ in range(index + 1):
                queue.popleft()

        def process_queue() -> None:
            stamps = [seconds_from_message(message.header.stamp) for message in queue]
            for index in reversed(range(len(queue))):
                message = queue[index]
                try:
                    pose = lookup(self._node.world_frame, message.header.frame_id, stamps[index])
                except Error as error:
                    if abs(stamps[-1] - stamps[index]) <= TRANSFORM_TIMEOUT and len(queue) - index < MAX_QUEUE_LENGTH:
                        continue
                    drop_through(index)
                    on_timeout(message, error)
                else:
                    drop_through(index)
                    on_pose(message, pose)
                return

        def enqueue_message(message: Any) -> None:
            queue.append(message)
            process_queue()

        self._queue_processors.append(process_queue)
        return enqueue_message
