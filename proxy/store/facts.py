"""What replicas share beside the log, mostly for a time: windows, credentials, sessions, unused summaries, ids."""

import time

from proxy.store.database import Database

_PUT = (
    "INSERT INTO facts VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE"
    " SET value = excluded.value, expires = excluded.expires, conversation = excluded.conversation"
)


class Facts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, name: str) -> bytes | None:
        rows = self._database.query("SELECT value FROM facts WHERE name = ? AND expires > ?", (name, time.time()))
        return bytes(rows[0][0]) if rows else None

    def starting(self, prefix: str) -> dict[str, bytes]:
        """Return the facts whose names start so. It reads them all, so it is not for a request's path."""
        statement = "SELECT name, value FROM facts WHERE SUBSTR(name, 1, LENGTH(?)) = ? AND expires > ?"
        return {name: bytes(value) for name, value in self._database.query(statement, (prefix, prefix, time.time()))}

    def put(self, name: str, value: bytes, seconds: float, conversation: str = "") -> None:
        """Set a fact. One that names a conversation is forgotten with it."""
        self._database.query(_PUT, (name, value, time.time() + seconds, conversation))

    def swap(self, name: str, expected: bytes | None, value: bytes, seconds: float, conversation: str) -> bool:
        """Set a fact only if it is still `expected`, or, with None, only if it is absent."""
        now = time.time()
        if expected is None:
            statement = f"{_PUT} WHERE facts.expires <= ? RETURNING name"
            return bool(self._database.query(statement, (name, value, now + seconds, conversation, now)))
        statement = "UPDATE facts SET value = ?, expires = ? WHERE name = ? AND value = ? RETURNING name"
        return bool(self._database.query(statement, (value, now + seconds, name, expected)))

    def expire(self) -> None:
        self._database.query("DELETE FROM facts WHERE expires <= ?", (time.time(),))
