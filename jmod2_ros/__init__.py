"""The ROS 2 nodes and their conversions. No algorithm lives here."""

import os

# Idle threads of OpenBLAS spin, and would take a small computer's other cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
