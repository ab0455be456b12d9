"""Prometheus metrics. Every label has a fixed set of values, none of which comes from a client."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """The metrics of one application, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "trunsum_requests", "HTTP requests", ["route", "status"], registry=registry
        )
        self.request_seconds = Histogram(
            "trunsum_request_duration_seconds",
            "Time to answer a request",
            ["route"],
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )
        self.batch_texts = Histogram(
            "trunsum_batch_texts",
            "Texts in a batch",
            buckets=[2**exponent for exponent in range(8)],
            registry=registry,
        )
        self.queue_length = Gauge(
            "trunsum_queue_length", "Requests that are waiting or running", registry=registry
        )


class MetricsMiddleware:
    """ASGI middleware that counts and times requests. A path not in `routes` counts as "other"."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: set[str]) -> None:
        self._app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope["path"] if scope["path"] in self._routes else "other"
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.request_seconds.labels(route).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, send_and_record)
