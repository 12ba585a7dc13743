from pathlib import Path

from setuptools import find_packages, setup


def list_files(pattern: str) -> list[str]:
    return sorted(map(str, Path().glob(pattern)))


setup(
    # In setup.cfg this becomes an object that colcon cannot read.
    python_requires=">=3.10",
    packages=[*find_packages(include=["jmod2*"]), "jmod2.models", "jmod2.presets"],
    package_dir={"jmod2.models": "models", "jmod2.presets": "config"},
    package_data={"jmod2.models": ["*.onnx", "*.safetensors", "*.md"], "jmod2.presets": ["*.yaml", "fastdds.xml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/jmod2_ros"]),
        ("share/jmod2_ros", ["package.xml"]),
        ("share/jmod2_ros/launch", list_files("launch/*.xml")),
        (
            "share/jmod2_ros/config",
            list_files("config/*.yaml") + list_files("config/*.rviz") + list_files("config/*.xml"),
        ),
        ("share/jmod2_ros/config/moveit", list_files("config/moveit/*")),
        ("share/jmod2_ros/config/gazebo", list_files("config/gazebo/*.*")),
        ("lib/jmod2_ros", list_files("resource/nodes/*")),
    ],
)
