"""A program as plain immutable data. Times and sizes are held as they are written in a file."""

from gpusim.workload.facts import Change, Need, Use
from gpusim.workload.items import Items
from gpusim.workload.kernels import (
    Arguments,
    Child,
    Counted,
    Function,
    ItemArray,
    ItemLoop,
    Kernel,
    Offload,
    Share,
)
from gpusim.workload.program import LAUNCHERS, Workload
from gpusim.workload.steps import (
    Copy,
    Graph,
    Host,
    Launch,
    Memset,
    Readback,
    Record,
    Repeat,
    Step,
    Sync,
    Wait,
)

__all__ = [
    "LAUNCHERS",
    "Arguments",
    "Change",
    "Child",
    "Copy",
    "Counted",
    "Function",
    "Graph",
    "Host",
    "ItemArray",
    "ItemLoop",
    "Items",
    "Kernel",
    "Launch",
    "Memset",
    "Need",
    "Offload",
    "Readback",
    "Record",
    "Repeat",
    "Share",
    "Step",
    "Sync",
    "Use",
    "Wait",
    "Workload",
]
