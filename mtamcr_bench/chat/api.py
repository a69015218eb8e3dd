"""The routes of the JSON API, and the page that uses it."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import TypeAdapter
from sqlalchemy.exc import SQLAlchemyError

from mtamcr_bench.chat import schemas
from mtamcr_bench.chat.middleware import (
    LOOPBACK,
    RequestValidationMiddleware,
    build_content_security_policy,
    validate_origins,
)
from mtamcr_bench.chat.monitoring import Metrics, MonitoringMiddleware
from mtamcr_bench.chat.service import LOGGER, Service
from mtamcr_bench.chat.store import IN_MEMORY, OPEN_STATES, Store
from mtamcr_bench.chat.views import Host
from mtamcr_env.errors import MtamcrError
from mtamcr_env.finder import Session
from mtamcr_env.rules.settings import MAX_OPENING
from mtamcr_env.text.terminal import sanitize_text

PAGE_DIRECTORY = Path(__file__).with_name("page")
# Explicit, since the type that a system infers from a suffix depends on its settings.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
CONVERSATION_THREADS = 4  # enough to overlap database waits; more only contend for the interpreter lock
CONVERSATION = TypeAdapter(schemas.Conversation)


def handle_invalid_request(request: Request, error: Exception) -> JSONResponse:
    detail = str(error)
    if isinstance(error, RequestValidationError):
        detail = "; ".join(f"{'.'.join(map(str, entry['loc']))}: {entry['msg']}" for entry in error.errors()[:3])
    return JSONResponse({"detail": sanitize_text(detail)}, 422)


def handle_database_error(request: Request, error: Exception) -> JSONResponse:
    LOGGER.error("Database error: %s", getattr(error, "orig", error))  # `orig` omits the statement's parameters
    return JSONResponse({"detail": "The database is unavailable. Try again."}, 503, {"Retry-After": "5"})


def require_api_key(request: Request, subject: str) -> None:
    if not request.scope["is_trusted"]:
        raise HTTPException(403, f"{subject} requires the header 'Authorization: Bearer KEY', with the --api-key.")


def apply_answer(body: schemas.AnswerBody, session: Session) -> None:
    if body.text is None or body.accepted or body.skipped:
        session.answer(body.accepted, body.skipped)
        if session.done:
            return
    if body.text is not None:
        session.send_message(body.text)


def add_conversation_routes(app: FastAPI, service: Service, metrics: Metrics, default_user: str | None) -> None:
    limiter = CapacityLimiter(CONVERSATION_THREADS)
    post = partial(app.post, response_model=schemas.Conversation)

    async def respond(request: Request, operation: Callable[[bool], schemas.Conversation], status: int) -> Response:
        conversation = await to_thread.run_sync(operation, request.scope["is_trusted"], limiter=limiter)
        if request.method == "POST" and conversation.state not in OPEN_STATES:
            metrics.endings.labels(conversation.state).inc()
        return Response(CONVERSATION.dump_json(conversation), status, media_type="application/json")

    async def apply_step(
        request: Request, key: str, body: schemas.TurnBody, step: Callable[[Session], None]
    ) -> Response:
        return await respond(request, partial(service.apply_step, key, body, step), 200)

    @post("/api/conversations/{key}/answer")
    async def answer_turn(key: str, body: schemas.AnswerBody, request: Request) -> Response:
        """Answer the turn, send text, or both. Choices that are neither accepted nor skipped are rejected."""
        return await apply_step(request, key, body, partial(apply_answer, body))

    @post("/api/conversations", status_code=201)
    async def start_conversation(body: schemas.StartBody, request: Request) -> Response:
        """Start a conversation, and get its first turn."""
        if body.user is not None:
            require_api_key(request, "`user`")
        user = default_user if body.user is None else body.user
        return await respond(request, partial(service.start_conversation, body, user), 201)

    @app.get("/api/conversations/{key}", response_model=schemas.Conversation)
    async def get_conversation(key: str, request: Request) -> Response:
        """The current state of a conversation."""
        return await respond(request, partial(service.get_conversation, key), 200)

    @post("/api/conversations/{key}/undo")
    async def undo_step(key: str, body: schemas.TurnBody, request: Request) -> Response:
        """Take back the last step."""
        return await apply_step(request, key, body, Session.undo)

    @post("/api/conversations/{key}/remove")
    async def remove_constraint(key: str, body: schemas.RemoveBody, request: Request) -> Response:
        """Remove one of the conversation's `constraints`."""
        return await apply_step(request, key, body, lambda session: session.remove_constraint(body.constraint))

    @post("/api/conversations/{key}/choose")
    async def choose_item(key: str, body: schemas.ChooseBody, request: Request) -> Response:
        """End with any available item, such as a leader or one from a rejected list."""
        return await apply_step(request, key, body, lambda session: session.choose_item(body.key))

    @app.post("/api/conversations/{key}/close", status_code=204)
    def close_conversation(key: str) -> None:
        """Leave a conversation. It stays in the usage report, and no longer counts towards the limit."""
        service.close_conversation(key)

    @app.delete("/api/conversations/{key}", status_code=204)
    def delete_conversation(key: str) -> None:
        """Erase a conversation."""
        service.delete_conversation(key)


def add_catalogue_routes(app: FastAPI, service: Service) -> None:
    @app.get("/api/about")
    def describe_catalogue() -> schemas.About:
        """The catalogue that is served."""
        host = service.host
        dataset = host.dataset
        return schemas.About(
            dataset.name, dataset.n_items, dataset.n_attributes, MAX_OPENING, host.by_type, host.version
        )

    @app.get("/api/attributes")
    def find_attributes(
        q: Annotated[str, Query(max_length=schemas.MAX_TEXT_LENGTH)] = "",
        limit: Annotated[int, Query(ge=1, le=100)] = 8,
    ) -> list[schemas.Attribute]:
        """Attributes that match `q` or nearly do. With no `q`, frequent ones."""
        host = service.host
        return list(map(host.describe_attribute, host.search.suggest_attributes(q, limit)))

    @app.get("/api/availability")
    def get_availability(request: Request) -> schemas.Availability:
        """The overrides of the imported stock status. Requires the API key."""
        require_api_key(request, "Availability")
        return service.get_availability()

    @app.put("/api/availability")
    @app.patch("/api/availability")
    def update_availability(body: schemas.AvailabilityBody, request: Request) -> schemas.Availability:
        """PUT replaces all overrides, and PATCH changes those that it names. Requires the API key."""
        require_api_key(request, "Availability")
        return service.update_availability(body, replace=request.method == "PUT")


def add_monitoring_routes(app: FastAPI, service: Service, metrics: Metrics) -> None:
    @app.get("/health")
    def check_health() -> schemas.Health:
        """200 if the database answers, and otherwise 503."""
        service.store.read_setting_revisions()
        return schemas.Health("ok", service.host.version)

    @app.get("/metrics", response_class=Response)
    def get_metrics() -> Response:
        """Prometheus metrics."""
        return Response(metrics.render_text(), media_type=CONTENT_TYPE_LATEST)


def add_page_routes(app: FastAPI, service: Service, origins: Collection[str]) -> None:
    files = {f"/{path.name}": path for path in PAGE_DIRECTORY.iterdir() if path.suffix in MEDIA_TYPES}
    files["/"] = files.pop("/index.html")

    def get_page_file(request: Request) -> FileResponse:
        path = files[request.scope["route"].path]
        headers = {"Content-Security-Policy": build_content_security_policy(service.host.image_origins, origins)}
        return FileResponse(path, headers=headers, media_type=MEDIA_TYPES[path.suffix])

    for route in files:
        app.get(route, include_in_schema=False)(get_page_file)


def create_app(
    host: Host,
    *,
    user: str | None = None,
    max_conversations: int = 1000,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
    api_key: str | None = None,
    database: str = IN_MEMORY,
    retention_days: float = 30,
    log_requests: bool = False,
    reload_host: Callable[[Host], Host | None] | None = None,
) -> FastAPI:
    """The application that serves `host`. Its `state.service` is the `Service`.

    Args:
        user: The user of a request that names none.
        max_conversations: The limit on open conversations, over all servers of `database`.
        hosts: The accepted names in the `Host` header, besides loopback.
        origins: The origins whose pages may embed the finder.
        api_key: Required to name a user and to change availability. With None, both are refused.
        database: An SQLAlchemy URL of SQLite or PostgreSQL. The default is in this process's memory.
        retention_days: Conversations are deleted this long after their last step.
        log_requests: Write one JSON line for each request to standard error.
        reload_host: Polled with the current `Host`; returns its replacement, or None.
    """
    origins = validate_origins(origins)
    service = Service(host, Store(database), max_conversations, retention_days, reload_host)
    metrics = Metrics(service)

    @asynccontextmanager
    async def run_background_tasks(app: FastAPI) -> AsyncIterator[None]:
        stop = Event()
        for task in (service.run_upkeep, service.follow_catalogue):
            Thread(target=task, args=(stop,), daemon=True).start()
        yield
        stop.set()

    app = FastAPI(
        title="mtamcr chat",
        version="1",
        docs_url=None,  # FastAPI's documentation pages load scripts from another host
        redoc_url=None,
        responses={422: {"model": schemas.Error, "description": "Invalid request"}},
        lifespan=run_background_tasks,
    )
    app.state.service = service
    app.add_middleware(RequestValidationMiddleware, hosts=[*LOOPBACK, *hosts], api_key=api_key)
    app.add_middleware(MonitoringMiddleware, metrics=metrics, log_requests=log_requests)
    app.add_exception_handler(MtamcrError, handle_invalid_request)
    app.add_exception_handler(RequestValidationError, handle_invalid_request)
    app.add_exception_handler(SQLAlchemyError, handle_database_error)
    add_conversation_routes(app, service, metrics, user)
    add_catalogue_routes(app, service)
    add_monitoring_routes(app, service, metrics)
    add_page_routes(app, service, origins)
    return app
