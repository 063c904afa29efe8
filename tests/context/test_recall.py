import json
import re

import pytest
from msgspec.structs import replace

from proxy.context.layout import Layout
from proxy.context.recall import Past, Query, query_in, recall, shortened_page
from proxy.context.view import Original, build_view
from proxy.log.edits import Compaction, ContextEdit, Edit, HiddenRound
from proxy.log.history import identify
from proxy.protocols.message import Result, echo_of
from proxy.protocols.wire import loads
from tests import situations
from tests.histories import answer, step
from tests.rig import prose
from tests.situations import (
    CHAT,
    MESSAGES,
    RESPONSES,
    after,
    going_on,
    image,
    record,
    says,
    situation,
    stubbed,
    use,
    work,
)


def folded(protocol, *results):
    messages = [protocol.user("The code word is heron.")]
    messages += [message for text in (*results, "In view: heron.") for message in step(protocol, text)]
    edit = Edit("e", "", len(messages) - 1, "", 0, 0, "", Compaction(len(messages) - 2, "Record."))
    return build_view(protocol, identify("root", messages), Layout().then(edit))


def test_pages_add_up_to_the_original(protocol):
    text, pages, offset = prose(5000) + " 漢字", [], 0
    view = folded(protocol, text)
    while offset is not None:
        page = recall(protocol, view, ["m2"], "", offset, 1200).text
        more = re.search(r"\n\[There is more.*offset=(\d+)\.\]$", page)
        pages.append(page[page.index("\n") + 1 : more and more.start()])
        offset = more and int(more[1])
    assert len(pages) == 5 and "".join(pages).startswith(text)


def test_search_covers_what_is_out_of_view_and_says_where(protocol):
    found = recall(protocol, folded(protocol, "x" * 500 + " a grey HERON"), [], "Heron", 0, 4000).text
    assert re.findall(r"\[(m\d+): ([^,]+), at (\d+)", found) == [
        ("m2", "result of read", "508"),
        ("m0", "text in the user role", "17"),
    ]


def test_search_pages_through_many_matches(protocol):
    view = folded(protocol, *[f"egret {number}" for number in range(45)])
    assert "offset=30" in recall(protocol, view, [], "egret", 0, 9000).text
    assert recall(protocol, view, [], "egret", 30, 9000).text.endswith("egret 0")


def test_an_unknown_id_gets_advice_and_does_not_spoil_the_others(protocol):
    view = folded(protocol, "kept")
    assert recall(protocol, view, ["m99"], "", 0, 999).failed
    mixed = recall(protocol, view, ["nope", "m0-m2"], "", 0, 999)
    assert not mixed.failed and all(word in mixed.text for word in ("heron", "kept", "'nope'", "search"))


def asked(now, *ids, query="", offset=0, **past):
    return recall(now.protocol, now.view, ids, query, offset, 4000, Past(**past))


@pytest.mark.parametrize(
    ("arguments", "query"),
    [
        ({"ids": ["m1", 2], "offset": "7"}, Query(["m1", "2"], "", 7)),
        ({"ids": '["m1", "m2"]', "query": None}, Query(["m1", "m2"], "", 0)),
        ({"id": 4, "query": "heron"}, Query(["4"], "heron", 0)),
        ({"ids": [["m1"]]}, None),
        ({"query": 4}, None),
        ({"offset": -1}, None),
        ({"offset": "9" * 12}, None),
    ],
)
def test_arguments_are_read_leniently(arguments, query):
    assert query_in(arguments) == query


def test_a_ref_gives_a_result_with_its_own_call_where_a_server_reuses_ids():
    def read(path):
        call = {"type": "function_call", "call_id": "0", "name": "read", "arguments": json.dumps({"path": path})}
        return map(RESPONSES.message, (call, {"type": "function_call_output", "call_id": "0", "output": "Text."}))

    now = situations.folded(situation([*read("a.py"), *read("b.py"), *read("c.py")], RESPONSES))
    assert asked(now, "m2").text == '[m2: result of read]\nText.\n[m1: arguments of read]\n{"path": "a.py"}'


def test_each_item_of_an_answer_that_followed_a_recall_has_its_ref():
    echoed = [*says(RESPONSES, "One moment."), *says(RESPONSES, "It was heron.")]
    actual = [echoed[0], *use(RESPONSES, "context_tree_query", {}), echoed[1]]
    now = after(situation([], RESPONSES), HiddenRound(echo_of(echoed), [loads(one.raw) for one in actual]))
    now = situations.folded(going_on(now, [*echoed, RESPONSES.user("Good.")]))
    assert "heron" in asked(now, re.search(r"(m\d+):.*heron", record(now))[1]).text


def test_search_finds_a_stubbed_result_and_nothing_that_is_in_view():
    now = stubbed(situation([*step(CHAT, f"{prose(900)} a heron"), *step(CHAT, "a heron")]))
    assert re.findall(r"\[(m\d+)", asked(now, query="heron").text) == ["m2"]
    assert re.findall(r"\[(m\d+)", asked(now, "m4", query="heron").text) == ["m4"]
    assert "m2" in asked(now, query="heron river").text and "Nothing" in asked(now, query="heron egret").text


def test_search_finds_what_has_slid_out_of_the_clients_history():
    now = situation(work(9, 9))
    gone = [Original(depth, now.history.messages[depth]) for depth in (1, 2)]
    slid = replace(now.history, messages=[now.history.messages[at] for at in (0, 3, 4)], depths=[0, 3, 4])
    now = replace(now, view=build_view(CHAT, slid, Layout()))
    assert "[m1: arguments of read" in asked(now, query="part_0.py", dropped=gone).text


@pytest.mark.parametrize("line", ['print("hi")', "CAFÉ", "one\ntwo"])
def test_search_finds_text_that_a_call_has_escaped(line):
    now = situations.folded(situation([*use(CHAT, "write", json.dumps({"content": line})), *work(9)]))
    assert "[m1: arguments of write" in asked(now, query=line).text


def test_a_ref_reaches_the_history_before_the_agents_own_summary():
    earlier, now = situation(step(CHAT, "a heron")).view, situation([])
    assert all("a heron" in asked(now, ref, earlier=[earlier]).text for ref in ("h1.m2", "m2"))
    assert "[h1.m2:" in asked(now, query="heron", earlier=[earlier]).text


def test_attachments_come_with_the_first_page_and_an_offset_past_the_end_is_an_error():
    now = situation(use(RESPONSES, "look", {}, "A screen.", media=(image(RESPONSES),)), RESPONSES)
    pages = [asked(now, "m2", offset=offset) for offset in (0, 3, 99)]
    assert [(len(page.media), page.failed) for page in pages] == [(1, False), (0, False), (0, True)]


def test_a_page_that_does_not_fit_is_shortened_and_says_so():
    long, short = step(CHAT, "x" * 1000)[1], step(CHAT, "x" * 200)[1]
    assert shortened_page(CHAT, long, 0.1).parts[0].text.startswith("x" * 100 + "\n[The rest did not fit")
    assert shortened_page(CHAT, short, 0.1) is short


def test_one_of_several_results_is_named_by_its_ref_or_by_its_calls_id():
    reply = answer(MESSAGES, calls=[("read", {"path": name}) for name in ("heron", "egret")])
    results = MESSAGES.results([Result(call.call_id, f"About {call.text}") for call in reply.calls])
    now = situations.folded(situation([*reply.messages, *results, *work(9, protocol=MESSAGES)], MESSAGES))
    for wanted in (re.search(r"(m2\.\d): you used read on egret", record(now))[1], reply.calls[1].call_id):
        assert asked(now, wanted).text.count("egret") == 2 and "heron" not in asked(now, wanted).text


def test_search_finds_thinking_that_was_dropped():
    now = situation([*answer(MESSAGES, "Yes.", thinking="A heron.").messages, MESSAGES.user("Go on.")], MESSAGES)
    dropped = after(now, ContextEdit(), drops_thinking=True)
    assert ["[m1: thinking" in asked(one, query="heron").text for one in (now, dropped)] == [False, True]
