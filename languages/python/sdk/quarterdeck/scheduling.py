"""Filtering and scoring the nodes for a pod."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from wit_world.exports import scheduling as wit
from wit_world.imports import candidates, types

from ._typed import load
from .objects import PodObject

MAX_SCORE = 10_000


class Pod(types.Pod):
    """What most decisions need to know about a pod."""

    def label(self, key: str) -> str | None:
        return next((it.value for it in self.labels if it.key == key), None)

    def request(self, resource: str) -> int:
        """Millicores for cpu, and otherwise units."""
        return next((it.value for it in self.requests if it.name == resource), 0)


class Nodes:
    """Those on offer. An amount or a label is fetched once, for all of them."""

    def __init__(self, count: int, source: Any = candidates) -> None:
        self.count, self.source = count, source
        self.allocatable, self.free = cache(source.allocatable), cache(source.free)
        self.label_column, self.label_value = cache(source.label_column), cache(source.label_value)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator["Node"]:
        return (Node(self, number) for number in range(self.count))

    def pod_object(self) -> PodObject:
        """More of the pod that is being placed."""
        return load(PodObject, json.loads(self.source.pod_object()))


@dataclass(slots=True)
class Node:
    nodes: Nodes
    number: int

    def allocatable(self, resource: str) -> int:
        """What it offers: millicores for cpu, and otherwise units."""
        return int(self.nodes.allocatable(resource)[self.number])

    def free(self, resource: str) -> int:
        """The same, less the requests of the pods that are there or on their way."""
        return int(self.nodes.free(resource)[self.number])

    def label(self, key: str) -> str | None:
        value = self.nodes.label_column(key)[self.number]
        return str(self.nodes.label_value(key, value)) if value else None

    def name(self) -> str:
        """This is a call to the host each time."""
        return str(self.nodes.source.node_name(self.number))

    def pods(self) -> list[Pod]:
        """Those on it or on their way. This is a call to the host each time."""
        return [Pod(**vars(it)) for it in self.nodes.source.node_pods(self.number)]


@dataclass
class Placement:
    """A verdict on the nodes. A new one passes all, and prefers none."""

    rejections: dict[str, list[int]] = field(default_factory=dict)
    scores: list[int] = field(default_factory=list)
    retry_after_ms: int | None = None

    def reject(self, node: Node, reason: str) -> None:
        """Keep the reason the same from call to call."""
        self.rejections.setdefault(reason, []).append(node.number)

    def score(self, node: Node, score: int) -> None:
        """From 0 to MAX_SCORE, higher being better. Nodes without one have 0."""
        self.scores = self.scores or [0] * node.nodes.count
        self.scores[node.number] = min(max(score, 0), MAX_SCORE)

    def lower(self) -> wit.Placement:
        rejections = [wit.Rejection(reason, nodes) for reason, nodes in self.rejections.items()]
        return wit.Placement(rejections, self.scores, self.retry_after_ms)
