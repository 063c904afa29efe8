"""Reports read a conversation's shape once, and its text only as far as they show it."""

import tracemalloc

import pytest

from proxy.context.logged import view_at
from proxy.protocols import PROTOCOLS
from proxy.reports.requests import outline_of
from proxy.reports.skeleton import Skeleton
from proxy.reports.trees import Trees
from tests.reports.large import write_conversation
from tests.reports.operating import Api
from tests.store.conftest import cluster, connect, place, store  # noqa: F401


def test_a_watched_tree_takes_in_an_entry_that_was_committed_late(store):  # noqa: F811
    conversation, trees = store.conversation(write_conversation(store, "one", 3, 100)), Trees()
    (late,) = store.database.query("SELECT MIN(n) FROM entries WHERE kind = 'reply'")[0]
    store.database.query("UPDATE entries SET conversation = 'elsewhere' WHERE n = ?", (late,))
    with trees.of(store, conversation) as tree:
        assert len(tree.replies) == 3
    store.database.query("UPDATE entries SET conversation = ? WHERE n = ?", (conversation.id, late))
    with trees.of(store, conversation) as tree:
        assert tree.replies == store.tree(conversation).replies


async def test_a_skeleton_gives_the_same_views_as_the_whole_tree(start, protocol):
    rig = await start(window=12_000)
    agent = rig.agent(protocol)
    for _ in range(2):
        await rig.work(agent, 8, thinking="The next file.")
        await rig.talk(agent, 8)
    whole, skeleton = rig.tree(), Skeleton(rig.store, rig.store.conversations()[0])
    assert skeleton.edits != whole.edits
    for reply in whole.replies.values():
        expected, got = ([one.raw for one in view_at(tree, reply).messages()] for tree in (whole, skeleton))
        assert got == expected


async def test_a_conversation_that_is_forgotten_and_goes_on_is_read_anew(start):
    rig = await start()
    agent, api = rig.agent(PROTOCOLS["chat"]), Api(rig)
    await rig.talk(agent, 3, 100)
    await api.get(f"{api.latest}/sides")
    rig.store.forget([rig.store.conversations()[0].id])
    await rig.talk(agent, 6, 100)
    assert (await api.get(api.latest))["counts"]["requests"] == 6
    assert len((await api.get(f"{api.latest}/sides"))["rows"]) == 17


async def test_a_page_of_a_long_conversation_holds_little_of_its_text(start):
    rig, steps, size = await start(), 410, 20_000
    api, own = Api(rig), write_conversation(rig.store, "long", steps, size)
    await api.get("status")  # loads the API's code
    tracemalloc.start()
    try:
        await api.get(f"conversations/{own}", requests=1, edits=20)
        await api.get(f"conversations/{own}/chart", points=100)
        for query in ({}, {"start": 0}):
            assert len((await api.get(f"conversations/{own}/sides", limit=10, **query))["rows"]) == 10
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < steps * size / 2


@pytest.mark.parametrize(
    ("sizes", "points", "kept"),
    [
        ([], 4, []),
        ([1, 2, 3], 4, [0, 1, 2]),
        ([5, 9, 1, 5, 5, 5, 2, 8, 5, 5], 4, [0, 1, 2, 6, 7, 9]),
        ([1, 2, 3], 0, [0, 2]),
    ],
)
def test_a_thinned_line_keeps_its_ends_and_its_peaks(sizes, points, kept):
    assert outline_of(sizes, points) == kept
