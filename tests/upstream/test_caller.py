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


@pytest.mark.parametrize(
    ("headers", "said", "kept"),
    [
        ({"Authorization": "Bearer sk-123456789"}, "Bad key: sk-123456789.", "Bad key: ***."),
        ({"Authorization": "Token a/b+c=12345"}, "a/b+c=12345 or Token a/b+c=12345", "*** or ***"),
        ({"x-api-key": "none"}, "none of the models", "none of the models"),
    ],
)
def test_a_credential_that_the_upstream_quotes_is_taken_out(headers, said, kept):
    assert caller(headers).without_secrets(said) == kept
