# For MoveItConfigsBuilder.sensors_3d(): MoveIt builds its own OctoMap from perception's cloud.
# As a parameter file, use point_cloud.yaml.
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
