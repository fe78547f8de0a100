"""Pods must carry a label."""

from quarterdeck.admission import Decision, Operation, Request, allow, deny, on, validator

from settings import Settings


def review(request: Request, settings: Settings) -> Decision:
    if settings.label in request.pod().metadata.labels:
        return allow()
    return deny(f"pods need the label {settings.label}")


POLICY = validator(review, on("", "v1", "pods", Operation.CREATE))
