"""A node with the label is kept for pods with the same value. The emptiest node is best."""

from quarterdeck.scheduling import MAX_SCORE, Nodes, Placement, Pod

from settings import Settings


def place(pod: Pod, nodes: Nodes, settings: Settings) -> Placement:
    placement, ours = Placement(), pod.label(settings.label)
    for node in nodes:
        if node.label(settings.label) not in (None, ours):
            placement.reject(node, "it is kept for other pods")
        placement.score(node, MAX_SCORE * node.free("cpu") // max(node.allocatable("cpu"), 1))
    return placement
