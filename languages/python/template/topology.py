"""Chooses the first NUMA node that has enough of everything that is counted."""

from quarterdeck.topology import Alignment, Demand, Machine, align_to, amounts

from settings import Settings


def align(machine: Machine, demands: list[Demand], _: Settings) -> Alignment | None:
    counted = [it for demand in demands if (it := amounts(demand))]
    for at, node in enumerate(machine.nodes):
        if all(it.free[at] >= it.request for it in counted):
            return align_to(node)
    return None
