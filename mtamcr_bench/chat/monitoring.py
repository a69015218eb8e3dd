"""Prometheus metrics and the request log."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mtamcr_bench.chat.service import Service

MULTIPROCESS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
DURATION_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1, 5)


class Metrics(Collector):
    """The metrics of `service`, summed over the workers if `MULTIPROCESS_VARIABLE` names a directory."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.registry = CollectorRegistry()
        is_multiprocess = MULTIPROCESS_VARIABLE in os.environ
        registry = None if is_multiprocess else self.registry
        self.durations = Histogram(
            "mtamcr_request_duration_seconds",
            "Time to serve a request.",
            ["method", "route", "status"],
            registry=registry,
            buckets=DURATION_BUCKETS,
        )
        self.endings = Counter("mtamcr_endings", "Steps that ended a conversation.", ["outcome"], registry=registry)
        if is_multiprocess:
            MultiProcessCollector(self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        host = self.service.host
        model = GaugeMetricFamily("mtamcr_model_info", "The version that is served.", labels=["version", "agent"])
        model.add_metric([host.version, type(host.agent).__name__], 1)
        yield model
        available_count = host.dataset.variants.reduce_to_items(host.finder.available).sum()
        yield GaugeMetricFamily("mtamcr_available_items", "Items that can be offered.", available_count)
        with suppress(SQLAlchemyError):  # the request counts matter most while the database is down
            open_count = self.service.store.count_open_conversations()
            yield GaugeMetricFamily("mtamcr_open_conversations", "Conversations under way.", open_count)

    def render_text(self) -> bytes:
        return generate_latest(self.registry)


class MonitoringMiddleware:
    """Records each request under its route's template, since a path holds a conversation's secret id."""

    def __init__(self, app: ASGIApp, metrics: Metrics, log_requests: bool) -> None:
        self.app = app
        self.metrics = metrics
        self.log_requests = log_requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        status = 500
        started = time.perf_counter()

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_and_record_status)
        finally:
            seconds = time.perf_counter() - started
            method = scope["method"] if scope["method"] in METHODS else "other"
            route = getattr(scope.get("route"), "path", "other")
            self.metrics.durations.labels(method, route, status).observe(seconds)
            if self.log_requests:
                now = datetime.now(UTC).isoformat(timespec="milliseconds")
                record = {"time": now, "method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
                sys.stderr.write(json.dumps(record | {"version": self.metrics.service.host.version}) + "\n")
