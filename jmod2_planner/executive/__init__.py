"""The mission's state machine, its monitors and its recoveries."""
