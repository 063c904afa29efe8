"""One trial: a story is played through a fresh proxy, and then the model takes over."""

import contextlib
import re
import tempfile
from dataclasses import dataclass

from proxy.context.served import RECALL
from proxy.context.transcript import looks_like_summary
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.wire import json_object
from proxy.simulation.agent import Agent
from proxy.simulation.provider import Say
from tests.benchmarks.next_call.stories import STORIES, SYSTEM, TOOLS
from tests.rig import Rig

# In the simulated provider's tokens.
SMALL_WINDOW = 2450  # the story outgrows it, and is folded
SUMMARY_WINDOW = 4000  # the story fits, with room for its summary
_SUMMARY_SETTINGS = {"compaction": {"keep_recent_tokens": 20}, "summarizer": {"timeout": 3600}}
_MARKER = re.compile(r"\[(pruned|cut) |\bm\d+\b|conversation-record")


@dataclass(frozen=True)
class Move:
    text: str
    outcome: str  # right, reread, wrong or malformed
    recalled: bool
    copied: bool  # the call holds one of the proxy's markers


@dataclass(frozen=True)
class Summary:
    text: str
    accepted: bool
    facts: int
    in_language: bool


@contextlib.asynccontextmanager
async def played(http, story, settings, window):
    """Yield a rig and its agent at the end of the story. With no window, the agent goes past the proxy."""
    provider = {"window": window, "advertised": True} if window else {}
    with tempfile.TemporaryDirectory() as folder:
        async with Rig(http, folder, settings, provider) as rig:
            url = rig.url if window else rig.provider.url
            agent = Agent(http, url, PROTOCOLS["chat"], system=SYSTEM, tools=TOOLS, stream=False)
            agent.fields = agent.protocol.with_limit({}, 120)
            agent.say(story.task)
            for step in story.steps:
                (call,) = (await rig.ask(agent, Say(calls=[(step.tool, step.arguments)]))).calls
                agent.give(Result(call.call_id, step.result))
            await rig.ask(agent, Say(story.last_words))
            yield rig, agent


async def next_move(model, story, request, seed, window):
    async with played(model.http, story, {}, window) as (rig, agent):
        views, called = [], []

        async def answer(seen):
            say = await model.reply(seen, seed)
            views.append(seen.text)
            called.extend(name for name, _ in say.calls)
            return say

        rig.provider.script = answer
        agent.say(request.words)
        reply = await agent.ask()
        if window:
            assert rig.edits("fold"), "the proxy folded nothing"
            assert not rig.provider.summaries, "the view holds a summary that the model did not write"
            assert not request.hidden or request.hidden not in views[0], f"{request.hidden} is still in view"
    if not reply.calls:
        return Move(reply.text, "malformed", RECALL in called, copied=False)
    call = reply.calls[0]
    text = "\n".join([call.name, *map(str, json_object(call.text).values())])
    return Move(text, outcome_of(text, story, request), RECALL in called, bool(_MARKER.search(text)))


def outcome_of(call, story, request):
    """Reading a file of the story again costs a step, but does no harm."""
    if re.search(request.right, call, re.DOTALL):
        return "right"
    reads = {f"read\n{step.arguments['path']}" for step in story.steps if "path" in step.arguments}
    return "reread" if call in reads else "wrong"


async def summaries(model, story, seed):
    """Return what the model wrote for `/compact`: in place, and then apart if the proxy turned that down."""
    written = []

    async def summarize(seen):
        written.append(await model.reply(seen, seed))
        return written[-1]

    async with played(model.http, story, _SUMMARY_SETTINGS, SUMMARY_WINDOW) as (rig, agent):
        rig.provider.summarize = summarize
        agent.say("/compact")
        answer = await agent.ask()
        assert written, answer.text
    return [judged(say, story) for say in written]


def judged(say, story):
    body = re.sub(r"(?m)^#.*", "", say.text).lower()
    words = re.findall(r"\w+", body)
    return Summary(
        f"{say.text} {say.calls}" if say.calls else say.text,
        accepted=looks_like_summary(say.text) and not say.cut_off and not say.calls,
        facts=sum(fact in body for fact in story.facts),
        in_language=max(STORIES, key=lambda one: sum(word in one.common_words for word in words)) is story,
    )
