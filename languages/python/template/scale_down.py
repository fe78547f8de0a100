"""Removes the least loaded."""

from math import inf

from quarterdeck.scale_down import Choice, Request, remove

from settings import Settings


def choose(request: Request, _: Settings) -> Choice:
    # The doomed must be among the victims, and an unknown load is not an idle one.
    costs = [(not it.doomed, inf if it.load is None else it.load) for it in request.candidates]
    positions = sorted(range(len(costs)), key=costs.__getitem__)
    return remove(positions[: request.count], "they have the least load")
