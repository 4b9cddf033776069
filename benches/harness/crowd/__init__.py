"""Large crowds of honest visitors, on default settings."""

from collections.abc import Callable

from ..report import Section
from ..rig import Rig
from . import busy, idle

RUNNERS: dict[str, Callable[[Rig], Section]] = {
    "crowd-idle": idle.run,
    "crowd-busy": busy.run,
}
SERVERS = ("selvedge", "nginx")
