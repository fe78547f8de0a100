"""Choosing which pods or nodes to give up."""

from wit_world.exports import scale_down as wit
from wit_world.exports.scale_down import Candidate, Cause, Choice, Request

__all__ = ["Candidate", "Cause", "Choice", "Request", "abstain", "hold", "remove"]


def abstain() -> Choice:
    """Leaves the choice to the next plugin."""
    return wit.Choice_Abstain()


def remove(positions: list[int], reason: str) -> Choice:
    return wit.Choice_Remove(wit.Victims(positions, reason))


def hold(until: int, reason: str) -> Choice:
    """Asks again by `until`, in milliseconds since 1970."""
    return wit.Choice_Hold(wit.Hold(reason, until))
