"""Stand-ins for the host, in native tests. For other objects, patch `cluster.get`."""

import json
from dataclasses import dataclass, field
from typing import Any

from wit_world.exports.admission import User
from wit_world.imports.types import Amount, Kind, Label

from .admission import Operation, Request
from .scheduling import Nodes, Pod


def create(resource: str, manifest: dict[str, Any]) -> Request:
    """A request to create an object. `resource` is a plural name, such as pods."""
    metadata, api_version = manifest.get("metadata", {}), manifest.get("apiVersion", "")
    return Request(
        operation=Operation.CREATE,
        kind=Kind(api_version, manifest.get("kind", "")),
        api_group=api_version.rpartition("/")[0],
        resource=resource,
        subresource=None,
        namespace=metadata.get("namespace"),
        name=metadata.get("name"),
        user=User("test", []),
        dry_run=False,
        object=json.dumps(manifest),
        old_object=None,
    )


def pod(name: str, labels: dict[str, str] | None = None, requests: dict[str, int] | None = None) -> Pod:
    pairs = [Label(*it) for it in (labels or {}).items()]
    return Pod("default", name, pairs, [Amount(*it) for it in (requests or {}).items()], 0, 0)


@dataclass
class Node:
    name: str
    labels: dict[str, str] = field(default_factory=dict)
    allocatable: dict[str, int] = field(default_factory=dict)
    pods: list[Pod] = field(default_factory=list)


def offer(*nodes: Node) -> Nodes:
    return Nodes(len(nodes), _Candidates(nodes))


@dataclass
class _Candidates:
    nodes: tuple[Node, ...]

    def allocatable(self, resource: str) -> list[int]:
        return [node.allocatable.get(resource, 0) for node in self.nodes]

    def free(self, resource: str) -> list[int]:
        return [
            node.allocatable.get(resource, 0) - sum(it.request(resource) for it in node.pods) for node in self.nodes
        ]

    def label_column(self, key: str) -> list[int]:
        return [at + 1 if key in node.labels else 0 for at, node in enumerate(self.nodes)]

    def label_value(self, key: str, value: int) -> str:
        return self.nodes[value - 1].labels[key]

    def node_name(self, node: int) -> str:
        return self.nodes[node].name

    def node_pods(self, node: int) -> list[Pod]:
        return self.nodes[node].pods
