"""Choosing the NUMA nodes for a container."""

from wit_world.exports.topology import Alignment, Amounts, Demand, Hint, Machine, Supply_Amounts, Supply_Hints

__all__ = ["Alignment", "Amounts", "Demand", "Hint", "Machine", "align_to", "amounts", "hints", "refuse"]


def amounts(demand: Demand) -> Amounts | None:
    return demand.supply.value if isinstance(demand.supply, Supply_Amounts) else None


def hints(demand: Demand) -> list[Hint] | None:
    return demand.supply.value if isinstance(demand.supply, Supply_Hints) else None


def align_to(*nodes: int) -> Alignment:
    return Alignment(sorted(nodes), preferred=True, refusal=None, proven_best=True)


def refuse(reason: str) -> Alignment:
    return Alignment(None, preferred=False, refusal=reason, proven_best=True)
