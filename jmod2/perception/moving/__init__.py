"""Detection, range and tracks of the obstacles that move."""
