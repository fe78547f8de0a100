"""What the host calls: a class for each interface, which hands over to the project's `plugin.py`."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from componentize_py_types import Err
from quarterdeck import _typed
from wit_world.exports.plugin import Description
from wit_world.imports import host

from plugin import plugin as _plugin

# Only a plugin that exports the interface has its bindings.
with suppress(ImportError):
    from quarterdeck import scheduling

plugin: Any = _plugin
_typed.fields(plugin.settings)


def _decide(call: Callable[[Any], Any]) -> Any:
    try:
        return call(_typed.load(plugin.settings, json.loads(host.settings()), strict=True))
    except Err:
        raise
    except Exception as error:  # noqa: BLE001 - the host reports whatever went wrong
        raise Err(f"{type(error).__name__}: {error}") from None


class Plugin:
    def describe(self) -> Description:
        return Description(plugin.version, plugin.summary, list(plugin.reads))

    def validate_settings(self) -> None:
        _decide(lambda _: None)


class Admission:
    def subscribe(self) -> Any:
        return plugin.admission.subscription

    def review(self, request: Any) -> Any:
        return _decide(lambda settings: plugin.admission.answer(request, settings))


class Scheduling:
    def place(self, pod: Any, node_count: int) -> Any:
        pod, nodes = scheduling.Pod(**vars(pod)), scheduling.Nodes(node_count)
        return _decide(lambda settings: plugin.scheduling(pod, nodes, settings).lower())


class Topology:
    def align(self, machine: Any, demands: Any) -> Any:
        return _decide(lambda settings: plugin.topology(machine, demands, settings))


class ScaleDown:
    def choose(self, request: Any) -> Any:
        return _decide(lambda settings: plugin.scale_down(request, settings))


class PoolSizing:
    def size(self, pool: Any) -> Any:
        return _decide(lambda settings: plugin.pool_sizing(pool, settings))
