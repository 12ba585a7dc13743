<launch>
  <!-- An argument that is left empty takes its value from config, and else from the node's default. -->
  <arg name="namespace" default="/" description="For all four nodes"/>
  <arg name="config" default="$(find-pkg-share jmod2_ros)/config/jmod2.yaml" description="A parameter file"/>
  <arg name="world" default="" description="The course to cross"/>
  <arg name="seed" default="" description="Decides the world, the weather and every error"/>
  <arg name="camera" default="" description="cheap or ideal"/>
  <arg name="fly_course" default="" description="false hovers until a goal comes"/>
  <arg name="rviz" default="false" description="true starts RViz"/>

  <node pkg="jmod2_ros" exec="simulator" namespace="$(var namespace)" output="screen"
        ros_args="--params-file $(var config) -p world:=$(var world) -p seed:=$(var seed)
                  -p camera:=$(var camera) -p fly_course:=$(var fly_course)"/>
  <node pkg="jmod2_ros" exec="perception" namespace="$(var namespace)" output="screen"
        ros_args="--params-file $(var config) -p use_sim_time:=true"/>
  <node pkg="jmod2_ros" exec="mapping" namespace="$(var namespace)" output="screen"
        ros_args="--params-file $(var config) -p use_sim_time:=true"/>
  <node pkg="jmod2_ros" exec="planner" namespace="$(var namespace)" output="screen"
        ros_args="--params-file $(var config) -p use_sim_time:=true"/>
  <node pkg="rviz2" exec="rviz2" namespace="$(var namespace)" args="-d $(find-pkg-share jmod2_ros)/config/jmod2.rviz" if="$(var rviz)">
    <param name="use_sim_time" value="true"/>
  </node>
</launch>
