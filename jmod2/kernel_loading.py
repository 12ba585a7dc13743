"""Loads the kernels of perception and planning, and on a cache miss compiles the two sets in parallel.

numba compiles under a global lock, so that takes a second process.
"""

import subprocess
import sys
from functools import cache

from numba.core import event

from jmod2.perception.pipeline import warm_up_perception
from jmod2_planner.warm_up import warm_up_planner

# The arguments are the parent's `sys.path`, so that both processes use the same installation and cache.
COMPILE_PLANNER_SCRIPT = """
import gc, sys
gc.disable()
sys.path[:] = sys.argv[1:]
from jmod2_planner.warm_up import warm_up_planner
warm_up_planner()
"""
COMPILE_SIMULATOR_SCRIPT = """
from jmod2.sim.simulation import Scenario, Simulation
Simulation(Scenario()).warm_up()
"""


class _CacheMissListener(event.Listener):
    """Starts the planner's compilation in a subprocess when this process first compiles a kernel.

    If this process has imported the simulator, the subprocess compiles that too.
    """

    process: subprocess.Popen[bytes] | None = None

    def on_start(self, _: event.Event) -> None:
        if self.process is None:
            script = COMPILE_PLANNER_SCRIPT + COMPILE_SIMULATOR_SCRIPT * ("jmod2.sim.simulation" in sys.modules)
            # This process makes the same calls later, and so raises any error itself.
            command = [sys.executable, "-c", script, *map(str, sys.path)]
            self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def on_end(self, _: event.Event) -> None:
        pass


@cache
def load_kernels() -> None:
    """Compile or load every kernel that a `Navigator` calls, so that none compiles in flight."""
    listener = _CacheMissListener()
    try:
        with event.install_listener("numba:compile", listener):
            warm_up_perception()
        if listener.process:
            listener.process.wait()
    finally:
        if listener.process:
            listener.process.kill()
    warm_up_planner()
