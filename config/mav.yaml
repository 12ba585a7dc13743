# A first flight on a real vehicle: slow, gentle and well clear of things.
/**/planner:
  ros__parameters:
    max_speed: 1.0
    max_acceleration: 2.5
    max_yaw_rate: 0.8
    padding: 1.0
