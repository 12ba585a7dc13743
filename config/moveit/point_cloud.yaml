# sensors_3d.yaml as a ROS parameter file, for move_group's --params-file.
/**:
  ros__parameters:
    sensors:
      - jmod2
    jmod2:
      sensor_plugin: occupancy_map_monitor/PointCloudOctomapUpdater
      point_cloud_topic: points
      max_range: 10.0
      point_subsample: 1
      padding_offset: 0.1
      padding_scale: 1.0
      max_update_rate: 5.0
      filtered_cloud_topic: points_filtered
