<launch>
  <!-- An argument that is left empty takes its value from config, and else from mav.yaml or the node's default. -->
  <arg name="namespace" default="/" description="For all nodes"/>
  <arg name="config" default="$(find-pkg-share jmod2_ros)/config/mav.yaml" description="A parameter file"/>
  <arg name="max_speed" default="" description="Top speed [m/s]"/>
  <arg name="image" default="camera/image_raw" description="The image topic; IMAGE/compressed serves too"/>
  <arg name="camera_info" default="camera/camera_info" description="Its calibration"/>
  <arg name="mount" default="" description="The camera on the body, as 'x y z roll pitch yaw' [m, rad]; empty if TF has it"/>
  <arg name="clock_offset" default="" description="Added to each image's stamp [s]; see jmod2 check"/>
  <arg name="perception" default="true" description="false maps from the cloud alone"/>
  <arg name="cloud" default="cloud_in" description="A lidar's or a stereo camera's PointCloud2"/>
  <arg name="mapping" default="true" description="false plans on another node's octomap_binary"/>
  <arg name="autopilot" default="mavlink" description="The link to the vehicle">
    <choice value="mavlink"/>
    <choice value="mavros"/>
    <choice value="px4_dds"/>
    <choice value="none"/>
  </arg>
  <arg name="device" default="" description="For mavlink: a serial port, udpin:HOST:PORT or udpout:HOST:PORT"/>
  <arg name="baud" default="" description="Of a serial port"/>
  <arg name="target_system" default="" description="The autopilot's system id, if the link has several"/>
  <arg name="missions" default="" description="For mavlink: true flies a ground station's missions and 'fly to here' with avoidance"/>
  <arg name="external_odometry" default="" description="true if odom and TF come from another node than the link"/>
  <arg name="odom" default="odom" description="The odometry topic"/>
  <arg name="world_frame" default="" description="Its frame"/>
  <arg name="body_frame" default="" description="Its child frame"/>
  <arg name="moveit" default="" description="true feeds move_group the map, and asks it for paths"/>
  <arg name="record" default="false" description="true keeps a bag for jmod2 replay"/>
  <arg name="bag" default="" description="Its directory; by default flight_DATE_TIME"/>
  <arg name="rviz" default="false" description="true starts RViz"/>
  <arg name="use_sim_time" default="" description="true for a simulator that publishes /clock"/>

  <group>
    <push-ros-namespace namespace="$(var namespace)"/>
    <set_remap from="camera/image_raw" to="$(var image)"/>
    <set_remap from="camera/camera_info" to="$(var camera_info)"/>
    <set_remap from="cloud_in" to="$(var cloud)"/>
    <set_remap from="odom" to="$(var odom)"/>
    <let name="defaults" value="$(find-pkg-share jmod2_ros)/config/mav.yaml"/>
    <let name="planner" value=""/>
    <group scoped="false" unless="$(eval '\'$(var moveit)\' == \'\'')">
      <let name="planner" value="moveit" if="$(var moveit)"/>
      <let name="planner" value="rrt_connect" unless="$(var moveit)"/>
    </group>

    <!-- Unlike a param element, ros_args keeps this order, and makes a missing file an error. -->
    <node pkg="jmod2_ros" exec="perception" output="screen" respawn="true" respawn_delay="1" if="$(var perception)"
          ros_args="--params-file $(var defaults) --params-file $(var config)
                    -p use_sim_time:=$(var use_sim_time) -p world_frame:=$(var world_frame)
                    -p mount:=$(var mount) -p body_frame:=$(var body_frame) -p clock_offset:=$(var clock_offset)"/>
    <node pkg="jmod2_ros" exec="mapping" output="screen" respawn="true" respawn_delay="1" if="$(var mapping)"
          ros_args="--params-file $(var defaults) --params-file $(var config)
                    -p use_sim_time:=$(var use_sim_time) -p world_frame:=$(var world_frame)
                    -p body_frame:=$(var body_frame) -p moveit_scene:=$(var moveit)"/>
    <node pkg="jmod2_ros" exec="planner" output="screen" respawn="true" respawn_delay="1"
          ros_args="--params-file $(var defaults) --params-file $(var config)
                    -p use_sim_time:=$(var use_sim_time) -p world_frame:=$(var world_frame)
                    -p planner:=$(var planner) -p max_speed:=$(var max_speed)"/>

    <node pkg="jmod2_ros" exec="mavlink" output="screen" respawn="true" respawn_delay="1" if="$(eval '\'$(var autopilot)\' == \'mavlink\'')"
          ros_args="--params-file $(var defaults) --params-file $(var config)
                    -p use_sim_time:=$(var use_sim_time) -p world_frame:=$(var world_frame)
                    -p body_frame:=$(var body_frame) -p external_odometry:=$(var external_odometry)
                    -p device:=$(var device) -p baud:=$(var baud) -p target_system:=$(var target_system)
                    -p missions:=$(var missions)"/>
    <node pkg="jmod2_ros" exec="mavros" output="screen" respawn="true" respawn_delay="1" if="$(eval '\'$(var autopilot)\' == \'mavros\'')"
          ros_args="--params-file $(var defaults) --params-file $(var config)
                    -p use_sim_time:=$(var use_sim_time) -p world_frame:=$(var world_frame)
                    -p body_frame:=$(var body_frame) -p external_odometry:=$(var external_odometry)"/>
    <node pkg="jmod2_ros" exec="px4_dds" output="screen" respawn="true" respawn_delay="1" if="$(eval '\'$(var autopilot)\' == \'px4_dds\'')"
          ros_args="--params-file $(var defaults) --params-file $(var config)
                    -p use_sim_time:=$(var use_sim_time) -p world_frame:=$(var world_frame)
                    -p body_frame:=$(var body_frame) -p external_odometry:=$(var external_odometry)"/>
    <node pkg="jmod2_ros" exec="follower" output="screen" respawn="true" respawn_delay="1" if="$(eval '\'$(var autopilot)\' == \'none\'')"
          ros_args="--params-file $(var defaults) --params-file $(var config)
                    -p use_sim_time:=$(var use_sim_time) -p world_frame:=$(var world_frame)"/>

    <node pkg="jmod2_ros" exec="recorder" output="screen" if="$(var record)"
          ros_args="--params-file $(var defaults) --params-file $(var config)
                    -p use_sim_time:=$(var use_sim_time) -p world_frame:=$(var world_frame)
                    -p bag:=$(var bag)"/>
    <node pkg="rviz2" exec="rviz2" if="$(var rviz)"
          args="-d $(find-pkg-share jmod2_ros)/config/jmod2.rviz -f $(eval '\'$(var world_frame)\' or \'odom\'')">
      <param name="use_sim_time" value="$(eval '\'$(var use_sim_time)\' or False')"/>
    </node>
  </group>
</launch>
