"""Aliases that say what an array holds."""

from jmod2_planner.common.arrays import Array

Pose = Array  # 4×4 rigid transform
Position = Array  # 3 [m]
Direction = Array  # unit vector of 3
Points = Array  # N×3 [m]
Triangles = Array  # N×3×3: triangle, vertex, coordinate [m]
Rays = Array  # ...×3 in the optical frame, with z = 1
Intrinsics = Array  # fx, fy, cx, cy [px], and the image's height where rows are exposed in turn
Pixels = Array  # N×2: column, row
Image = Array  # H×W×3 RGB
GreyImage = Array  # H×W
Mask = Array  # boolean
DepthMap = Array  # H×W along the optical axis [m]
InverseDepthMap = Array  # H×W [1/m]
