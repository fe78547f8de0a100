"""Every pod is charged to a cost centre: its own, or else that of its namespace."""

import re
from dataclasses import dataclass

from quarterdeck import Kind, Plugin, cluster
from quarterdeck.admission import Decision, Operation, Request, allow, deny, mutator, on, patch

NAMESPACE = Kind("v1", "Namespace")


@dataclass
class Settings:
    label: str = "example.com/cost-centre"
    pattern: str = "cc-[0-9]{4}"

    def __post_init__(self) -> None:
        re.compile(self.pattern)


def review(request: Request, settings: Settings) -> Decision:
    labels = request.pod().metadata.labels
    if (own := labels.get(settings.label)) is not None:
        return allow() if re.fullmatch(settings.pattern, own) else deny(f"{own} is not a cost centre")
    namespace = cluster.get(NAMESPACE, None, request.namespace or "") or {}
    inherited = namespace.get("metadata", {}).get("labels", {}).get(settings.label)
    if inherited is None:
        return deny(f"give the pod or its namespace the label {settings.label}")
    return patch([{"op": "add", "path": "/metadata/labels", "value": labels | {settings.label: inherited}}])


plugin = Plugin(
    version="0.1.0",
    summary="Every pod is charged to a cost centre",
    settings=Settings,
    reads=[NAMESPACE],
    admission=mutator(review, on("", "v1", "pods", Operation.CREATE)),
)
