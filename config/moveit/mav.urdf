<?xml version="1.0"?>
<robot name="mav">
  <link name="base_link">
    <visual>
      <geometry><cylinder radius="0.3" length="0.12"/></geometry>
    </visual>
    <!-- Keep this radius at the planner's padding: jmod2 refuses a path that passes nearer. -->
    <collision>
      <geometry><sphere radius="1.0"/></geometry>
    </collision>
  </link>
</robot>
