# For move_group on Jazzy. Time parameterisation is left out, because it cannot handle a floating joint.
/**:
  ros__parameters:
    allow_trajectory_execution: false
    publish_planning_scene: true
    publish_geometry_updates: true
    octomap_resolution: 0.2
    planning_pipelines: [ompl]
    default_planning_pipeline: ompl
    ompl:
      planning_plugins: [ompl_interface/OMPLPlanner]
      request_adapters:
        - default_planning_request_adapters/ValidateWorkspaceBounds
        - default_planning_request_adapters/CheckStartStateCollision
      response_adapters: [default_planning_response_adapters/ValidateSolution]
      planner_configs:
        RRTConnect:
          type: geometric::RRTConnect
          range: 3.0
      mav:
        default_planner_config: RRTConnect
        planner_configs: [RRTConnect]
        # The default steps over trunks in a large workspace.
        longest_valid_segment_fraction: 0.001
