from hashlib import sha256

import pytest
from multidict import CIMultiDict

from proxy.config import KeyPool
from proxy.protocols import PROTOCOLS
from proxy.upstream.caller import caller_of
from proxy.upstream.target import Upstream


def caller(headers, **more):
    return caller_of(
        b"key", PROTOCOLS["chat"], Upstream("http://provider.test"), "/v1", "", CIMultiDict(headers), **more
    )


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


def pool_of(*keys):
    return KeyPool(tuple(sha256(key.encode()).hexdigest() for key in keys))


@pytest.mark.parametrize(
    ("other", "shares"),
    [
        ({"authorization": "Bearer two"}, True),
        ({"x-api-key": "two"}, True),
        ({"x-api-key": "three"}, False),
        ({"x-api-key": "team"}, False),
        ({"x-api-key": pool_of("two").sha256[0]}, False),
        ({"x-api-key": "two", "x-tailfold-scope": "acme"}, False),
        ({"x-api-key": "two", "x-virtual-key": "a user of the gateway"}, False),
        ({}, False),
    ],
)
def test_only_the_keys_of_one_pool_share_conversations_and_each_is_accepted_by_itself(other, shares):
    pools = {"team": pool_of("one", "two"), "rivals": pool_of("three")}
    one, two = caller({"x-api-key": "one"}, pools=pools), caller(other, pools=pools)
    assert (one.root == two.root, one.scope == two.scope) == (shares, False)


def test_pools_leave_other_keys_their_conversations():
    assert caller({"x-api-key": "k"}, pools={"team": pool_of("one")}).root == caller({"x-api-key": "k"}).root
