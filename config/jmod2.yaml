# The defaults. Copy this file and keep only what you change. docs/parameters.md describes each.
/**/perception:
  ros__parameters:
    model: ""
    model_kind: ""
    mask: ""
    correction: parallax
    min_obstacle_width: 0.02
    image_scale: 1.0

/**/mapping:
  ros__parameters:
    resolution: 0.2
    min_range: 0.05
    max_range: 15.0

/**/planner:
  ros__parameters:
    max_speed: 5.5
    max_acceleration: 5.0
    max_jerk: 15.0
    max_yaw_rate: 1.5
    padding: 0.7
    min_altitude: 1.0
    max_altitude: 5.0
    altitude_reference: takeoff
    geofence: [-100000.0, -100000.0, 100000.0, 100000.0]
    goal_tolerance: 0.3
    free_start_radius: 1.0
    undulation: 0.25
    stop_to_replan: false
