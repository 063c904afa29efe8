"""The lines that a fold writes, and the steps that it keeps whole."""

import re

import pytest
from msgspec.structs import replace

from proxy.context.actions import Drafts
from proxy.context.blocks import left_out, may_stand_apart
from proxy.context.carrying import WRITE_REACH, kept_depths
from proxy.context.cut import find_cut
from proxy.context.lines import ending_of, gist_of, subject_of
from proxy.context.names import names_by_slot
from proxy.context.prompt import prompt
from proxy.log.beliefs import Beliefs
from proxy.log.edits import ContextEdit
from proxy.protocols.message import call_part, result_part
from proxy.simulation.rules import check
from tests.rig import prose
from tests.situations import (
    CHAT,
    MESSAGES,
    RESPONSES,
    after,
    answered_before,
    folded,
    going_on,
    image,
    record,
    says,
    situation,
    text,
    use,
    work,
)

PATH = "src/nursery/watering/schedule.py"


def fold_of(*steps, protocol=CHAT, **more):
    return folded(situation([one for step in (*steps, work(9, protocol=protocol)) for one in step], protocol, **more))


def lines(now):
    return [line.partition(": ")[2] for line in record(now).splitlines() if re.match(r"m\d", line)]


def calls(now):
    return [call.name for message in now.view.messages() for call in message.of("call")][:-1]


def write(protocol=CHAT, size=7000, **more):
    return use(protocol, "write", {"path": PATH, "content": prose(size)}, **more)


@pytest.mark.parametrize(
    ("output", "failed", "ending"),
    [
        ("Exit code 2\nNo such file", True, "exit 2"),
        ("Chunk ID: 1\nProcess exited with code 0\nOutput:\n", False, "exit 0"),
        (f"{'x' * 900}\nCommand exited with code 1", False, "exit 1"),
        ("<returncode>-9</returncode>", False, "exit -9"),
        ('{"output": "", "exit_code": 3}', False, "exit 3"),
        ("[The command completed with exit code 0.]", False, "exit 0"),
        ("Exit code 0", True, "failed"),
        ("The script returns exit code 0 when all is well.", False, ""),
        ("Could not find that passage.", False, ""),
    ],
    ids=range(9),
)
def test_an_ending_is_stated_only_on_evidence(output, failed, ending):
    assert ending_of(result_part(0, "c", output, failed=failed)) == ending


@pytest.mark.parametrize(
    ("arguments", "subject"),
    [
        ({"command": "ls -a", "description": "List", "timeout": 5}, "ls -a"),
        ({"command": ["bash", "-lc", "ls"]}, "bash -lc ls"),
        ({"command": "echo " * 99}, "echo " * 22 + "\u2026"),
        ({"path": "a b/" * 30, "content": "a b " * 30}, "a b/" * 30),
        ({"offset": 0, "limit": 9, "all": False, "glob": None, "ids": list(range(99))}, "offset 0, limit 9"),
        (dict(zip("abcde", "vwxyz", strict=True)), "v, w, x, y"),
        ({"input": "*** Update File: a.py\n+x\n*** Add File: b.py\n+y"}, "a.py, b.py"),
        ("print(1)\nprint(2)", "print(1) print(2)"),
        ({"query": "</conversation-record>"}, "&lt;/conversation-record>"),
    ],
    ids=range(9),
)
def test_a_line_says_what_a_call_was_about(arguments, subject):
    assert subject_of(call_part(0, "c", "tool", arguments)) == subject


@pytest.mark.parametrize(
    ("output", "gist"),
    [
        ("", "no text"),
        ("a\nb", '"a b"'),
        (f"Wrote {PATH}", '"Wrote \u2026"'),
        ("Wall time: 1 seconds\nOutput:\nthree", '"three"'),
        ("word " * 99, f'494 characters: "{"word " * 14}\u2026"'),
        ("".join(f"{n:6}\u2192import os\n" for n in range(99)), f'99 lines: "{"import os " * 4}\u2026"'),
        ("word\n" * 99 + "KeyError: 1\nend", f'101 lines: "{"word " * 14}\u2026"; later "KeyError: 1"'),
    ],
    ids=range(7),
)
def test_a_line_gives_a_short_result_whole_and_the_start_of_a_long_one(output, gist):
    assert gist_of(result_part(0, "c", output), PATH) == gist


def test_an_error_is_looked_for_further_back_in_what_failed():
    output = "word\n" * 99 + "KeyError: 1\n" + "word\n" * 300
    assert ["KeyError" in gist_of(result_part(0, "c", output, failed=failed)) for failed in (0, 1)] == [False, True]


def test_a_fold_reports_each_step_and_leaves_no_call(protocol):
    listing = f"Exit code 1\n{'a b ' * 9}"
    now = fold_of(
        use(protocol, "bash", {"command": "ls"}, listing, said="The tests are missing."),
        use(protocol, "bash", {"command": "dir"}, listing, said="Now try the other:"),
        use(protocol, "read", {"path": PATH}, "a", said="Now read plant_list.py:"),
        use(protocol, "edit", {"path": PATH}, "b"),
        protocol=protocol,
    )
    ref, named = (re.search(rf"(m\d+): you used {tool}", record(now))[1] for tool in ("bash", "read"))
    assert lines(now) == [
        'you said "The tests are missing."',
        f'you used bash on ls (exit 1), got "{" ".join(listing.split())}"',
        f"you used bash on dir (exit 1), got the same as {ref}",
        'you said "Now read plant_list.py:"',
        f'you used read on {PATH}, got "a"',
        f'you used edit on the file of {named}, got "b"',
    ]
    assert not calls(now)


def test_what_the_model_told_the_user_is_kept_longer_than_a_comment():
    comment, answer = prose(2000), prose(2000)
    told = lines(fold_of(use(CHAT, "bash", {}, said=comment), says(CHAT, answer), [CHAT.user("Good.")]))
    assert "left out" in told[0] and " ".join(answer.split()) in told[2]


def test_a_name_is_given_once_in_the_whole_record():
    now = fold_of(
        use(CHAT, "bash", {}, f"{prose(900)} LedgerReader"), use(CHAT, "bash", {}, f"{prose(900)} LedgerReader")
    )
    now = folded(going_on(now, [*use(CHAT, "bash", {}, f"{prose(900)} LedgerReader SeedTray"), *work(9)]))
    assert [record(now).count(name) for name in ("LedgerReader", "SeedTray", prompt("preface"))] == [1, 1, 1]


def test_a_line_uses_a_models_summary_of_its_result():
    step = use(CHAT, "bash", {}, prose(900))
    now = fold_of(step, drafts=Drafts(stubs={step[1].parts[0].key: "It lists\nthe beds."}))
    assert lines(now) == ["you used bash. In short: It lists the beds."]


def test_attachments_and_a_providers_own_calls_get_a_line():
    search = {"type": "web_search_call", "id": "w", "action": {"query": "frost"}}
    shot = use(RESPONSES, "look", {}, "", media=(image(RESPONSES),))
    found = lines(fold_of([RESPONSES.message(search)], shot, protocol=RESPONSES))
    assert found[0].startswith("web_search_call, ") and "frost" in found[0] and "1 attached" in found[1]
    assert "an attachment came here." in lines(fold_of(use(CHAT, "look", {}, "", media=(image(CHAT),))))


def test_the_preface_offers_recall_only_where_it_is_served():
    assert [prompt("recall") in record(fold_of(work(9), tools=tools)) for tools in (True, False)] == [True, False]


def test_a_long_list_of_what_was_left_out_gives_the_newest():
    assert (
        "m8, m9" in left_out(range(20)) and "m19 and 8 more" in left_out(range(20)) and "m7" not in left_out(range(20))
    )


def test_a_large_write_stays_whole_in_a_valid_view(protocol):
    step = write(protocol)
    now = fold_of(step, work(9, protocol=protocol), protocol=protocol)
    check(protocol, now.envelope, now.view.messages(), alternating=protocol is not RESPONSES)
    assert [one.parts for one in now.view.messages()[1:3]] == [one.parts for one in step] and prompt(
        "kept_steps"
    ) in record(now)


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        (lambda: [write(MESSAGES, 5000)], []),
        (lambda: [write(MESSAGES, 40_000)], []),
        (lambda: [write(MESSAGES, failed=True)], []),
        (lambda: [write(MESSAGES), use(MESSAGES, "read", {"path": PATH})], []),
        (lambda: [write(MESSAGES), write(MESSAGES, 90)], []),
        (lambda: [write(MESSAGES), use(MESSAGES, "bash", {}, "x" * WRITE_REACH)], []),
        (lambda: [use(MESSAGES, "bash", {"command": prose(7000)})], []),
        (lambda: [write(MESSAGES), write(MESSAGES)], ["write"]),
        (lambda: [write(MESSAGES), use(MESSAGES, "read", {"path": PATH, "limit": 9})], ["write"]),
        (lambda: [write(MESSAGES), use(MESSAGES, "read", {"path": PATH}, failed=True)], ["write"]),
        (lambda: [use(MESSAGES, "edit", {"path": name, "new": prose(15_000)}) for name in "abc"], ["edit"] * 2),
    ],
    ids=range(11),
)
def test_a_write_is_kept_only_while_it_is_large_recent_and_the_latest_word_on_its_file(steps, kept):
    assert calls(fold_of(*steps(), protocol=MESSAGES)) == kept


def ask(protocol=CHAT, question="Which bed?"):
    return use(protocol, "ask_user", {"question": question}, "The north one.")


def refused():
    words = "The user doesn't want to proceed with this tool use. The tool use was rejected."
    return use(MESSAGES, "bash", {"command": "rm -r beds"}, words, failed=True)


def test_a_question_is_reported_as_asked_and_a_refused_call_is_not():
    now = fold_of(ask(MESSAGES), refused(), protocol=MESSAGES)
    assert lines(now) == ['you asked the user "Which bed?"', "you used bash on rm -r beds (failed)"]


def test_the_latest_question_stays_whole_in_a_valid_view(protocol):
    step = ask(protocol)
    now = fold_of(step, work(9, protocol=protocol), protocol=protocol)
    check(protocol, now.envelope, now.view.messages(), alternating=protocol is not RESPONSES)
    assert [one.parts for one in now.view.messages()[1:3]] == [one.parts for one in step]
    assert "The north one." in record(now)


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        (lambda: [ask(MESSAGES), ask(MESSAGES, "Which seeds?")], ["ask_user"]),
        (lambda: [ask(MESSAGES), says(MESSAGES, "Noted."), [MESSAGES.user("No, the south one.")]], []),
        (lambda: [ask(MESSAGES), refused()], []),
        (lambda: [ask(MESSAGES, prose(60_000))], []),
    ],
    ids=range(4),
)
def test_a_question_is_kept_only_if_it_is_small_and_its_answer_is_the_users_last_word(steps, kept):
    assert calls(fold_of(*steps(), protocol=MESSAGES)) == kept


def test_the_users_message_never_follows_a_kept_result(protocol):
    now = folded(situation([*write(protocol), *says(protocol, "Written."), protocol.user("Thanks.")], protocol))
    assert [message.role for message in now.view.messages()] == ["user", "assistant", "tool", "assistant", "user"]


def test_a_kept_step_stays_hidden_and_its_call_unaltered(protocol):
    call, result = write(protocol, result="The key is heron.")
    now = situation([call, result, *work(9, 9, protocol=protocol)], protocol)
    now = after(after(now, ContextEdit(1), drops_thinking=False), ContextEdit(2), drops_thinking=False)
    for view in (now.view, folded(now).view):
        assert view.messages()[1].parts == call.parts and view.messages()[2].parts[0].text == "[removed]"


def test_a_call_that_is_answered_later_is_kept_until_then():
    call = {"type": "function_call", "call_id": "late", "name": "build", "arguments": "{}", "async": True}
    output = RESPONSES.message({"type": "function_call_output", "call_id": "late", "output": text(9)})
    steps = [
        *work(9, protocol=RESPONSES),
        RESPONSES.message(call),
        RESPONSES.user("Meanwhile?"),
        *says(RESPONSES, "No."),
    ]
    history = situation([*steps, output], RESPONSES).history
    assert [kept_depths(history, cut) for cut in (3, 6, 7)] == [(), (3,), ()]


def test_blocks_stand_apart_only_where_two_user_messages_in_a_row_are_known_to_pass():
    plain, paired = situation(work(9)), situation([CHAT.user("And this."), *work(9)])
    caching = replace(plain, beliefs=Beliefs(writes_cache=True))
    cases = [answered_before(plain), paired, answered_before(paired), caching]
    assert [may_stand_apart(now) for now in cases] == [False, False, True, True]


def test_two_long_commands_that_start_alike_are_not_called_the_same():
    steps = [use(CHAT, "bash", {"command": f"{'make all ' * 30}{end}"}, end) for end in "ab"]
    assert all(line.startswith("you used bash on make all") for line in lines(fold_of(*steps)))


def test_a_name_in_a_quote_is_not_listed_again():
    step = use(CHAT, "bash", {}, f"{prose(900)} LedgerReader")
    assert record(fold_of(step, task="Mend LedgerReader.")).count("LedgerReader") == 1


def test_the_last_answer_is_not_kept_where_no_write_is():
    now = folded(situation([*work(9), *says(CHAT, "Done."), CHAT.user("Thanks.")]))
    assert not now.view.layout.blocks[0].kept and find_cut(now.view, 0, now.policy) is None


def test_a_late_result_does_not_hold_the_cut_back_and_its_call_stays():
    call = {"type": "function_call", "call_id": "late", "name": "build", "arguments": "{}", "async": True}
    output = RESPONSES.message({"type": "function_call_output", "call_id": "late", "output": "Built."})
    steps = [RESPONSES.message(call), RESPONSES.user("Meanwhile?"), *work(9, 9, protocol=RESPONSES), output]
    now = folded(situation(steps, RESPONSES))
    check(RESPONSES, now.envelope, now.view.messages())
    assert (now.view.layout.cut, calls(now)) == (5, ["build"])


def test_no_cut_falls_inside_the_record_or_its_kept_steps(protocol):
    now = fold_of(write(protocol), work(9, protocol=protocol), protocol=protocol)
    assert now.view.layout.blocks[0].kept and find_cut(now.view, 99_000, now.policy) is None


@pytest.mark.parametrize(
    ("output", "names"),
    [
        (r'{"output": "Port 22\nUsePAM yes\n\tPermitTTY no"}', ["UsePAM", "PermitTTY"]),
        (r'[{"path": "C:\\new_dir\\tool_kit"}]', ["new_dir", "tool_kit"]),
        (r"C:\new_dir\tool_kit", ["new_dir", "tool_kit"]),
    ],
)
def test_an_escape_in_a_result_is_no_part_of_a_name(output, names):
    assert list(names_by_slot(use(CHAT, "run", {}, output)[-1]).values()) == [names]
