"""Deciding how many nodes a pool should have."""

from wit_world.exports.pool_sizing import Claim, Node, NodeState, Plan, Pool

__all__ = ["Claim", "Node", "NodeState", "Plan", "Pool"]
