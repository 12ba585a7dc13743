# The published system, to compare with. It turns safety rules off: do not fly a real vehicle with it.
/**/perception:
  ros__parameters:
    correction: detector

/**/mapping:
  ros__parameters:
    max_range: 5.0

/**/planner:
  ros__parameters:
    max_speed: 1.0
    padding: 1.034
    stop_to_replan: true
