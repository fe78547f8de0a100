from quarterdeck import testing
from quarterdeck.admission import deny

from admission import review
from settings import Settings


def test_a_pod_without_the_label_is_denied():
    request = testing.create("pods", {"kind": "Pod"})
    assert review(request, Settings()) == deny("pods need the label team")
