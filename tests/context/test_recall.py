import re

from proxy.context.layout import Layout
from proxy.context.recall import recall
from proxy.context.view import build_view
from proxy.log.edits import Compaction, Edit
from proxy.log.history import identify
from tests.histories import step
from tests.rig import prose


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
