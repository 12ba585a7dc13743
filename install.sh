#!/usr/bin/env bash
# Builds jmod2 beside a system ROS 2. Run it in a workspace that has this clone under src, with ROS sourced.
set -euo pipefail
package=$(cd "$(dirname "$0")" && pwd)

if [ -z "${ROS_DISTRO:-}" ]; then
  echo "Source ROS 2 first, such as: source /opt/ros/jazzy/setup.bash" >&2
  exit 1
fi
if [ "$package" = "$PWD" ]; then
  echo "Run this in the workspace, not in the clone: cd ../.. && src/jmod2/install.sh" >&2
  exit 1
fi

rosdep install --from-paths "$package" --ignore-src --default-yes
python3 -m venv --system-site-packages venv
touch venv/COLCON_IGNORE
# ROS's extension modules are built for the system's major version of NumPy.
numpy_major_version=$(python3 -s -c 'import numpy; print(numpy.__version__.split(".")[0])')
venv/bin/python -m pip install --prefer-binary "numpy==$numpy_major_version.*" colcon-common-extensions "$package[test]"
# Only the dependencies come from pip. jmod2 itself runs from the workspace.
venv/bin/python -m pip uninstall --yes jmod2
venv/bin/python -m colcon build --packages-select jmod2_ros

printf 'source %q\nsource %q\n' "$PWD/venv/bin/activate" "$PWD/install/setup.bash" > jmod2.bash
# A camera driver started from such a shell then passes whole images through shared memory.
case $ROS_DISTRO in
  humble | iron | jazzy) profile_variable=FASTRTPS_DEFAULT_PROFILES_FILE ;;
  *) profile_variable=FASTDDS_DEFAULT_PROFILES_FILE ;;
esac
printf 'export %s=${%s:-%q}\n' "$profile_variable" "$profile_variable" "$package/config/fastdds.xml" >> jmod2.bash
# ROS's setup scripts read unset variables.
(set +u && source jmod2.bash && python -m jmod2 compile)
echo "Done. In each new shell: source $PWD/jmod2.bash"
