# Rooms and corridors, with doors from 1.4 m wide, for a vehicle up to 0.3 m in radius.
/**/mapping:
  ros__parameters:
    resolution: 0.1
    # From farther off, a door's edges smear across it.
    max_range: 3.0

/**/planner:
  ros__parameters:
    max_speed: 1.5
    max_acceleration: 2.5
    padding: 0.4
    min_altitude: 0.8
    max_altitude: 1.9
