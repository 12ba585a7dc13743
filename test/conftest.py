import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
# `colcon test` starts in the clone, whose packages lack their data. The installed ones are the ones to test.
os.environ["PYTHONSAFEPATH"] = "1"
sys.path[:] = [path for path in sys.path if not os.path.isfile(f"{path or '.'}/package.xml")]  # noqa: PTH113

from pathlib import Path  # noqa: E402

import pytest  # noqa: E402

from jmod2.cli import DEFAULT_ENVIRONMENT, main  # noqa: E402

# `main` sets these too late for a process in which an earlier test has already used FFmpeg.
os.environ.update(DEFAULT_ENVIRONMENT)
from support import CAMERA, render_forest_views, write_recording  # noqa: E402

SLOW_TEST_PREFIXES = ("test/training/", "test/test_")


def pytest_collection_modifyitems(items):
    """Start each of two workers on slow tests, so that only fast ones are left for work stealing at the end."""
    ros_items = [item for item in items if item.nodeid.startswith("test/ros/")]
    slow_items = [item for item in items if item.nodeid.startswith(SLOW_TEST_PREFIXES)]
    fast_items = [item for item in items if not item.nodeid.startswith(("test/ros/", *SLOW_TEST_PREFIXES))]
    split_index = max(len(items) // 2 - len(ros_items), 0)
    items[:] = ros_items + fast_items[:split_index] + slow_items + fast_items[split_index:]


@pytest.fixture
def data():
    if "JMOD2_DATA" not in os.environ:
        pytest.skip("JMOD2_DATA does not name the directory of real recordings")
    return Path(os.environ["JMOD2_DATA"])


@pytest.fixture(scope="session")
def views():
    """Images, true depths and poses along a diagonal line through the forest."""
    return render_forest_views(CAMERA)


@pytest.fixture
def recording(views, tmp_path):
    return write_recording(tmp_path / "recording", views)


@pytest.fixture
def run_command(capfd):
    """Runs a command that must succeed, and returns its stdout."""

    def call_main(*arguments):
        main(list(map(str, arguments)))
        return capfd.readouterr().out

    return call_main


@pytest.fixture
def run_expecting_error(capfd):
    """Runs a command that must fail in at most two lines, and returns them."""

    def call_main(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as failure:
            main(list(map(str, arguments)))
        message = capfd.readouterr().err
        assert failure.value.code, message
        assert 1 <= len(message.splitlines()) <= 2, message
        return message

    return call_main
