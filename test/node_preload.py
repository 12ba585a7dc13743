"""What the fork server imports.

It loads none of jmod2's kernels, because the tests check that each node does. It does not import rclpy, whose tracing
library starts threads.
"""

import node_forking  # noqa: F401
import numba

import jmod2_ros.markers  # noqa: F401

numba.njit(lambda: None)()  # numba imports most of itself on first use.
