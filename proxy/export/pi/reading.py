"""From a file's bytes to records of version 3, with the line of each one that is damaged."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BytesIO

from msgspec import Struct

from proxy.config import Limits
from proxy.export.pi.records import TYPES, VERSION
from proxy.log.history import digest
from proxy.protocols.request import OverLimit, check_depth, check_values
from proxy.protocols.wire import Json, dumps, loads

MOST_BYTES = 512 << 20
MOST_LINES = 1_000_000
_LIMITS = Limits()
_OVER_LIMIT = f"over the limit of {_LIMITS.nesting} levels or {_LIMITS.json_values:,} values in one record"
_HEADER_WITHIN = 20  # lines
_RECORD_START = re.compile(r'\{\s*"type":\s*"(?:' + "|".join(["session", *TYPES]) + ')"')
_BETWEEN_RECORDS = re.compile(r"[\s\0\ufeff]*")  # a file system leaves zeros where a crash cut a write short
_MOST_TRIES = 20  # to find a whole record after a torn one


class Unreadable(Exception):
    """Nothing in the file can be imported."""


class Problem(Struct, frozen=True, order=True):
    line: int
    cause: str


class Session(Struct, frozen=True):
    header: Json
    records: list[tuple[int, Json]]  # each with its line
    problems: list[Problem]


def read_session(data: bytes) -> Session:
    if len(data) > MOST_BYTES or data.count(b"\n") > MOST_LINES:
        raise _too_large()
    header: Json | None = None
    found: list[tuple[int, int, Json]] = []  # each with its line, and its place among the records after the header
    problems, place = [], -1
    for line, record in _records(data):
        place += 1
        if place > MOST_LINES:  # records can share a line
            raise _too_large()
        if isinstance(record, str):
            problems.append(Problem(line, f"{record}; it is left out"))
            if not (header or found) and len(problems) >= _HEADER_WITHIN:
                break
        elif record["type"] != "session":
            found.append((line, place, record))
        elif header is None:
            header, place = record, place if found else 0
        elif record != header:
            problems.append(Problem(line, "another session starts here; import it from a file of its own"))
            break
    if header is None:
        header = _lost_header([record for _, _, record in found], problems)
        problems.append(Problem(1, "the session's header is missing, so it gets a new one"))
    version = header.get("version", 1)
    if version not in range(1, VERSION + 1):
        raise Unreadable(f"its header has version {version!r:.40}, and this tailfold reads versions 1 to {VERSION}")
    _migrate(version, found)
    named = {} if isinstance(header.get("id"), str) else {"id": _name(header, *(one[2] for one in found[:1]))}
    return Session(header | {"version": VERSION} | named, [(line, record) for line, _, record in found], problems)


def _too_large() -> Unreadable:
    return Unreadable(f"it is over the limit of {MOST_BYTES >> 20} MiB or {MOST_LINES:,} lines")


def _records(data: bytes) -> Iterator[tuple[int, Json | str]]:
    """Yield each record, or what is wrong with it, and its line."""
    for line, text in enumerate(BytesIO(data.removeprefix(BOM_UTF8)), 1):
        if text.isspace():
            continue
        if isinstance(record := _record(text), dict) or record == _OVER_LIMIT:
            yield line, record
        else:
            yield from ((line, _record(piece)) for piece in _pieces(text))


def _pieces(line: bytes) -> Iterator[bytes]:
    """Part a line into records. pi appends to a file that lacks its last newline, also after a torn record."""
    text, tries, decoder = line.decode(errors="surrogateescape"), 0, json.JSONDecoder()
    start = at = _past_gap(text, 0)  # what lies between the two is torn
    while at < len(text) and tries < _MOST_TRIES:
        try:
            value, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            value = None
        if isinstance(value, dict) and (at == start or "timestamp" in value):  # else it is inside the torn record
            yield from (piece.encode(errors="surrogateescape") for piece in (text[start:at], text[at:end]) if piece)
            start = at = _past_gap(text, end)
        else:
            following = _RECORD_START.search(text, at + 1)
            at, tries = following.start() if following else len(text), tries + 1
    if rest := text[start:]:
        yield rest.encode(errors="surrogateescape")


def _past_gap(text: str, at: int) -> int:
    gap = _BETWEEN_RECORDS.match(text, at)
    return gap.end() if gap else at


def _record(text: bytes) -> Json | str:
    """Return the record, or what is wrong with it."""
    try:
        check_values(text, _LIMITS)
        record = loads(text.decode())
        if not isinstance(record, dict) or not isinstance(record.get("type"), str):
            return "not a JSON object with a `type`"
        if text.count(b"{") + text.count(b"[") > _LIMITS.nesting:
            check_depth(record, text, _LIMITS)
    except (OverLimit, RecursionError):
        return _OVER_LIMIT
    except UnicodeError:
        return "not UTF-8"
    except ValueError as fault:
        return f"not valid JSON ({getattr(fault, 'msg', 'a number is too long').removesuffix(' at').lower()})"
    return record


def _lost_header(records: list[Json], problems: list[Problem]) -> Json:
    said = [record["message"] for record in records if record["type"] == "message" and "message" in record]
    if not any(isinstance(message, dict) and "role" in message for message in said):
        first = f" (line {problems[0].line}: {problems[0].cause.partition(';')[0]})" if problems else ""
        raise Unreadable(
            f"it is not a session file{first}; expected UTF-8 with one JSON record a line,"
            " as pi and `tailfold export` write it"
        )
    version = 2 if any("parentId" in record for record in records) else 1
    return {"type": "session", "version": version, "timestamp": records[0].get("timestamp"), "cwd": ""}


def _name(*records: Json) -> str:
    return digest(dumps(records, sort=True).decode())


def _migrate(version: int, found: list[tuple[int, int, Json]]) -> None:
    """Version 1 is a list with no ids, and before version 3 a `custom` message was a `hookMessage`."""
    if version == VERSION:
        return
    parent = None
    for _, place, record in found:
        if version == 1:
            record["id"], record["parentId"] = f"{place:08x}", parent
            parent = record["id"]
            if type(kept := record.pop("firstKeptEntryIndex", None)) is int:
                record["firstKeptEntryId"] = f"{kept:08x}"
        if isinstance(message := record.get("message"), dict) and message.get("role") == "hookMessage":
            message["role"] = "custom"
