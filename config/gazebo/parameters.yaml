# For mav.sdf. What is not set here comes from mav.yaml.
/**/perception:
  ros__parameters:
    mount: 0.22 0 0 0 0 0

/**/planner:
  ros__parameters:
    max_speed: 2.0
    max_yaw_rate: 1.0
    padding: 0.7
