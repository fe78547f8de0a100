"""A Quarterdeck plugin."""

from quarterdeck import Plugin

import admission
import pool_sizing
import scale_down
import scheduling
import topology
from settings import Settings

plugin = Plugin(
    version="0.1.0",
    summary="A sample policy",
    settings=Settings,
    admission=admission.POLICY,
    scheduling=scheduling.place,
    topology=topology.align,
    scale_down=scale_down.choose,
    pool_sizing=pool_sizing.size,
)
