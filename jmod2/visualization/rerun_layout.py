"""The default layout of each command's Rerun recording."""

import rerun
from rerun import blueprint

from jmod2_planner import Reason, Status
from jmod2_planner.executive.state_machine import STATUSES

TIMELINE = "time"
BACKGROUND_COLOUR = (22, 26, 32)
CHASE_POSITION = (-8.0, -3.0, 6.0)  # m from the vehicle
GREEN = (50, 140, 80)
AMBER = (200, 140, 30)
RED = (190, 60, 60)
BLUE = (60, 110, 190)
STATUS_COLOURS = {
    Status.IDLE: BLUE,
    Status.FLYING: GREEN,
    Status.HOLDING: AMBER,
    Status.ARRIVED: BLUE,
    Status.FAILED: RED,
}


def make_state_view() -> blueprint.StateTimelineView:
    """Each state has the colour of its status."""
    colours = {state.value: STATUS_COLOURS[status] for state, status in STATUSES.items()}
    for status, colour in STATUS_COLOURS.items():
        colours |= {f"{status}: {reason}".removesuffix(": "): colour for reason in Reason}
    configuration = rerun.StateConfiguration(values=list(colours), colors=list(colours.values()))
    return blueprint.StateTimelineView(name="State", origin="state", defaults=[configuration])


def make_world_view(is_following: bool) -> blueprint.Spatial3DView:
    # The trail is logged as one segment for each frame, since repeating all of it would take quadratic space.
    unbounded_history = blueprint.VisibleTimeRanges(
        timeline=TIMELINE,
        start=blueprint.TimeRangeBoundary.infinite(),
        end=blueprint.TimeRangeBoundary.cursor_relative(),
    )
    return blueprint.Spatial3DView(
        name="World",
        origin="world/vehicle" if is_following else "world",
        contents=["world/**", "- world/camera/depth", "- world/camera/free_range"],
        overrides={"world/trail": unbounded_history},
        background=BACKGROUND_COLOUR,
        line_grid=False,
        eye_controls=blueprint.EyeControls3D(position=CHASE_POSITION, look_target=(0, 0, 0), eye_up=(0, 0, 1))
        if is_following
        else None,
    )


def make_camera_views() -> blueprint.Vertical:
    return blueprint.Vertical(
        blueprint.Spatial2DView(name="Camera", origin="image"),
        blueprint.Spatial2DView(name="Depth", origin="world/camera", contents="world/camera/depth"),
        blueprint.Spatial2DView(name="Free range", origin="world/camera", contents="world/camera/free_range"),
    )


def make_layout(command_name: str) -> blueprint.Blueprint:
    """`plan` shows the world, `map` also the camera, and `fly` and `replay` also the executive."""
    is_flight = command_name in ("fly", "replay")
    views: blueprint.View | blueprint.Container = make_world_view(is_following=is_flight)
    if command_name != "plan":
        views = blueprint.Horizontal(views, make_camera_views(), column_shares=[3, 1])
    if is_flight:
        executive_views = blueprint.Horizontal(
            make_state_view(),
            blueprint.Tabs(
                blueprint.TimeSeriesView(
                    name="Speed [m/s]", origin="speed", overrides={"speed/setpoint": rerun.SeriesLines(colors=AMBER)}
                ),
                blueprint.TextLogView(name="Events", origin="events"),
            ),
            column_shares=[3, 1],
        )
        views = blueprint.Vertical(views, executive_views, row_shares=[3, 1])
    return blueprint.Blueprint(views, blueprint.TimePanel(timeline=TIMELINE, state="collapsed"), collapse_panels=True)
