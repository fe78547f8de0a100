"""The parts of a pod that most policies look at."""

from dataclasses import dataclass, field
from typing import Any

from ._typed import fields


@dataclass
class Metadata:
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


@dataclass
class Resources:
    requests: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, Any] = field(default_factory=dict)


@dataclass
class Container:
    name: str = ""
    image: str = ""
    resources: Resources = field(default_factory=Resources)


@dataclass
class PodSpec:
    containers: list[Container] = field(default_factory=list)
    init_containers: list[Container] = field(default_factory=list)
    ephemeral_containers: list[Container] = field(default_factory=list)
    service_account_name: str = ""
    host_network: bool = False


@dataclass
class PodObject:
    metadata: Metadata = field(default_factory=Metadata)
    spec: PodSpec = field(default_factory=PodSpec)

    @property
    def all_containers(self) -> list[Container]:
        return self.spec.init_containers + self.spec.containers + self.spec.ephemeral_containers


# Now, at build time, rather than in every decision.
for _kind in (Metadata, Resources, Container, PodSpec, PodObject):
    fields(_kind)
