import pytest
from multidict import CIMultiDict

from proxy.protocols import PROTOCOLS
from proxy.upstream.caller import caller_of
from proxy.upstream.target import Upstream


def caller(headers):
    return caller_of(b"key", PROTOCOLS["chat"], Upstream("http://provider.test"), "/v1", "", CIMultiDict(headers))


def test_the_proxys_own_headers_are_read_and_not_sent_on():
    found = caller({"X-Tailfold-Scope": "acme", "X-Tailfold-Pruning": "off", "x-other": "1"})
    assert (found.tenant, found.pruning_mode, dict(found.headers)) == ("acme", "off", {"x-other": "1"})


@pytest.mark.parametrize(
    ("purpose", "follow_up", "expected"), [("", False, "user"), ("", True, "agent"), ("compaction", False, "agent")]
)
def test_only_the_users_own_turn_is_billed_as_theirs(purpose, follow_up, expected):
    assert caller({"X-Initiator": "user"}).for_new_body(purpose, follow_up=follow_up).getall("x-initiator") == [
        expected
    ]
    assert "x-initiator" not in caller({}).for_new_body(purpose, follow_up=follow_up)
