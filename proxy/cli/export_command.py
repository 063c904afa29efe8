import gc
import json
import sys
from enum import StrEnum
from typing import Annotated

from typer import Option

from proxy.cli import terminal
from proxy.cli.opening import ConversationId, configured, conversation_in, opened
from proxy.cli.options import ConfigFile, DataDir, StoreUrl
from proxy.export.leaving import plain_request
from proxy.export.markdown import markdown
from proxy.export.pi.exporting import session_lines
from proxy.protocols.wire import loads


class Format(StrEnum):
    PI = "pi"
    MARKDOWN = "markdown"
    MESSAGES = "messages"


_FORMATS = (
    "pi: the whole tree with its edits, as a session file of the pi agent. markdown: the current branch, to read."
    " messages: what the model sees now, as a request body that needs no proxy."
)


def command(
    conversation: ConversationId,
    form: Annotated[Format, Option("--format", help=_FORMATS, case_sensitive=False)] = Format.PI,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Write a conversation to standard output."""
    gc.disable()  # all that is built is needed until the end
    with opened(configured(config, data_dir, store)) as log:
        found = conversation_in(log, conversation)
        tree = log.tree(found)
    if form is Format.MARKDOWN:
        return terminal.write("\n\n".join(map(terminal.safe, markdown(found, tree))).encode() + b"\n")
    lines = session_lines(found, tree) if form is Format.PI else [plain_request(found, tree)]
    if sys.stdout.isatty():  # JSON may hold a terminal's 8-bit controls as they are
        lines = [json.dumps(loads(line)).replace("\x7f", "\\u007f").encode() for line in lines]
    terminal.write(b"\n".join([*lines, b""]))
