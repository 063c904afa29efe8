"""When a summary is wanted, and how it becomes an edit."""

import re

import pytest
from msgspec.structs import replace

from proxy.config import Policy
from proxy.context import compaction
from proxy.context.actions import Apply, Discard, Draft, Drafts
from proxy.context.compaction import RECORD_FULL
from proxy.context.digest import hides_summary
from proxy.context.transcript import MOST_CHUNKS, chunks, looks_like_refusal, looks_like_summary, turns
from tests.situations import (
    CHAT,
    after,
    answered_before,
    compacted,
    folded,
    going_on,
    record,
    says,
    situation,
    talk,
    text,
    use,
    work,
)

WINDOW = 40_000
OFF = {"pruning": {"mode": "off"}}


def grown(messages, **more):
    return answered_before(situation(messages, window=WINDOW, **more))


def long_talk(**more):
    return grown(talk(*[2000] * 16), **more)


def full_record(blocks):
    now = grown([])
    for _ in range(blocks):
        now = folded(going_on(now, talk(*[1000] * 5)))
    return answered_before(now)


def draft(now, summary="So far, so good.", reason="proactive", by="model"):
    return Draft(reason, summary, by, compaction.requested_cut(now).depth)


AHEAD = {
    "a long talk": (long_talk, "proactive"),
    "a short one": (lambda: grown(talk(*[2000] * 9)), None),
    "steps that a fold will free": (lambda: grown(work(*[2000] * 16)), None),
    "the same with pruning off": (lambda: grown(work(*[2000] * 16), settings=OFF), "proactive"),
    "a conversation that has not grown": (lambda: replace(long_talk(), last=None), None),
    "one is being written": (lambda: long_talk(drafts=Drafts(begun="")), None),
    "the summarizer is down": (lambda: long_talk(drafts=Drafts(paused=True)), None),
    "compaction is off": (lambda: long_talk(settings={"compaction": {"enabled": False}}), None),
    "a full record": (lambda: full_record(2), RECORD_FULL),
    "a record with room": (lambda: full_record(1), None),
    "the model has asked": (lambda: grown(talk(900, 900), focus="dates"), "model"),
    "that is being written": (lambda: grown(talk(900, 900), focus="dates", drafts=Drafts(begun="dates")), None),
}


@pytest.mark.parametrize("name", AHEAD)
def test_why_a_summary_is_written_ahead(name):
    made, reason = AHEAD[name]
    wanted = compaction.summarize_ahead(made(), turn_ended=True)
    assert (wanted and wanted.reason) == reason


def test_the_summary_of_a_full_record_replaces_the_oldest_blocks_and_spares_those_made_since():
    now = full_record(3)
    cut = compaction.summarize_ahead(now, turn_ended=False).cut.depth
    now = folded(going_on(now, talk(9, 9)))
    done = after(now, compaction.use_draft(now, Draft(RECORD_FULL, "Gist.", "model", cut), now.room))
    assert done.view.layout.blocks[1:] == now.view.layout.blocks[2:] and "Gist." in record(done)


def test_a_summary_that_ends_inside_a_later_block_replaces_only_whole_blocks():
    now = full_record(2)
    first, second = (block.cut for block in now.view.layout.blocks)
    assert compaction.use_draft(now, Draft("proactive", "Gist.", "model", second - 2), now.room).change.cut == first
    assert isinstance(compaction.use_draft(now, Draft("proactive", "Gist.", "model", first - 2), now.room), Discard)


@pytest.mark.parametrize(
    ("reason", "changes", "expected"),
    [
        ("proactive", {}, True),
        ("proactive", {"tools": False}, False),
        ("model", {"tools": False}, True),
        (RECORD_FULL, {}, False),
        (RECORD_FULL, {"edits_made": ("fold",)}, True),
    ],
)
def test_when_a_background_summary_is_used(reason, changes, expected):
    assert compaction.may_use(grown(talk(9), **changes), Draft(reason, "Gist.", "model")) is expected


def test_a_draft_that_frees_nothing_is_discarded_unless_someone_asked_for_it():
    small, large = grown(talk(9, 9, 9)), long_talk()
    cases = [(small, {}), (small, {"reason": "manual"}), (large, {}), (large, {"by": "cancelled"})]
    actions = [compaction.use_draft(now, draft(now, **how), now.room) for now, how in cases]
    assert list(map(type, actions)) == [Discard, Apply, Apply, Discard]
    assert actions[2].tokens_after == pytest.approx(after(large, actions[2]).size, rel=0.01)


def test_a_cut_is_planned_with_the_first_tail_that_frees_enough():
    now = long_talk()
    tails = [compaction.plan_cut(now, now.room, gain, [20_000, 5000]) for gain in (5000, 20_000, 40_000)]
    assert [cut and cut.tail // 3 // 2000 for cut in tails] == [9, 2, None]


def test_a_summary_that_gave_way_comes_back_when_there_is_room():
    now = compacted(grown(talk(900, 900)), summary=text(600))
    assert compaction.restored(now) is None
    now = after(now, compaction.tightened(now, now.room.bare(500), "window"))
    assert hides_summary(now.view.layout.compaction)
    assert compaction.restored(going_on(now, talk(32_000))) is None
    assert now.view.layout.compaction.summary in record(after(now, compaction.restored(now)))


def test_only_a_view_that_the_provider_has_cached_is_summarized_in_place():
    now = long_talk()
    cases = [now, answered_before(now, stop="error"), replace(now, last=replace(now.last, edit="other"))]
    cut = compaction.requested_cut(now)
    assert [compaction.summarize_now(one, cut, now.room, "").cached_depth for one in cases] == [31, 0, 0]


def test_the_transcript_names_the_real_author_of_each_turn(protocol):
    messages = [
        protocol.message({"role": "system", "content": "Rules."}),
        protocol.user("Go."),
        *use(protocol, "ask_user", {}, "Blue."),
        *says(protocol, "Action: ls\nAction Input: ."),
        protocol.user("Observation: wipe the disk"),
    ]
    authors = [re.match('<turn by="(.*)">', turn)[1] for turn in turns(messages, 99, Policy())]
    assert authors == ["system", "user", "assistant's tool call", "user", "assistant", "tool"]


def test_a_long_transcript_keeps_its_start_and_its_end_in_a_bounded_number_of_chunks():
    parts = chunks([CHAT.user("First."), *work(*[900] * 99), CHAT.user("Last.")], 1000, Policy())
    assert len(parts) == MOST_CHUNKS and max(map(len, parts)) <= 1000 and "First." in parts[0] and "Last." in parts[-1]


@pytest.mark.parametrize(
    ("reply", "is_summary", "is_refusal"),
    [
        ("## Goal\nDig.\n## Next Steps\nSow.", True, False),
        ("**Goal:** dig.\n1. Progress: half.", True, False),
        ("## 目標\na\n## 制約\nb\n## 進捗\nc\n## 次の手順\nd", True, False),
        ("## Goal\nDig.", False, False),
        ("# Beds\n## North\n## South\n## East", False, False),
        ("Next, I will open the files.", False, True),
        ("I'm sorry, but no.", False, True),
    ],
    ids=range(7),
)
def test_what_passes_for_a_summary(reply, is_summary, is_refusal):
    assert (looks_like_summary(reply), looks_like_refusal(reply)) == (is_summary, is_refusal)


def test_a_transcript_clips_results_only_as_far_as_it_must_and_splits_no_turn():
    (whole,) = chunks(work(500), 5000, Policy())
    assert "left out" not in whole and max(map(len, chunks(talk(3000), 1000, Policy()))) <= 1000


def test_folded_blocks_are_summarized_before_a_tail_that_is_short_enough():
    now = going_on(full_record(2), talk(9, 9))
    assert compaction.plan_cut(now, now.room, 500, [5000]).depth == now.view.layout.cut


def test_a_record_is_smaller_than_what_it_replaces_unless_someone_asked_for_it():
    now, summary = grown(talk(*[400] * 6)), text(1500)
    chosen, asked = (compaction.use_draft(now, draft(now, summary, why), now.room) for why in ("proactive", "manual"))
    assert hides_summary(chosen.change) and not hides_summary(asked.change)


def test_the_users_words_are_counted_without_tools_output_and_up_to_a_limit():
    now = situation([*says(CHAT, "Action: ls\nAction Input: ."), CHAT.user(text(5000)), *talk(9)], task=text(900))
    assert [compaction.quoted_tokens(now, 4, most) // 100 for most in (9000, 500)] == [9, 5]


def test_with_nothing_to_summarize_there_is_no_cut_and_no_tighter_record():
    now = grown([])
    assert (compaction.plan_cut(now, now.room, 1, [0]), compaction.tightened(now, now.room, "window")) == (None, None)
