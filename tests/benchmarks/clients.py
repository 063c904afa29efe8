"""What a request costs from clients that do more than append to their history."""

import sqlite3
from contextlib import closing
from functools import partial

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result, call_part, text_part
from tests.benchmarks.bench import grow, running, source, timed
from tests.journal import habits as kinds

CHAT = PROTOCOLS["chat"]
WINDOW = 32_000  # tokens
RULES = "Answer in a few lines, and cite the file.\n" * 200
MARKS, SPAN = (100, 1000), 80  # each figure is the mean of the SPAN requests up to a mark
HABITS = {
    "appends": kinds.appending,
    "slides, 80 turns": partial(kinds.sliding, turns=80),
    "time in the first message": kinds.time_in_the_first_message,
    "retrieved text in the last": kinds.retrieved_text,
    "status after the last": kinds.status_message,
}


def stored_bytes(process):
    """Return the size of the log's pages. The search index is built in the background, and is left out."""
    with closing(sqlite3.connect(next(process.folder.glob("*.db")))) as database:
        tables = "SELECT name FROM sqlite_schema WHERE tbl_name IN ('entries', 'bodies', 'conversations', 'facts')"
        return database.execute(f"SELECT SUM(pgsize) FROM dbstat WHERE name IN ({tables})").fetchone()[0]


async def turn(process, agent):
    process.upstream.answer = [text_part(0, source(1500))]
    await agent.ask()
    agent.say(source(100))


async def turn_with_the_time(process, agent):
    agent.system = f"{kinds.clock(len(agent.history))}\n{RULES}"
    await turn(process, agent)


async def measure(name, prepare, take_turn=turn):
    """Print a row: kilobytes stored, summaries and milliseconds of CPU, for a request at each mark."""
    async with running("proxy") as process:
        process.upstream.window, done, line = WINDOW, 0, f"{name:28}"
        agent = process.agent(CHAT)
        prepare(agent)
        for mark in MARKS:
            for _ in range(mark - SPAN - done):
                await take_turn(process, agent)
            size, summaries, cpu = stored_bytes(process), process.upstream.summaries, process.cpu
            for _ in range(SPAN):
                await take_turn(process, agent)
            cpu, summaries, done = process.cpu - cpu, process.upstream.summaries - summaries, mark
            line += f"  at {mark}: {(stored_bytes(process) - size) / SPAN / 1e3:4.1f} KB"
            line += f" {summaries / SPAN:5.3f} summaries {cpu / SPAN * 1e3:5.2f} ms"
        print(line)


async def habits():
    """A chat of 1.6 KB a turn in a window of 32,000 tokens: what one request stores, buys and takes."""
    for name, habit in HABITS.items():
        await measure(name, partial(kinds.Client, habit=habit))
    await measure("time in the system message", lambda agent: None, turn_with_the_time)


async def system_clock():
    """Milliseconds of CPU for a request with the time in its system message, beside an ordinary one."""
    for size, steps in ((2_000_000, 30), (20_000_000, 10)):
        async with running("proxy") as process:
            agent, spent = process.agent(CHAT, size), {}
            agent.tools = ()  # so that nothing is folded, and the view is the whole history
            for kind in ("warm-up", "ordinary", "with the time"):
                before = process.cpu
                for number in range(steps):
                    grow(agent)
                    agent.system = kinds.clock(number * 7) if kind == "with the time" else agent.system
                    await timed(agent)
                spent[kind] = (process.cpu - before) / steps * 1e3
            ordinary, timely = spent["ordinary"], spent["with the time"]
            print(f"{size // 10**6:2} MB: {ordinary:6.2f} ms, with the time {timely:6.2f} ms, x{timely / ordinary:.2f}")


async def classifier():
    """Milliseconds of CPU for one user message under a new system prompt each time."""
    async with running("proxy") as process:
        agent = process.agent(CHAT)
        for done in range(200, 6001, 200):
            before = process.cpu
            for number in range(200):
                agent.system = f"Is this about topic {done + number}?"
                await timed(agent)
            if done in (400, 6000):
                print(f"at {done}: {(process.cpu - before) / 200 * 1e3:.2f} ms")


async def long_path():
    """The log's size against its content, on one path of 5,000 tool steps of 1.8 KB in a window of 200,000 tokens."""
    async with running("proxy") as process:
        process.upstream.window, agent = 200_000, process.agent(CHAT)
        for number in range(1, 5001):
            process.upstream.answer = [call_part(0, f"call_{number:024}", "read", {"path": f"part_{number}.py"})]
            (call,) = (await agent.ask()).calls
            agent.give(Result(call.call_id, source(1500)))
            if number % 2500 == 0:
                content, stored = sum(len(message.raw) for message in agent.history), stored_bytes(process)
                print(f"at {number}: {stored / 1e6:.1f} MB for {content / 1e6:.1f} MB, x{stored / content:.2f}")
