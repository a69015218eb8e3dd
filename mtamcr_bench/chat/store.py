"""Conversations and shared settings in SQL.

Every write is one autocommitted statement. It is durable before its request is acknowledged, and concurrent
writers are ordered by a compare-and-swap on `revision`.
"""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import sqlalchemy as sql
from pydantic import TypeAdapter
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError

from mtamcr_env.errors import MtamcrError
from mtamcr_env.finder import Transcript

FORMAT = 1
IDLE_TIMEOUT = 30 * 60  # seconds
IN_MEMORY = "sqlite://"
CONNECT_TIMEOUT = 5  # seconds
SQLITE_BUSY_TIMEOUT = 30  # seconds
OPEN_STATES = ("ask", "recommend")

TRANSCRIPT = TypeAdapter(Transcript)
METADATA = sql.MetaData()
CONVERSATIONS = sql.Table(
    "mtamcr_conversations",
    METADATA,
    sql.Column("id", sql.String(32), primary_key=True),
    sql.Column("revision", sql.Integer, nullable=False),
    sql.Column("state", sql.String(16), nullable=False),
    sql.Column("is_open", sql.Boolean, nullable=False),  # false once it has ended or the shopper has left it
    sql.Column("updated_at", sql.Double, nullable=False),  # Unix time
    sql.Column("version", sql.String(64), nullable=False),  # of the catalogue that served the last step
    sql.Column("transcript", sql.Text, nullable=False),
    sql.Index("mtamcr_conversations_open", "is_open", "updated_at"),
)
SETTINGS = sql.Table(
    "mtamcr_settings",
    METADATA,
    sql.Column("name", sql.String(32), primary_key=True),
    sql.Column("revision", sql.Integer, nullable=False),
    sql.Column("value", sql.Text, nullable=False),
)

_COLUMNS = CONVERSATIONS.c
_HAS_ID = _COLUMNS.id == sql.bindparam("conversation_id")
_IS_RECENT = _COLUMNS.updated_at >= sql.bindparam("since")
_COUNT_OPEN = sql.select(sql.func.count()).where(_COLUMNS.is_open == sql.true(), _IS_RECENT)
_SELECT = sql.select(_COLUMNS.revision, _COLUMNS.updated_at, _COLUMNS.transcript).where(_HAS_ID, _IS_RECENT)
_UPDATE = CONVERSATIONS.update().where(_HAS_ID, _COLUMNS.revision == sql.bindparam("expected_revision"))
_INSERT_BELOW_LIMIT = (
    CONVERSATIONS.insert()
    .from_select(
        list(_COLUMNS),
        sql.select(*(sql.bindparam(column.name, type_=column.type) for column in _COLUMNS)).where(
            _COUNT_OPEN.scalar_subquery() < sql.bindparam("limit")
        ),
    )
    .execution_options(preserve_rowcount=True)
)


class Record(NamedTuple):
    revision: int
    updated_at: float
    transcript: Transcript


class LoggedConversation(NamedTuple):
    """`outcome` is the final state, "open", or "abandoned" if the shopper left a turn unanswered."""

    outcome: str
    transcript: Transcript


def _configure_sqlite(connection: Any, _record: object) -> None:
    # In WAL mode a commit with synchronous=NORMAL survives a killed process, with no fsync for each request.
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=NORMAL")


def create_engine(database: str) -> sql.Engine:
    url = sql.make_url(database)
    if url.get_backend_name() == "postgresql":
        timeout = {} if "connect_timeout" in url.query else {"connect_timeout": CONNECT_TIMEOUT}
        return sql.create_engine(url, isolation_level="AUTOCOMMIT", pool_pre_ping=True, connect_args=timeout)
    if url.get_backend_name() != "sqlite":
        raise MtamcrError(f"database must be a sqlite:// or postgresql:// URL, not {url.drivername}://.")
    # SQLite has one writer, and a thread that queues for the pool wakes sooner than one that polls the file lock.
    engine = sql.create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        poolclass=sql.QueuePool,
        pool_size=1,
        max_overflow=0,
        connect_args={"check_same_thread": False, "timeout": SQLITE_BUSY_TIMEOUT},
    )
    sql.event.listen(engine, "connect", _configure_sqlite)
    return engine


class Store:
    """The database at the SQLAlchemy URL `database`. Its tables are created on first use."""

    def __init__(self, database: str = IN_MEMORY, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        try:
            self.engine = create_engine(database)
            self.engine.connect().close()
            with suppress(DBAPIError):  # another server may be creating them too
                METADATA.create_all(self.engine)
            METADATA.create_all(self.engine)
            stored_format = self.read_setting("format")[1] or self.update_setting("format", lambda _: FORMAT)
        except SQLAlchemyError as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            raise MtamcrError(f"Could not open the database ({cause}). Check --database.") from None
        if stored_format > FORMAT:
            raise MtamcrError(f"The database has format {stored_format}; this release reads up to {FORMAT}.")

    @property
    def is_in_memory(self) -> bool:
        url = self.engine.url
        return url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:")

    def close(self) -> None:
        self.engine.dispose()

    def insert_conversation(self, transcript: Transcript, state: str, version: str, limit: int) -> str | None:
        """Store a conversation at revision 0 and return its id, or None if `limit` conversations are open."""
        conversation_id = secrets.token_urlsafe(16)
        values = self._serialize(transcript, state, version) | {"id": conversation_id, "revision": 0}
        is_inserted = self._write(_INSERT_BELOW_LIMIT, values | {"limit": limit, "since": self._get_idle_cutoff()})
        return conversation_id if is_inserted else None

    def read_conversation(self, conversation_id: str) -> Record | None:
        """None if the conversation is unknown, or has been idle for `IDLE_TIMEOUT`."""
        rows = self._read(_SELECT, {"conversation_id": conversation_id, "since": self._get_idle_cutoff()})
        return Record(rows[0][0], rows[0][1], TRANSCRIPT.validate_json(rows[0][2])) if rows else None

    def update_conversation(
        self, conversation_id: str, revision: int, transcript: Transcript, state: str, version: str
    ) -> bool:
        """Store the revision after `revision`. Returns False, and stores nothing, if another request did so first."""
        values = self._serialize(transcript, state, version) | {"revision": revision + 1}
        return bool(self._write(_UPDATE, values | {"conversation_id": conversation_id, "expected_revision": revision}))

    def touch_conversation(self, conversation_id: str) -> None:
        """Restart the idle timeout."""
        self._write(CONVERSATIONS.update().where(_COLUMNS.id == conversation_id), {"updated_at": self.clock()})

    def close_conversation(self, conversation_id: str) -> None:
        """Free the conversation's capacity, and keep its transcript."""
        self._write(CONVERSATIONS.update().where(_COLUMNS.id == conversation_id), {"is_open": False})

    def delete_conversation(self, conversation_id: str) -> bool:
        return bool(self._write(CONVERSATIONS.delete().where(_HAS_ID), {"conversation_id": conversation_id}))

    def delete_old_conversations(self, retention_days: float) -> int:
        """Delete the expired conversations whose last step is older than `retention_days`, and count them."""
        cutoff = self.clock() - max(86_400 * retention_days, IDLE_TIMEOUT)
        return self._write(CONVERSATIONS.delete().where(_COLUMNS.updated_at < cutoff), {})

    def count_open_conversations(self) -> int:
        return self._read(_COUNT_OPEN, {"since": self._get_idle_cutoff()})[0][0]

    def iterate_conversations(self, batch_size: int = 1000) -> Iterator[LoggedConversation]:
        """Every retained conversation, read in batches."""
        query = sql.select(CONVERSATIONS).where(_COLUMNS.id > sql.bindparam("after")).order_by(_COLUMNS.id)
        after = ""
        while rows := self._read(query.limit(batch_size), {"after": after}):
            for row in rows:
                is_open = row.is_open and row.updated_at >= self._get_idle_cutoff()
                outcome = row.state if row.state not in OPEN_STATES else "open" if is_open else "abandoned"
                yield LoggedConversation(outcome, TRANSCRIPT.validate_json(row.transcript))
            after = rows[-1].id

    def read_setting_revisions(self) -> dict[str, int]:
        return {row.name: row.revision for row in self._read(sql.select(SETTINGS.c.name, SETTINGS.c.revision), {})}

    def read_setting(self, name: str) -> tuple[int, Any]:
        """The revision and the JSON value of a setting; (0, None) if it was never written."""
        rows = self._read(sql.select(SETTINGS).where(SETTINGS.c.name == name), {})
        return (rows[0].revision, json.loads(rows[0].value)) if rows else (0, None)

    def update_setting(self, name: str, transform: Callable[[Any], Any]) -> Any:
        """Atomically replace a setting by `transform` of its value, and return the result."""
        while True:
            revision, previous = self.read_setting(name)
            value = transform(previous)
            update = SETTINGS.update().where(SETTINGS.c.name == name, SETTINGS.c.revision == revision)
            statement = update if revision else SETTINGS.insert().values(name=name)
            with suppress(IntegrityError):
                if self._write(statement, {"revision": revision + 1, "value": json.dumps(value)}):
                    return value

    def _get_idle_cutoff(self) -> float:
        return self.clock() - IDLE_TIMEOUT

    def _serialize(self, transcript: Transcript, state: str, version: str) -> dict[str, Any]:
        return {
            "state": state,
            "is_open": state in OPEN_STATES,
            "updated_at": self.clock(),
            "version": version,
            "transcript": TRANSCRIPT.dump_json(transcript).decode(),
        }

    def _read(self, query: sql.Executable, parameters: dict[str, Any]) -> list[sql.Row]:
        with self.engine.connect() as connection:
            return list(connection.execute(query, parameters).all())

    def _write(self, statement: sql.Executable, parameters: dict[str, Any]) -> int:
        with self.engine.connect() as connection:
            return connection.execute(statement, parameters).rowcount
