"""Forks nodes from a server that has imported their libraries, which is most of a node's startup time."""

import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import contextmanager

from jmod2.cli.nodes import SHUTDOWN_TIMEOUT, make_node_environment

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["node_preload"])


class NodeProcess(CONTEXT.Process):
    """Runs a node as `python -m` does, with the part of `Popen`'s interface that the tests use."""

    def __init__(self, node_name, log_file, environment, arguments):
        super().__init__(name=node_name)
        self._log_file = log_file
        self._environment = dict(environment)
        self._arguments = arguments

    def run(self):
        with self._log_file.open("ab") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())
        os.environ.clear()
        os.environ.update(self._environment)
        sys.argv[1:] = "--ros-args", *self._arguments
        runpy.run_module(f"jmod2_ros.{self.name}_node", run_name="__main__", alter_sys=True)

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        return self.exitcode

    def send_signal(self, signal_number):
        if self.is_alive():
            os.kill(self.pid, signal_number)


@contextmanager
def fork_node(name, log_file, dds_environment, *arguments):
    """The equivalent of `jmod2.cli.nodes.run_node`."""
    log_file.touch()
    process = NodeProcess(name, log_file, make_node_environment(name, log_file, dds_environment), arguments)
    process.start()
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        process.wait(SHUTDOWN_TIMEOUT)
        process.kill()
        process.wait()
