"""The operations of the API on one worker: a `Host`, the `Store`, and the upkeep that keeps workers in step."""

import logging
import re
import time
from collections.abc import Callable
from threading import Event, Lock

from starlette.exceptions import HTTPException

from mtamcr_bench.chat.schemas import Availability, AvailabilityBody, Conversation, StartBody, TurnBody
from mtamcr_bench.chat.store import Record, Store
from mtamcr_bench.chat.usage import ANSWER_RATES, build_answer_model
from mtamcr_bench.chat.views import Host
from mtamcr_env.errors import MtamcrError, check_range
from mtamcr_env.finder import Session

AVAILABILITY = "availability"
POLL_INTERVAL = 1.0  # seconds, for settings and catalogue versions
PURGE_INTERVAL = 600.0
TOUCH_INTERVAL = 60.0  # a read restarts the idle timeout at most this often
CONVERSATION_ID = re.compile(r"[A-Za-z0-9_-]{22}")
LOGGER = logging.getLogger("mtamcr.service")


def make_not_found_error() -> HTTPException:
    return HTTPException(404, "This conversation has expired, or never existed. Start another.")


class Service:
    """It is thread-safe, and keeps no conversation in memory.

    Args:
        reload_host: Returns a new `Host` if another catalogue version was published, and otherwise None.
    """

    def __init__(
        self,
        host: Host,
        store: Store,
        max_conversations: int,
        retention_days: float,
        reload_host: Callable[[Host], Host | None] | None = None,
    ) -> None:
        check_range("max_conversations", max_conversations, 1, 10**7, whole=True)
        check_range("retention_days", retention_days, 0, 36_500)
        self.store = store
        self.max_conversations = max_conversations
        self.retention_days = retention_days
        self.reload_host = reload_host
        self._settings_lock = Lock()
        self._setting_revisions: dict[str, int] = {}
        self.replace_host(host)

    def replace_host(self, host: Host) -> None:
        """Serve `host` from the next request on. Requests in progress finish on the previous one."""
        host.warm_up()
        with self._settings_lock:
            self._setting_revisions = self._apply_settings(host, {})
            self.host = host

    def synchronize_settings(self) -> None:
        """Apply the availability and the answer rates, if any worker or command has changed them."""
        with self._settings_lock:
            self._setting_revisions = self._apply_settings(self.host, self._setting_revisions)

    def run_upkeep(self, stop: Event) -> None:
        """Until `stop` is set, follow the shared settings and apply the retention limit."""
        next_purge = 0.0

        def run_once() -> None:
            nonlocal next_purge
            self.synchronize_settings()
            if time.monotonic() >= next_purge:
                self.store.delete_old_conversations(self.retention_days)
                next_purge = time.monotonic() + PURGE_INTERVAL

        self._poll(run_once, stop)

    def follow_catalogue(self, stop: Event) -> None:
        """Until `stop` is set, load each catalogue version that is published."""

        def run_once() -> None:
            if self.reload_host and (host := self.reload_host(self.host)):
                self.replace_host(host)

        self._poll(run_once, stop)

    def start_conversation(self, body: StartBody, user: str | None, is_trusted: bool) -> Conversation:
        host = self.host
        by_type = host.by_type and bool(body.text) if body.by_type is None else body.by_type
        session = host.start(user, body.opening, body.text, by_type)
        conversation = self._describe(host, session, "", 0, is_trusted)
        limit = self.max_conversations
        conversation_id = self.store.insert_conversation(session.transcript, conversation.state, host.version, limit)
        if conversation_id is None:
            detail = f"The server already holds {limit:,} conversations. Try again in a while."
            raise HTTPException(503, detail, {"Retry-After": "60"})
        conversation.id = conversation_id
        return conversation

    def get_conversation(self, conversation_id: str, is_trusted: bool) -> Conversation:
        while True:
            host = self.host
            record = self._read_record(conversation_id)
            stored_proposal = record.transcript.proposal
            session = host.finder.resume(record.transcript)
            session.drop_unavailable()
            if session.proposal == stored_proposal:
                if self.store.clock() - record.updated_at > TOUCH_INTERVAL:
                    self.store.touch_conversation(conversation_id)
                return self._describe(host, session, conversation_id, record.revision, is_trusted)
            if conversation := self._commit(host, session, conversation_id, record.revision, is_trusted):
                return conversation

    def apply_step(
        self, conversation_id: str, body: TurnBody, step: Callable[[Session], None], is_trusted: bool
    ) -> Conversation:
        """Call `step` on the stored conversation, provided that it is still where `body` says."""
        host = self.host
        record = self._read_record(conversation_id)
        session = host.finder.resume(record.transcript)
        if body.turn != session.turns:
            raise HTTPException(409, f"This conversation is at turn {session.turns}, not {body.turn}. Fetch it again.")
        if body.revision in (None, record.revision):
            step(session)
            if conversation := self._commit(host, session, conversation_id, record.revision, is_trusted):
                return conversation
        raise HTTPException(409, "Another request has changed this conversation. Fetch it again.")

    def close_conversation(self, conversation_id: str) -> None:
        self._read_record(conversation_id)
        self.store.close_conversation(conversation_id)

    def delete_conversation(self, conversation_id: str) -> None:
        if not CONVERSATION_ID.fullmatch(conversation_id) or not self.store.delete_conversation(conversation_id):
            raise make_not_found_error()

    def get_availability(self) -> Availability:
        overrides = self.store.read_setting(AVAILABILITY)[1] or {}
        return Availability(
            available=[key for key, is_available in overrides.items() if is_available],
            unavailable=[key for key, is_available in overrides.items() if not is_available],
            unknown=[key for key in overrides if not self.host.index.has_key(key)],
        )

    def update_availability(self, body: AvailabilityBody, *, replace: bool) -> Availability:
        if conflicting := set(body.available) & set(body.unavailable):
            raise MtamcrError(f"The key {min(conflicting)!r} is in both `available` and `unavailable`.")
        changes = dict.fromkeys(body.available, True) | dict.fromkeys(body.unavailable, False)
        self.store.update_setting(AVAILABILITY, lambda stored: changes if replace else (stored or {}) | changes)
        self.synchronize_settings()
        return self.get_availability()

    def _poll(self, task: Callable[[], None], stop: Event) -> None:
        last_error = None
        while not stop.is_set():
            try:
                task()
                last_error = None
            except Exception as error:  # serving continues with the previous state
                if str(error) != last_error:
                    LOGGER.error("A background update failed: %s", error)
                last_error = str(error)
            stop.wait(POLL_INTERVAL)

    def _apply_settings(self, host: Host, applied: dict[str, int]) -> dict[str, int]:
        revisions = self.store.read_setting_revisions()
        if revisions.get(AVAILABILITY) != applied.get(AVAILABILITY):
            host.finder.set_availability(self.store.read_setting(AVAILABILITY)[1])
        if revisions.get(ANSWER_RATES) != applied.get(ANSWER_RATES):
            host.finder.set_answer_model(build_answer_model(host.index, self.store.read_setting(ANSWER_RATES)[1]))
        return revisions

    def _read_record(self, conversation_id: str) -> Record:
        record = self.store.read_conversation(conversation_id) if CONVERSATION_ID.fullmatch(conversation_id) else None
        if record is None:
            raise make_not_found_error()
        return record

    def _commit(
        self, host: Host, session: Session, conversation_id: str, revision: int, is_trusted: bool
    ) -> Conversation | None:
        conversation = self._describe(host, session, conversation_id, revision + 1, is_trusted)
        transcript = session.transcript
        is_stored = self.store.update_conversation(conversation_id, revision, transcript, session.state, host.version)
        return conversation if is_stored else None

    def _describe(
        self, host: Host, session: Session, conversation_id: str, revision: int, is_trusted: bool
    ) -> Conversation:
        # The probabilities of a user's leaders reveal which items that user owns.
        view = host.view(session, include_leaders=is_trusted or session.transcript.user is None)
        return Conversation(**vars(view), id=conversation_id, revision=revision)
