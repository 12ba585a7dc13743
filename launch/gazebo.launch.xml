<launch>
  <let name="files" value="$(find-pkg-share jmod2_ros)/config/gazebo"/>
  <arg name="namespace" default="/" description="For all nodes"/>
  <arg name="config" default="$(var files)/parameters.yaml" description="A parameter file"/>
  <arg name="world" default="$(var files)/yard.sdf" description="An SDF world that includes mav.sdf"/>
  <arg name="goal" default="18 0 2" description="As 'x y z' [m]; none hovers until a goal comes"/>
  <arg name="gui" default="true" description="false runs Gazebo's server alone, without a display"/>
  <arg name="real_time_factor" default="1" description="Lower it if the nodes cannot keep up"/>

  <!-- Gazebo's discovery otherwise uses every network interface. -->
  <set_env name="GZ_IP" value="$(env GZ_IP 127.0.0.1)"/>
  <set_env name="GZ_SIM_RESOURCE_PATH" value="$(var files):$(env GZ_SIM_RESOURCE_PATH '')"/>
  <!-- Physics steps in a second of real time. yard.sdf has 250 in a simulated second. -->
  <let name="step_rate" value="$(eval '250 * $(var real_time_factor)')"/>
  <executable cmd="gz sim -r -z $(var step_rate) $(var world)" if="$(var gui)"
              name="gazebo" output="screen" on_exit="shutdown"/>
  <executable cmd="gz sim -r -s --headless-rendering -z $(var step_rate) $(var world)" unless="$(var gui)"
              name="gazebo" output="screen" on_exit="shutdown"/>
  <node pkg="ros_gz_bridge" exec="parameter_bridge" namespace="$(var namespace)" output="screen">
    <param name="config_file" value="$(var files)/bridge.yaml"/>
  </node>

  <node pkg="jmod2_ros" exec="takeoff" namespace="$(var namespace)" output="screen"
        ros_args="--params-file $(var config) -p use_sim_time:=true -p goal:=$(var goal)"/>
  <!-- Its other arguments, such as max_speed, record and rviz, pass through. -->
  <include file="$(find-pkg-share jmod2_ros)/launch/mav.launch.xml">
    <arg name="autopilot" value="none"/>
    <arg name="use_sim_time" value="true"/>
  </include>
</launch>
