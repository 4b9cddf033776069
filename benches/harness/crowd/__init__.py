"""Large crowds of honest visitors, on default settings."""

from collections.abc import Callable

from ..report import Section
from ..rig import Rig
from . import busy, crawlers, idle, upgrade

RUNNERS: dict[str, Callable[[Rig], Section]] = {
    "crowd-idle": idle.run,
    "crowd-busy": busy.run,
    "crowd-crawlers": crawlers.run,
    "crowd-upgrade": upgrade.run,
}
SERVERS = ("selvedge", "nginx")
