"""Write Quarterdeck plugins in Python.

A plugin is a plain function from facts and typed settings to a decision. The same function runs
natively, so pytest needs no host. The comments in sdk/wit say what each fact means.

Modules are imported once, at build time. Import everything at the top, and ask the host nothing there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from wit_world.imports.types import Kind

if TYPE_CHECKING:
    from .admission import Admission
    from .pool_sizing import Plan, Pool
    from .scale_down import Choice, Request
    from .scheduling import Nodes, Placement, Pod
    from .topology import Alignment, Demand, Machine

__all__ = ["Kind", "Plugin"]

S = TypeVar("S")


@dataclass(kw_only=True)
class Plugin(Generic[S]):
    """What `plugin.py` must have as `plugin`, with a function for each interface in project.yaml.

    `settings` is a dataclass. Its `max_age` is `maxAge` in the `.yaml`, an unknown key is an error,
    and `__post_init__` may check the rest. After an exception, the plugin's `onFailure` applies.
    """

    version: str
    summary: str
    settings: type[S]
    reads: Sequence[Kind] = ()
    admission: Admission[S] | None = None
    scheduling: Callable[[Pod, Nodes, S], Placement] | None = None
    topology: Callable[[Machine, list[Demand], S], Alignment | None] | None = None
    scale_down: Callable[[Request, S], Choice] | None = None
    pool_sizing: Callable[[Pool, S], Plan] | None = None
