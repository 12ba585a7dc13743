import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from support import ROOT


def run_program(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stdout


def copy_working_tree(directory):
    for name in run_program("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
        run_program("git", *command, cwd=directory)


def read_installed_files(site_packages):
    paths = [path.relative_to(site_packages) for path in site_packages.glob("jmod2*/**/*.*")]
    return {
        str(path): (site_packages / path).read_bytes()
        for path in paths
        if "-" not in path.parts[0] and "__pycache__" not in path.parts
    }


def copy_kernel_cache(site_packages):
    """Reuse the kernels that other tests have compiled. numba validates them by their source's hash or mtime."""
    for source in site_packages.glob("jmod2*/**/*.py"):
        original = ROOT / source.relative_to(site_packages)
        # Another worker may be compiling. Each index is copied before the data that it names.
        for suffix in ("nbi", "nbc"):
            for cache_file in original.parent.glob(f"__pycache__/{source.stem}.*.{suffix}"):
                (source.parent / "__pycache__").mkdir(exist_ok=True)
                shutil.copy(cache_file, source.parent / "__pycache__")
                shutil.copystat(original, source)


def copy_dependency_bytecode(site_packages):
    """uv installs none. Python validates each file against its source, and replaces it if it is stale."""
    for package in site_packages.iterdir():
        original = Path(sysconfig.get_path("purelib"), package.name)
        for directory in () if package.name.startswith("jmod2") else original.glob("**/__pycache__"):
            # Another worker may be writing there, through temporary files.
            shutil.copytree(
                directory,
                package / directory.relative_to(original),
                ignore=shutil.ignore_patterns("*.pyc.*"),
                dirs_exist_ok=True,
            )


def test_an_installation_flies_with_its_own_model_and_configuration_and_may_be_read_only(tmp_path):
    """A git URL and a wheel install the same files, from a copy of the clone that is deleted before the flight."""
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout")
    clone = tmp_path / "clone"
    venv = tmp_path / "venv"
    python = venv / "bin" / "python"
    copy_working_tree(clone)
    run_program(sys.executable, "-m", "venv", "--without-pip", venv)
    # uv links the declared dependencies from its cache, and pip then finds them satisfied.
    run_program(sys.executable, "-m", "uv", "pip", "install", "--python", python, "--requirements", clone / "setup.cfg")
    pip = sys.executable, "-m", "pip", "--disable-pip-version-check"
    run_program(*pip, "--python", python, "install", "--no-compile", f"git+file://{clone}")
    run_program(sys.executable, "-m", "uv", "build", "--wheel", "--python", python, "--out-dir", tmp_path, clone)
    shutil.rmtree(clone)
    (site_packages,) = venv.glob("lib/*/site-packages")
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel_files = {name: wheel.read(name) for name in wheel.namelist() if not name.startswith("jmod2-")}
    assert read_installed_files(site_packages) == wheel_files
    assert (venv / "share" / "jmod2_ros" / "launch" / "sim.launch.xml").exists()
    assert os.access(venv / "lib" / "jmod2_ros" / "planner", os.X_OK)

    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    environment["XDG_CACHE_HOME"] = os.devnull
    copy_kernel_cache(site_packages)
    copy_dependency_bytecode(site_packages)
    (tmp_path / "trees.csv").write_text("x,y,diameter\n0,0,0.2\n12,12,0.2\n")
    arguments = "fly", "--preset", "jmod2", "--world", "trees.csv", "--seed", 506, "--goal", 6, 0, 2
    run_program(python.with_name("jmod2"), *arguments, cwd=tmp_path, env=environment)
    assert json.loads((tmp_path / "out" / "flights.json").read_text())[0]["outcome"] == "arrived"
    assert read_installed_files(site_packages) == wheel_files

    # A file in place of each cache directory makes the installation read-only, even for root.
    for path in site_packages.glob("jmod2*/**/__init__.py"):
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
        (path.parent / "__pycache__").touch()
    program = "import jmod2.evaluation.flight, jmod2_planner.warm_up; jmod2_planner.warm_up.warm_up_tracker()"
    run_program(python, "-c", program, cwd=tmp_path, env=environment)


@pytest.mark.parametrize(
    ("distribution", "numpy_version", "expected_pin", "expected_variable"),
    [
        ("humble", "1.21.5", "numpy==1.*", "FASTRTPS_DEFAULT_PROFILES_FILE"),
        ("jazzy", "1.26.4", "numpy==1.*", "FASTRTPS_DEFAULT_PROFILES_FILE"),
        ("lyrical", "2.3.5", "numpy==2.*", "FASTDDS_DEFAULT_PROFILES_FILE"),
    ],
)
def test_the_install_script_follows_the_systems_numpy_and_fast_dds(
    tmp_path, distribution, numpy_version, expected_pin, expected_variable
):
    """rosdep, venv, pip and colcon are mocks. The workspace's interpreter prints its arguments."""
    scripts = {
        "bin/rosdep": "",
        "bin/python3": f'[ "$1" = -m ] || exec {sys.executable} "$@"',
        "venv/bin/python": 'echo "$@"',
        "venv/bin/activate": f"PATH={tmp_path}/venv/bin:$PATH",
        "install/setup.bash": "",
    }
    for name, script in scripts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "bin" / "numpy.py").write_text(f"__version__ = {numpy_version!r}")
    environment = {"PATH": f"{tmp_path}/bin:{os.defpath}", "PYTHONPATH": f"{tmp_path}/bin", "ROS_DISTRO": distribution}
    output = run_program(ROOT / "install.sh", cwd=tmp_path, env=environment)
    assert expected_pin in output.split()
    assert "-m jmod2 compile" in output.splitlines()
    command = f"source jmod2.bash && printenv {expected_variable}"
    assert run_program("bash", "-c", command, cwd=tmp_path, env=environment) == f"{ROOT}/config/fastdds.xml\n"
