"""PostgreSQL, which any number of replicas can share."""

import re
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from proxy.protocols.wire import utf8
from proxy.store.database import Database, StoreError, like_pattern

# A server that has vanished is noticed within about ten seconds.
_DEFAULTS: dict[str, Any] = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "application_name": "tailfold"}
_DEFAULTS |= {"keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 3, "client_encoding": "utf8"}
_TEXTS = (("entries", "data"), ("bodies", "data"), ("conversations", "title"), ("facts", "value"))
_LOCK = 0x7461696C  # any number that other users of the database do not take as an advisory lock

_BAD_URL = "store: not a valid postgresql:// URL; percent-encode special characters, such as @ and / in the password"


class Postgres(Database):
    types = {"serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "bytes": "BYTEA"}  # noqa: RUF012
    faults = (psycopg.Error,)
    # A replica that freezes inside a transaction must not hold its locks for ever.
    begin = (
        f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '1min'; SELECT pg_advisory_xact_lock_shared({_LOCK})"
    )
    own_steps = {  # noqa: RUF012
        1: (
            "CREATE INDEX entries_by_body ON entries (body) WHERE body IS NOT NULL",  # forgetting must not scan the log
            # The planner's samples would keep text that has been forgotten.
            *(f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0" for table, column in _TEXTS),
        ),
        2: ("CREATE INDEX answers ON entries (parent, n) WHERE kind = 'output' AND parent <> ''",),
    }

    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):  # its text quotes the URL
            raise StoreError(_BAD_URL) from None
        host, port, name = (str(self._options.get(key, "")) for key in ("host", "port", "dbname"))
        if "@" in host + name or not re.fullmatch(r"[\d,]*", port):  # a piece of the password has slipped into it
            raise StoreError(_BAD_URL)
        address = f"{host}:{port}" if port else host
        self.name = f"postgresql://{address}/{name}"

    def _connect(self) -> Any:
        # A pooler gives each transaction any of its connections, where a statement prepared on another is unknown.
        return psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)

    def _dialect(self, statement: str) -> str:
        return _with_percent_marks(statement)

    def query(self, statement: str, values: Any = ()) -> list[Any]:
        cursor = vars(self._local).get("cursor")
        idle = cursor and cursor.connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
        try:
            return super().query(statement, values or None)  # type: ignore[arg-type]
        except StoreError:
            if not idle or "cursor" in vars(self._local):
                raise
        # The connection died while it lay idle, as all do when the server restarts.
        return super().query(statement, values or None)  # type: ignore[arg-type]

    def _translated(self, fault: Exception) -> StoreError:
        if (cursor := vars(self._local).get("cursor")) and cursor.connection.closed:
            self._disconnect()
        first_line = str(fault).strip().partition("\n")[0]  # later lines may quote a row
        if password := self._options.get("password"):
            first_line = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", first_line)
        return StoreError(f"{self.name}: {first_line}")

    def lock(self) -> None:
        # Two holders of the shared lock that both waited for the exclusive one would deadlock.
        self.query(f"ROLLBACK; BEGIN; SELECT pg_advisory_xact_lock({_LOCK})")

    def await_writers(self) -> None:
        # New writers queue behind this, so it must not wait for a frozen one.
        def work() -> bool:
            self.query(f"ROLLBACK; BEGIN; SET LOCAL lock_timeout = '250ms'; SELECT pg_advisory_xact_lock({_LOCK})")
            return True

        self.atomically(work)

    def contains(self, data: str, text: str) -> tuple[str, str]:
        encoded = "".join(chr(byte) if byte < 128 else f"\\{byte:o}" for byte in utf8(text.replace("\\", "\\\\")))
        return f"""encode({data}, 'escape') COLLATE "C" ILIKE ? ESCAPE '!'""", like_pattern(encoded)

    def create_index(self, table: str) -> None:
        self.query("CREATE EXTENSION IF NOT EXISTS pg_trgm")
        self.query(f"CREATE TABLE {table} (rowid BIGINT NOT NULL, words TEXT NOT NULL)")
        self.query(f"ALTER TABLE {table} ALTER words SET STATISTICS 0")
        self.query(f"CREATE INDEX {table}_trigrams ON {table} USING gin (words gin_trgm_ops)")

    def settle_index(self, table: str, *, complete: bool) -> None:
        index = f"{table}_trigrams"
        self.query(f"REINDEX INDEX {index}" if complete else f"SELECT gin_clean_pending_list('{index}')")

    def holding(self, table: str, word: str, or_word: str) -> list[int]:
        statement = f"SELECT rowid FROM {table} WHERE words LIKE ? OR words LIKE ?"
        return [row[0] for row in self.query(statement, (f"%{word}%", f"%{or_word}%"))]

    def reclaim(self, *, gently: bool) -> None:
        for table, _ in _TEXTS:
            self.query(f"VACUUM {table}" if gently else f"VACUUM FULL {table}")


@lru_cache(256)
def _with_percent_marks(statement: str) -> str:
    return statement.replace("?", "%s")
