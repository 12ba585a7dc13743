"""Motion stereo: keyframes, pose refinement and the plane sweep."""
