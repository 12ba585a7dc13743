"""The link to PX4 and ArduPilot over MAVLink, and the rules for taking control."""
