import argparse
import asyncio
from collections import Counter
from pathlib import Path

import aiohttp

from proxy.cli.log_lines import start_logging
from tests.benchmarks.next_call.model import Model
from tests.benchmarks.next_call.stories import STORIES
from tests.benchmarks.next_call.trials import SMALL_WINDOW, next_move, summaries

WINDOWS = {"proxy": SMALL_WINDOW, "whole": None}
PARTS = (*WINDOWS, "summaries")
COLUMNS = ("right", "reread", "wrong", "malformed", "recalled", "copied")


def arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.next_call")
    parser.add_argument("--ollama", default="http://127.0.0.1:11434", help="Ollama's address")
    parser.add_argument("--model", default="smollm3", help="the model's name there")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    names = [one.name for story in STORIES for one in (story, *story.requests)]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="requests, and stories to summarize")
    parser.add_argument("--samples", type=int, default=4, help="of each request and each summary")
    parser.add_argument("--threads", type=int, help="1 is faster than more on a busy machine")
    parser.add_argument("--replies", type=Path, help="a folder that keeps prompts and replies, to read and to reuse")
    return parser.parse_args()


async def moves(model, part, only, seeds):
    rows = {}
    chosen = [(story, request) for story in STORIES for request in story.requests if request.name in only]
    for story, request in chosen:
        row = rows[request.name] = Counter()
        for seed in seeds:
            move = await next_move(model, story, request, seed, WINDOWS[part])
            row.update({move.outcome: 1, "recalled": move.recalled, "copied": move.copied})
            print(f"  {request.name}: {move.outcome}{', recalled' * move.recalled}: {move.text!r:.150}", flush=True)
    return table(part, COLUMNS, rows | {"all": sum(rows.values(), Counter())})


async def summarized(model, only, seeds):
    rows = {}
    for story in (one for one in STORIES if one.name in only):
        row = rows[story.name] = Counter()
        for seed in seeds:
            written = await summaries(model, story, seed)
            last = written[-1]
            row.update({"asked": 1, "first try": written[0].accepted, "accepted": last.accepted})
            if last.accepted:
                row.update({"language": last.in_language, "facts": last.facts, "of": len(story.facts)})
                row["usable"] += last.in_language and last.facts == len(story.facts)
            for summary in written:
                print(f"  {story.name}: {summary}", flush=True)
    return table("summaries", ("asked", "first try", "accepted", "language", "facts", "of", "usable"), rows)


def table(title, columns, rows):
    lines = [(title, *columns), *((name, *(row[column] for column in columns)) for name, row in rows.items())]
    return "\n".join(f"{name:10}" + "".join(f"{cell:>10}" for cell in cells) for name, *cells in lines)


async def main(args):
    seeds = range(1, args.samples + 1)
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http:
        model = Model(http, args.ollama.rstrip("/"), args.model, args.threads, args.replies)
        await model.check()
        for part in args.parts:
            work = moves(model, part, args.only, seeds) if part in WINDOWS else summarized(model, args.only, seeds)
            print(f"{await work}\n", flush=True)


start_logging("error")
asyncio.run(main(arguments()))
