<launch>
  <arg name="namespace" default="/" description="The same as the stack's"/>
  <arg name="world_frame" default="odom" description="The same as the stack's"/>
  <arg name="body_frame" default="base_link" description="The same as the stack's"/>
  <arg name="padding" default="1.0" description="The same as the planner's: the radius of the collision sphere [m]"/>
  <arg name="point_cloud" default="false" description="true builds MoveIt's own OctoMap from perception's cloud"/>
  <arg name="use_sim_time" default="false" description="true for a simulator that publishes /clock"/>
  <let name="files" value="$(find-pkg-share jmod2_ros)/config/moveit"/>
  <let name="substitute"
       value="sed -e s|odom|$(var world_frame)| -e s|base_link|$(var body_frame)| -e /sphere/s|1.0|$(var padding)|"/>

  <group>
    <set_parameters_from_file filename="$(var files)/point_cloud.yaml" if="$(var point_cloud)"/>
    <node pkg="moveit_ros_move_group" exec="move_group" namespace="$(var namespace)" output="screen">
      <param from="$(var files)/move_group.yaml"/>
      <param name="robot_description" value="$(command '$(var substitute) $(var files)/mav.urdf')" type="str"/>
      <param name="robot_description_semantic" value="$(command '$(var substitute) $(var files)/mav.srdf')" type="str"/>
      <param name="use_sim_time" value="$(var use_sim_time)"/>
    </node>
  </group>
</launch>
