"""How each protocol lets a client leave its history with the provider, and name it by an id."""

from collections.abc import Sequence

from msgspec import Struct

from proxy.protocols.message import Message
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import Json, dumps, loads


class Obstacle(Struct, frozen=True):
    """Why a request is relayed as it came, however large it grows."""

    name: str  # a metric's label
    advice: str


UNSEEN_RESPONSE = Obstacle(
    "unseen_response",
    "not managed: previous_response_id leads to a response that is not in the log; "
    "send the whole history once, or start the chain through the proxy",
)
UNSEEN_THREAD = Obstacle(
    "unseen_thread",
    "not managed: the thread began outside the log; send the whole history once, in a new thread or in none",
)
CONVERSATION = Obstacle(
    "conversation",
    "not managed: the provider keeps the history in a `conversation`; use previous_response_id, or send the history",
)
BACKGROUND = Obstacle(
    "background", "not managed: the reply to a `background` request does not pass the proxy; leave that field out"
)


class Keeping:
    """What a provider keeps for its clients. On Chat Completions, that is nothing."""

    def link(self, fields: Json) -> Json:
        """Return the fields that name the history which a request continues."""
        return {}

    def parent(self, fields: Json) -> str:
        """Return the id in those fields."""
        return ""

    def unlinked(self, fields: Json, setup: Json) -> Json:
        """Return the fields for sending the history itself, given the system prompt and tools of the turn before."""
        return fields

    def names(self, fields: Json, reply_id: str, output: Sequence[Message]) -> list[str]:
        """Return the ids by which a later request may continue from this reply."""
        return []

    def resendable(self, output: Sequence[Message]) -> list[bytes]:
        """Return a reply less what the provider takes in a history that it holds, but not in one that it is sent."""
        return [message.raw for message in output if message.parts]

    def items(self, output: Sequence[bytes]) -> dict[str, bytes]:
        """Return a reply's items, by the ids that a later history may hold in their place."""
        return {}

    def referenced(self, raw: bytes) -> str:
        """Return the id in a message for which `Protocol.refers_away` holds."""
        return ""

    def settled(self, raw: bytes) -> bytes:
        """Return a message as it stands in the history once its request is over."""
        return raw

    def obstacle(self, fields: Json) -> Obstacle:
        """Return why a request with `Envelope.remote` cannot be managed."""
        return UNSEEN_THREAD

    def takes_a_view(self, fields: Json, first: Message) -> bool:
        """Return whether a view can follow a history that only the provider has, given the first message after it."""
        return False

    def request_for_history(self) -> tuple[int, Json] | None:
        """Return the status and the error that have the client send its whole history, if there are any."""
        return None


class _Responses(Keeping):
    def link(self, fields: Json) -> Json:
        return {key: fields[key] for key in ("previous_response_id", "conversation") if fields.get(key)}

    def parent(self, fields: Json) -> str:
        return _text(fields.get("previous_response_id")) or _conversation(fields)

    def unlinked(self, fields: Json, setup: Json) -> Json:
        return {key: value for key, value in fields.items() if key != "previous_response_id"}  # nothing is inherited

    def names(self, fields: Json, reply_id: str, output: Sequence[Message]) -> list[str]:
        if fields.get("store") is False or (fields.get("background") and not output):
            return []
        return [name for name in (reply_id, _conversation(fields)) if name]

    def resendable(self, output: Sequence[Message]) -> list[bytes]:
        kept = list(output)
        while kept and kept[-1].of("thinking"):  # the reply was cut off, and reasoning needs an item after it
            kept.pop()
        return [message.raw for message in kept]

    def items(self, output: Sequence[bytes]) -> dict[str, bytes]:
        return {name: raw for raw in output if (name := _text(loads(raw).get("id")))}

    def referenced(self, raw: bytes) -> str:
        return _text(loads(raw).get("id"))

    def obstacle(self, fields: Json) -> Obstacle:
        if fields.get("conversation"):
            return CONVERSATION
        return BACKGROUND if fields.get("background") else UNSEEN_RESPONSE

    def takes_a_view(self, fields: Json, first: Message) -> bool:
        # A result could never leave the view, since its call stays with the provider.
        return self.obstacle(fields) is UNSEEN_RESPONSE and first.role == "user"


class _Threads(Keeping):
    def link(self, fields: Json) -> Json:
        return {"thread": fields["thread"]} if self.parent(fields) else {}

    def parent(self, fields: Json) -> str:
        thread = fields.get("thread")
        return _text(thread.get("previous_message_id")) if isinstance(thread, dict) else ""

    def unlinked(self, fields: Json, setup: Json) -> Json:
        # A new thread, so that the provider knows the id of each reply, also to a client that leaves the proxy.
        return {**setup, **fields, "thread": {"type": "create"}}

    def names(self, fields: Json, reply_id: str, output: Sequence[Message]) -> list[str]:
        return [reply_id] if reply_id and fields.get("thread") else []

    def settled(self, raw: bytes) -> bytes:
        """Each request may bring cache markers, and a history takes only four."""
        return dumps(_unmarked(loads(raw))) if b'"cache_control"' in raw else raw

    def request_for_history(self) -> tuple[int, Json] | None:
        message = "tailfold: the thread has outgrown the window; send the whole history in a new one"
        error = {"type": "not_found_error", "message": message, "details": {"error_code": "thread_not_found"}}
        return 404, {"type": "error", "error": error}


_KEEPING = {"chat": Keeping(), "responses": _Responses(), "messages": _Threads()}


def keeping(protocol: Protocol) -> Keeping:
    return _KEEPING[protocol.name]


def obstacle(protocol: Protocol, fields: Json) -> Obstacle:
    return keeping(protocol).obstacle(fields)


def _conversation(fields: Json) -> str:
    conversation = fields.get("conversation")
    return _text(conversation.get("id") if isinstance(conversation, dict) else conversation)


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _unmarked(block: Json) -> Json:
    bare = {key: value for key, value in block.items() if key != "cache_control"}
    if isinstance(bare.get("content"), list):
        bare["content"] = [_unmarked(inner) for inner in bare["content"]]
    return bare
