"""One node for each waiting pod, and none that is idle."""

from quarterdeck.pool_sizing import NodeState, Plan, Pool

from settings import Settings


def size(pool: Pool, _: Settings) -> Plan:
    waiting = len(pool.pending)
    booting = sum(node.state == NodeState.BOOTING for node in pool.nodes)
    idle = sum(node.idle_since is not None for node in pool.nodes)
    return Plan(
        add=max(waiting - booting, 0),
        remove=0 if waiting else idle,
        reason=f"{waiting} pods are waiting",
        ask_again=None,
    )
