from quarterdeck import testing

from scheduling import place
from settings import Settings


def test_a_labelled_node_is_kept():
    nodes = testing.offer(testing.Node("a"), testing.Node("b", labels={"team": "lab"}))
    assert place(testing.pod("web"), nodes, Settings()).rejections == {"it is kept for other pods": [1]}
