"""What every store does, whatever its engine."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from proxy.journal.place import State, Unsaved
from proxy.journal.writing import write
from proxy.log.edits import Edit, Prune
from proxy.log.entries import Conversation, Directive, Entry, ReplyRecord, Totals, entry_of, tenant_named, timed_id
from proxy.protocols.wire import dumps
from proxy.store import Forgotten, StoreError
from proxy.store.schema import FORMAT
from proxy.store.search import data_at, skeleton_after
from proxy.store.store import ORDERS


def summary(name="c1", updated=1.0, **more):
    start = Conversation(name, "chat", "m", "Caf\u00e9 \U0001f600 100%?", "", 1.0, updated, "m1", 1)
    return replace(start, **{"totals": Totals(requests=1), **more})


def message(name, data=b"{}", key=""):
    return Entry("message", name, "", 1.5, data, key)


def reply(name, anchor="m1"):
    return ReplyRecord(name, anchor, 0, 2.0, "m", 200, "end", "s", 10, 10, 0.1)


def edit(name, anchor="m1", reason="overflow"):
    return Edit(name, anchor, 0, "", 0, 2.0, reason, Prune({3: {"r": "stub"}}))


def at_once(count, work):
    barrier = threading.Barrier(count)
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda number: (barrier.wait(), work(number))[1], range(count)))


def test_entries_come_back_in_order_and_byte_for_byte(store, connect):
    entries = [message("z", bytes(range(256))), message("a", b"\0" * 3_000_000, "k"), message("e", b"")]
    assert store.append(summary(), entries)
    assert connect().entries("c1") == entries
    assert connect().conversations() == [summary()]


def test_a_shared_body_is_stored_once(store):
    for name in ("c1", "c2"):
        store.append(summary(name), [message("a", b"same", "k"), message("b", b"same", "k")])
    assert [entry.data for entry in store.entries("c2")] == [b"same", b"same"]
    assert store.database.query("SELECT COUNT(*) FROM bodies") == [(1,)]


@pytest.mark.parametrize("continues", [False, True])
def test_a_later_append_adds_to_the_sums_and_keeps_the_title(store, continues):
    store.append(summary(), [message("m1")])
    later = summary(updated=9.0, title="", created=9.0, tip="m2", totals=Totals(1, input=1 << 40, dollars=0.1))
    store.append(later, [message("m2")], continues=continues)
    assert store.conversations() == [summary(updated=9.0, tip="m2", totals=Totals(2, input=1 << 40, dollars=0.1))]


def test_an_append_that_loses_to_an_earlier_edit_adds_nothing(store):
    store.append(summary(), [entry_of(edit("e1"))])
    assert not store.append(summary(), [message("m2", b"text", "k"), entry_of(edit("e1", reason="other"))])
    assert store.edits("c1") == {"e1": edit("e1")}
    assert len(store.entries("c1")) == store.conversations()[0].totals.requests == 1
    assert not store.database.query("SELECT key FROM bodies")


def test_of_many_writers_of_one_edit_exactly_one_wins(store, connect):
    others = [connect() for _ in range(6)]
    bodies = [message(f"m{number}", b"text", f"k{number}") for number in range(30)]

    def write(number):
        return others[number].append(summary(), [*bodies[:: (-1) ** number], entry_of(edit("e1", reason=str(number)))])

    won = at_once(6, write)
    assert won.count(True) == 1
    assert store.edits("c1")["e1"].reason == str(won.index(True))


def test_concurrent_appends_lose_no_sum(store):
    at_once(4, lambda one: [store.append(summary(), [entry_of(reply(f"r{one}-{two}"))]) for two in range(15)])
    assert store.conversations()[0].totals.requests == len(store.entries("c1")) == 60


def test_a_write_gives_way_to_an_edit_that_many_replies_have_buried(store):
    first, own = edit("00e1"), edit("00e1", reason="other")  # a hash may sort before the ids of replies
    store.append(summary(), [entry_of(first), *[entry_of(reply(timed_id(1.8e9 + at))) for at in range(450)]])
    state = State("c1", (own,), logged=1, unsaved=(Unsaved(own, [], [entry_of(own)]),))
    assert write(store, state, summary(), []).edits == (first,)


def test_marks_are_those_of_the_deepest_message_that_has_any(store):
    store.append(summary(tip="m700"), [entry_of(one) for one in (reply("r1"), reply("r2", "m5"), edit("e1", "m5"))])
    marks = store.marks([f"m{depth}" for depth in range(1500)])
    assert [(mark.conversation, mark.record, mark.at_tip) for mark in marks] == [
        ("c1", edit("e1", "m5"), False),
        ("c1", reply("r2", "m5"), False),
    ]
    assert store.marks(["unknown"]) == []


def test_a_glance_shows_marks_and_the_directives_not_yet_heard(store):
    store.append(summary(), [message("m1"), entry_of(reply("r1"))])
    directives = [Directive(name, 1.0, "m1", "compact") for name in ("0a", "0b")]
    for one in directives:
        assert store.annotate("c1", Entry("directive", one.id, "c1", 1.0, dumps(one)))
    for _ in range(12):  # PostgreSQL plans a statement anew once it has been used often
        assert sorted(store.glance(["m1", "m2"], "c1", "0a")) == ["0b", "r1"]
    assert store.directives("c1", "0a") == directives[1:]


def test_only_a_conversation_that_exists_can_be_annotated(store):
    label = Entry("label", "1", "c1", 1.0, b'"new"')
    assert not store.annotate("c1", label)
    store.append(summary(), [message("m1")])
    assert store.annotate("c1", label, Totals(output=5), "new")
    assert store.conversations() == [summary(title="new", totals=Totals(1, output=5))]


def test_conversations_are_listed_by_activity_and_found_by_an_unambiguous_start(store):
    for updated, name in enumerate(["ab1", "ab2", "cd3"]):
        store.append(summary(name, float(updated)), [message("m1")])
    assert [one.id for one in store.conversations(2, 1)] == ["ab2", "ab1"]
    assert store.conversation("C").id == "cd3"
    assert [store.conversation(start) for start in ("ab", "", "%", "c'", "\0", "e")] == [None] * 6
    assert sorted(store.idle_since(1.5)) == ["ab1", "ab2"]


@pytest.mark.parametrize(
    ("sort", "descending", "expected"),
    [
        ("title", False, "abc"),
        ("saved_dollars", True, "bac"),
        ("saved_dollars", False, "abc"),
        ("saved_share", True, "cba"),
    ],
)
def test_conversations_are_sorted_with_unknown_figures_last(store, sort, descending, expected):
    sums = [
        Totals(dollars=3, baseline_dollars=2),
        Totals(dollars=1, baseline_dollars=2),
        Totals(units=1, baseline_units=9),
    ]
    for name, title, totals in zip("abc", "xYz", sums, strict=True):
        store.append(summary(name, title=title, totals=totals), [message("m1")])
    assert "".join(one.id for one in store.conversations(sort=sort, descending=descending)) == expected
    assert store.census() == (3, 1)
    assert all(len(store.conversations(sort=order)) == 3 for order in ORDERS)


def test_conversations_are_selected_by_tenant_whatever_its_name(store):
    scopes = ["", "acme", "o'hara%", "x" * 300 + "1", "x" * 300 + "2", "\udcff", "\udcfe"]
    for number, scope in enumerate(scopes):
        store.append(summary(f"c{number}", tenant=tenant_named(scope)), [message("m1")])
    for number, scope in enumerate(scopes):
        (found,) = store.conversations(tenant=scope)
        assert found.id == f"c{number}" and store.conversations(tenant=found.tenant) == [found]
    assert (len(store.tenants(2)), set(store.tenants(9))) == (2, set(map(tenant_named, scopes[1:])))
    assert store.sums() == (7, Totals(requests=7))
    assert (store.sums("acme"), store.sums("nobody")) == ((1, Totals(requests=1)), (0, Totals()))


def test_a_skeleton_leaves_out_the_wire_items_which_can_be_read_later(store):
    entries = [message("a", b"inline"), message("b", b"shared", "k"), entry_of(reply("r1")), message("c")]
    store.append(summary(), entries)
    positions, found = zip(*skeleton_after(store, "c1", 0, 3), strict=True)
    assert [one.data for one in found] == [b"", b"", entries[2].data]
    assert data_at(store, [*positions, 999]) == dict(zip(positions, [one.data for one in entries], strict=False))
    assert [one.id for _, one in skeleton_after(store, "c1", positions[-1], 3)] == ["c"]


def test_forgetting_keeps_what_another_conversation_shares(store):
    store.append(summary(), [message("a", b"shared", "k1"), message("b", b"own", "k2")])
    store.append(summary("c2"), [message("a", b"shared", "k1")])
    store.facts.put("summary", b"text", 60, "c1")
    store.forget(["c1"])
    store.reclaim()
    assert (store.entries("c1"), store.conversation("c1"), store.facts.get("summary")) == ([], None, None)
    assert store.database.query("SELECT key FROM bodies") == [("k1",)]
    assert store.entries("c2")[0].data == b"shared"


def test_more_conversations_than_one_transaction_takes_are_all_forgotten(store, monkeypatch):
    monkeypatch.setattr("proxy.store.store._FORGOTTEN_AT_ONCE", 2)
    for name in (names := ["c1", "c2", "c3", "c4", "c5"]):
        store.append(summary(name), [message("a", b"shared", "k"), message("b", b"own", name), message("c")])
    store.forget(names)
    store.reclaim()
    assert store.conversations() == store.database.query("SELECT key FROM bodies") == []


def test_a_forgotten_conversation_cannot_be_continued(store):
    with pytest.raises(Forgotten):
        store.append(summary(), [message("m2")], continues=True)
    assert store.entries("c1") == []


def test_forgetting_never_takes_a_body_from_a_concurrent_append(store):
    def work(number):
        for step in range(15):
            store.append(summary(name := f"c{number}x{step}"), [message("a", b"shared", "k")])
            assert store.entries(name)[0].data == b"shared"
            store.forget([name])

    at_once(3, work)
    store.reclaim()
    assert not store.database.query("SELECT key FROM bodies")


def test_a_fact_expires(store):
    store.facts.put("short", b"1", -1)
    store.facts.put("long", b"\0\xff", 60)
    assert (store.facts.get("short"), store.facts.get("long")) == (None, b"\0\xff")
    store.facts.expire()
    assert store.database.query("SELECT name FROM facts") == [("long",)]


def test_facts_are_found_by_the_exact_start_of_their_names(store):
    for name, seconds in [("a_:1", 60), ("a_:2", -1), ("A_:3", 60), ("ab:4", 60)]:
        store.facts.put(name, b"1", seconds)
    assert store.facts.starting("a_:") == {"a_:1": b"1"}


def test_a_lease_has_one_holder(store):
    store.facts.put("lease", b"expired", -1)
    won = at_once(6, lambda number: store.facts.swap("lease", None, b"%d" % number, 60, "c1"))
    assert won.count(True) == 1
    assert not store.facts.swap("lease", b"stranger", b"summary", 60, "c1")
    assert store.facts.swap("lease", b"%d" % won.index(True), b"renewed", 60, "c1")
    store.forget(["c1"])
    assert not store.facts.swap("lease", b"renewed", b"summary", 60, "c1")


def test_all_who_open_an_empty_store_at_once_get_one_key(connect):
    stores = [connect() for _ in range(8)]
    assert len(set(at_once(8, lambda number: stores[number].open()))) == 1


def test_a_newer_format_is_refused_with_the_next_step(store, connect):
    store.database.query("UPDATE meta SET value = '99' WHERE name = 'format'")
    with pytest.raises(StoreError, match=f"has format 99, and this tailfold reads format {FORMAT}; upgrade tailfold"):
        connect().open()


def test_another_programs_database_is_refused(connect):
    database = connect().database
    database.query("CREATE TABLE meta (name TEXT, value TEXT)")
    database.query("INSERT INTO meta VALUES ('version', '7')")
    with pytest.raises(StoreError, match="a database of its own"):
        connect().open()
