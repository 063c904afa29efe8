"""The search index changes how quickly a search ends, and never what it finds."""

import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.log.entries import Conversation, Entry
from proxy.protocols import PROTOCOLS
from proxy.store import index
from proxy.store.search import might_say
from proxy.store.words import words_of
from tests.rig import until
from tests.store.logs import files_hold

SCRIPTS = 'abIİıßẞſKk0_ .\n"\\ΣσςяЯé\u0301日本🙂กขहि\ud83d'  # noqa: RUF001


@pytest.fixture(autouse=True)
def small_sections(monkeypatch):
    monkeypatch.setattr(index, "SECTION", 8)
    monkeypatch.setattr(index, "_STEP_ENTRIES", 3)


def say(store, name, *texts, tenant=""):
    data = [json.dumps({"role": "user", "content": text}).encode() for text in texts]
    entries = [Entry("message", "m", "", 1.0, one, f"{name}{hash(one)}" * (len(one) > 900)) for one in data]
    store.append(Conversation(name, "chat", "m", texts[0][:100], "", 1.0, 1.0, "m", 1, tenant=tenant), entries)


def found(store, *terms, **where):
    return [json.loads(entry.data)["content"] for _, entry in might_say(store, terms, **where)]


def read_by_search(store, term):
    """How many positions of the log a search has to look at."""
    return sum(span.through - span.after if span.only is None else len(span.only) for span in store.index.spans([term]))


@given(st.text(SCRIPTS, max_size=8), st.text(SCRIPTS, max_size=8), st.text(SCRIPTS, max_size=8), st.data())
def test_the_words_of_a_text_hold_those_of_any_piece_of_it_in_any_case(before, piece, after, data):
    term = "".join(data.draw(st.sampled_from([o for o in SCRIPTS if re.match(re.escape(o), c, re.I)])) for c in piece)
    held = " ".join(words_of(before + piece + after))
    assert all(word in held for word in words_of(term))


@pytest.mark.parametrize("term", ["mporte", "IMPORTER", "10.0.0", "本", "本語", "ривЕт", "สวัส", "🙂"])
def test_a_piece_of_a_word_in_any_script_is_found_without_reading_the_rest(store, term):
    text = "rewriteImporter at 10.0.0.7: 日本語のテキスト, Привет, สวัสดี🙂"
    say(store, "c1", *["Nothing here. Ничего. 没有"] * 10, text, *["Nor here."] * 10)
    assert found(store, term) == [text]
    list(store.index.build())
    assert (found(store, term), read_by_search(store, term)) == ([text], 1)


def test_every_stage_of_building_finds_the_same_newest_first(store):
    texts = [f"{number} {'red' if number % 2 else 'blue'} {'fox' if number % 3 else 'owl'}" for number in range(30)]
    for part in (texts[:13], texts[13:]):
        say(store, "c1", *part)
        for _ in store.index.build():
            wanted = [text for text in texts[: texts.index(part[-1]) + 1] if "red owl" in text]
            assert found(store, "OWL", "red") == wanted[::-1]
    assert found(store, "27") == ["27 red owl"]
    assert not list(store.index.build())


@pytest.mark.parametrize("length", [200, 40_000])
def test_words_are_found_however_far_apart_they_are(store, length):
    text = " ".join(f"w{number}w" for number in range(length))
    say(store, "c1", text, "w0w alone")
    list(store.index.build())
    assert found(store, f"w{length - 1}w", "w0w") == [text]


def test_a_search_can_keep_to_a_tenant(store):
    say(store, "c1", "needle one", tenant="acme")
    say(store, "c2", "needle two")
    list(store.index.build())
    assert (found(store, "needle", tenant="acme"), found(store, "needle", tenant="")) == (
        ["needle one"],
        ["needle two"],
    )


def test_a_message_too_long_to_index_is_still_found_and_a_damaged_one_stops_nothing(store, monkeypatch):
    monkeypatch.setattr(index, "_LONGEST", 100)
    say(store, "c1", "damaged", long := "hay " * 50 + "needle", "hay")
    store.database.query("UPDATE entries SET data = ? WHERE n = 1", (b"{",))
    list(store.index.build())
    assert (found(store, "needle"), read_by_search(store, "needle")) == ([long], 1)


def test_two_builders_index_each_message_once(store, connect):
    say(store, "c1", *[f"needle {number}" for number in range(20)])
    first = store.index.build()
    next(first)
    list(connect().index.build())
    assert not list(first)
    assert len(found(store, "needle")) == read_by_search(store, "needle") == 20


def test_forgetting_drops_only_the_sections_that_it_touches(store):
    say(store, "c1", *["kept"] * 10)
    say(store, "c2", "secret")
    say(store, "c1", *["kept"] * 13)
    list(store.index.build())
    store.forget(["c2"])
    assert (len(found(store, "kept")), read_by_search(store, "secret")) == (23, index.SECTION)
    list(store.index.build())
    assert (len(found(store, "kept")), read_by_search(store, "secret")) == (23, 0)


def test_what_is_forgotten_while_it_is_being_indexed_stays_out(store, connect, monkeypatch):
    say(store, "c1", "secret")
    say(store, "c2", "kept")
    with monkeypatch.context() as patch:
        patch.setattr(index, "words_of", lambda text: connect().forget(["c1"]) or words_of(text))
        list(store.index.build())
    list(store.index.build())
    assert (read_by_search(store, "secret"), found(store, "kept")) == (0, ["kept"])


def test_what_follows_a_rewrite_is_indexed_too(store):
    say(store, "c1", "kept")
    say(store, "c2", "secret", "secret")
    store.forget(["c2"])
    list(store.index.build())
    store.reclaim()
    say(store, "c1", "needle")
    assert found(store, "needle") == ["needle"]


@pytest.mark.parametrize("place", ["sqlite"], indirect=True)
def test_a_large_store_is_cleared_of_a_conversation_without_a_rewrite(store, place, monkeypatch):
    monkeypatch.setattr(index, "SECTION", 256)
    monkeypatch.setattr(index, "_STEP_ENTRIES", 100)
    monkeypatch.setattr("proxy.store.sqlite._QUICKLY_REWRITTEN", 0)
    monkeypatch.setattr("proxy.store.sqlite._MOST_BLANK", 2)
    chance, names = random.Random(1), [f"secret{number:02}x" for number in range(40)]
    while len(names) > 20:
        for name in chance.sample(names, len(names)):
            say(store, name, *[f"{name} " * chance.choice([1, 3, 8, 20, 60, 300]) for _ in range(3)])
            store.facts.put(f"{name[6:]}{chance.randrange(3)}", name.encode() * chance.randrange(40), 60, name)
        list(store.index.build())
        gone = names.pop(chance.randrange(len(names)))
        assert files_hold(place["data_dir"], gone)
        store.forget([gone])
        store.reclaim()
        assert not files_hold(place["data_dir"], gone)
    assert store.database.query("SELECT COUNT(*) FROM entries WHERE conversation = ''")[0][0] > 100
    assert store.database.query("PRAGMA integrity_check") == [("ok",)]
    assert len(store.conversations()) == 20 and all(store.entries(name) for name in names)


async def test_the_proxy_builds_the_index_in_a_lull(start, place, monkeypatch):
    monkeypatch.setattr("proxy.journal.upkeep._LULL", 0.05)
    monkeypatch.setattr("proxy.journal.upkeep._INDEX_EVERY", 0.05)
    rig = await start(place)
    await rig.work(rig.agent(PROTOCOLS["messages"]), 3)
    await until(lambda: read_by_search(rig.store, "legacy_codec") == 1)
