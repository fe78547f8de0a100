"""Allowing, denying and changing requests to the API server."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from wit_world.exports import admission as wit
from wit_world.exports.admission import Decision, Operation, Rule

from ._typed import load
from .objects import PodObject

__all__ = [
    "Admission", "Decision", "Operation", "Request", "Rule", "allow", "deny", "mutator", "on", "patch", "validator",
]  # fmt: skip

S = TypeVar("S")


class Request(wit.Request):
    """One request to the API server."""

    def parse_object(self) -> dict[str, Any]:
        """The object as it would be stored. On delete there is none, and it is empty."""
        return dict(json.loads(self.object or "{}"))

    def parse_old_object(self) -> dict[str, Any]:
        """The stored object, on update and delete."""
        return dict(json.loads(self.old_object or "{}"))

    def pod(self) -> PodObject:
        return load(PodObject, self.parse_object())


@dataclass
class Admission(Generic[S]):
    review: Callable[[Request, S], Decision]
    subscription: wit.Subscription

    def answer(self, request: wit.Request, settings: S) -> Decision:
        return self.review(Request(**vars(request)), settings)


def on(group: str, version: str, resource: str, *operations: Operation) -> Rule:
    """Matches operations on one resource. The core group is ""."""
    return Rule(list(operations), [group], [version], [resource])


def validator(review: Callable[[Request, S], Decision], *rules: Rule) -> Admission[S]:
    """Sees requests after every mutator, and may deny them."""
    return Admission(review, wit.Subscription(wit.Phase.VALIDATE, list(rules)))


def mutator(review: Callable[[Request, S], Decision], *rules: Rule) -> Admission[S]:
    """Sees requests before the validators, and may change or deny them."""
    return Admission(review, wit.Subscription(wit.Phase.MUTATE, list(rules)))


def allow(warnings: Sequence[str] = ()) -> Decision:
    return Decision(wit.Verdict_Allow(), list(warnings))


def deny(reason: str, warnings: Sequence[str] = ()) -> Decision:
    """Say what is wrong and how to mend it."""
    return Decision(wit.Verdict_Deny(reason), list(warnings))


def patch(changes: Sequence[dict[str, Any]], warnings: Sequence[str] = ()) -> Decision:
    """Allows the request after a JSON Patch."""
    return Decision(wit.Verdict_Patch(json.dumps(list(changes))), list(warnings))
