from typing import Annotated

from typer import Option

from proxy.cli import tables, terminal
from proxy.cli.opening import ALL, AsJson, ConversationId, configured, conversation_in, opened
from proxy.cli.options import ConfigFile, DataDir, StoreUrl
from proxy.cli.tables import Cell, Page
from proxy.cli.terminal import counted
from proxy.protocols.wire import Json
from proxy.reports.overview import overview
from proxy.reports.sides import Clipping, moment, sides
from proxy.reports.skeleton import Skeleton

_LONGEST_ERROR = 600  # characters
_STATE_STYLES = {"queued": "yellow", "no summary": "red", "undone": "yellow"}


def command(
    conversation: ConversationId,
    request: Annotated[
        str, Option(help="The view at this request: its number or its id.", show_default="the last")
    ] = "",
    message: Annotated[str, Option(help="One message in full, such as m12, with what the model saw of it.")] = "",
    limit: Annotated[int, Option(min=0, help="How many of the latest edits and messages; 0 for all.")] = 15,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Show a conversation: its edits, its branches, and what the model sees of it."""
    with opened(configured(config, data_dir, store)) as log:
        found = conversation_in(log, conversation)
        tree = Skeleton(log, found)
        at = moment(tree, found.tip, request, message)
        if message:
            report = sides(tree, at, 1, None, Clipping(None))
        else:
            listed = ALL if as_json or not limit else limit
            report = overview(found, tree, requests=listed, edits=listed, branches=listed)
            report["view"] = sides(tree, at, limit or ALL, None if limit else 0, Clipping())
    if as_json:
        return terminal.write_json(report)
    with tables.page() as page:
        if message:
            return _whole(page, report)
        _head(page, report)
        _edits(page, report)
        _asked(page, report, limit or ALL)
        _branches(page, report)
        _view(page, report["view"])


def _head(page: Page, report: Json) -> None:
    own = report["conversation"]
    page.line((own["id"], "bold cyan"), "  ", (terminal.one_line(own["title"]), "bold"))
    facts = [
        f"{terminal.one_line(own['model'], 80)} ({own['protocol']})",
        own["scope"] and f"scope {terminal.one_line(own['scope'], 80)}",
        counted(own["requests"], "request"),
        f"active {tables.ago(own['updated'])}",
    ]
    page.line(", ".join(filter(None, facts)))
    cost, saved = (tables.amount(own[f"{name}_dollars"], own[f"{name}_units"]) for name in ("cost", "saved"))
    page.line(f"Cost {cost}, saved {saved}: ", tables.saving(own["saved_share"]), " of the estimate with no proxy")
    if own["edits"]:
        page.line(f"Price of pruning: {counted(own['recalls'], 'recall')}, {counted(own['repeats'], 'repeated call')}")
    if report["unmanaged"]:
        page.line(("Not managed, so it can outgrow its window: ", "red"), report["unmanaged"])
    if request := report["view"]["details"]:
        _request(page, request)


def _request(page: Page, request: Json) -> None:
    window = f"{request['window']:,}" if request["window"] else "not known"
    source = "reported" if request["reported"] else "estimated"
    page.heading(f"Request {request['number']}: HTTP {request['status']}, {counted(request['attempts'], 'attempt')}")
    if request["error"]:
        page.line(("Error: ", "red"), terminal.one_line(request["error"], _LONGEST_ERROR))
    page.line(
        f"View {request['view_tokens']:,} tokens ({source}), history about {request['history_tokens']:,}, "
        f"window {window}"
    )
    for edit in request["edits"]:
        page.line(f"Edited ({edit['reason']}): ", terminal.one_line(edit["what"], _LONGEST_ERROR))
    if request["why"] and not request["edits"]:
        page.line("No edit: ", request["why"])


def _edits(page: Page, report: Json) -> None:
    if edits := report["edits"]:
        page.heading(_latest("Edits", len(edits), report["counts"]["edits"]))
        page.table(
            [">REQUEST", "KIND", ">BEFORE", ">AFTER", "REASON", "WHAT"],
            [
                [
                    str(edit["request"] or "-"),
                    edit["kind"],
                    f"{edit['tokens_before']:,}",
                    f"{edit['tokens_after']:,}",
                    edit["reason"],
                    ("taken back: " if edit["undone_by"] else "") + edit["what"],
                ]
                for edit in edits
            ],
        )


def _asked(page: Page, report: Json, limit: int) -> None:
    if asked := report["directives"][-limit:]:
        page.heading("Asked for")
        for one in asked:  # not in a table, which would cut off why a summary failed
            state = (one["state"], _STATE_STYLES.get(one["state"], "dim"))
            what = terminal.one_line(f"{one['what']} {one['focus']}")
            outcome = terminal.one_line(one["outcome"], _LONGEST_ERROR)
            page.line(f"{tables.ago(one['time'])}  ", state, f"  {what}: {outcome}")
    if labels := report["labels"]:
        page.heading("Labels")
        page.table(["", ""], [[f"m{one['depth']}", one["label"]] for one in labels])


def _branches(page: Page, report: Json) -> None:
    if report["counts"]["branches"] > 1:
        page.heading(_latest("Branches", len(report["branches"]), report["counts"]["branches"]))
        page.table(
            ["BRANCH", "FROM", "MESSAGES", "TIP", "OPENS WITH"],
            [
                [
                    (f"{one['number']} (current)", "green") if one["current"] else str(one["number"]),
                    str(one["parent"] or "-"),
                    f"m{one['first']} to m{one['last']}" if one["last"] > one["first"] else f"m{one['last']}",
                    one["tip"][:10],
                    one["opening"],
                ]
                for one in report["branches"]
            ],
        )


def _view(page: Page, view: Json) -> None:
    page.heading("What the model saw")
    if view["cut"]:
        spans = ", ".join(f"m{one['first']} to m{one['last']} ({one['kind']})" for one in view["blocks"])
        page.line(f"The record stands for {spans}. --message m0 shows it.")
    if view["kept"]:
        page.line(f"Of these, {', '.join(f'm{depth}' for depth in view['kept'])} are kept in view as well.")
    if view["start"] > view["cut"]:
        page.line((f"m{view['cut']} to m{view['start'] - 1} come before these; --limit 0 lists them.", "dim"))
    rows: list[list[Cell]] = []
    for row in view["rows"]:
        state = (row["state"], "dim" if row["state"] == "whole" else "yellow")
        rows.append(
            [
                f"m{row['depth']}",
                row["log"][-1]["role"],
                state,
                _gist(row["log"] if row["view"] is None else row["view"]),
            ]
        )
    rows += [["", one["role"], ("hidden round", "yellow"), _gist([one])] for one in view["rounds"]]
    rows += [["answer", "assistant", "", _gist(view["answer"])]] if view["answer"] else []
    page.table([""] * 4, rows)


def _whole(page: Page, view: Json) -> None:
    for row in view["rows"]:
        page.line((f"m{row['depth']} in the log", "bold"))
        _messages(page, row["log"])
        page.heading(f"In the view: {row['state']}")
        _messages(page, row["view"] or [])
        if row["state"] == "folded":
            page.heading("The whole record")
            _messages(page, view["summary"])
    if not view["rows"]:
        _messages(page, [*view["rounds"], *view["answer"]])


def _messages(page: Page, messages: list[Json]) -> None:
    for message in messages:
        for part in message["parts"]:
            attached = counted(part["attachments"], "attachment") if part["attachments"] else ""
            words = [message["role"], part["kind"], part["name"], "failed" * part["failed"], attached]
            page.line((terminal.one_line(" ".join(words)), "cyan"))
            for line in part["text"].replace("\r\n", "\n").split("\n"):
                page.line("  ", line)  # set in, so that no line of it can pass for one of ours


def _gist(messages: list[Json]) -> str:
    parts = [part for message in messages for part in message["parts"] if part["kind"] != "thinking"]
    return " ".join(f"{part['name']} {part['text'][:300]}" for part in parts)


def _latest(title: str, shown: int, count: int) -> str:
    return title if shown == count else f"{title}: the last {shown} of {count:,}"
