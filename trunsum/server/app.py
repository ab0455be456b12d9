"""The FastAPI application: its routes, and its responses to errors."""

import asyncio
import base64
import hashlib
import logging
import re
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from trunsum.decode.api import Model
from trunsum.decode.result import Result
from trunsum.errors import ParameterError, UserError
from trunsum.runtime.requirements import PackageMetadata
from trunsum.serialization.metadata import INFERENCE_TASKS, UNKNOWN_LANGUAGE
from trunsum.server.batching import Batcher, QueueFullError
from trunsum.server.config import ServerConfig
from trunsum.server.guard import PUBLIC_PATHS, RequestGuard
from trunsum.server.metrics import Metrics, MetricsMiddleware
from trunsum.server.schema import (
    ErrorResponse,
    GenerationResponse,
    ModelDescription,
    TaskDescription,
    build_request_class,
)

logger = logging.getLogger(__name__)

_CLIENT_CLOSED_REQUEST = 499  # nginx's status for a disconnect; it appears only in the metrics
_MAX_FIELD_CHARACTERS = 100  # an unknown field's name is echoed in the error
_ERROR_DESCRIPTIONS = {
    "4XX": "The request is not allowed, too large or too slow",
    "422": "A field is invalid, or the model was not trained for it",
    "503": "The queue is full; retry after the seconds in Retry-After",
}


def create_app(model: Model, name: str, config: ServerConfig) -> FastAPI:
    """Return the application that serves `model`, which the page calls `name`."""
    metrics = Metrics()

    def generate_batch(texts: list[str], **keywords: Any) -> list[Result]:
        metrics.batch_texts.observe(len(texts))
        return model.generate(texts, **keywords)

    batcher = Batcher(generate_batch, config.max_queue)
    metrics.queue_length.set_function(batcher.get_queue_length)

    @asynccontextmanager
    async def run_batcher(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(batcher.run_forever())
        yield
        task.cancel()

    app = FastAPI(
        title="trunsum",
        version=PackageMetadata.read().version,
        lifespan=run_batcher,
        docs=None,  # every viewer that FastAPI offers loads scripts from a CDN
        telemetry={"tracing": False, "metrics": False, "logs": False},  # logs would quote texts
        exception_handlers={RequestValidationError: _handle_validation_error},
        generate_unique_id_function=lambda route: route.name,
    )
    for task in INFERENCE_TASKS:
        _add_generation_route(app, task, batcher, config)
    description, page = _describe_model(model, name), _build_page_response()

    @app.get("/v1/model")
    async def get_model() -> ModelDescription:
        """The model's tasks, languages and summary lengths."""
        return description

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        """The server listens only once the model is loaded."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Metrics in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return page

    openapi = app.openapi()  # FastAPI caches and serves this dictionary
    if config.api_key:
        openapi["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path in openapi["paths"].keys() - PUBLIC_PATHS:
            for operation in openapi["paths"][path].values():
                operation["security"] = [{"key": []}]
    app.add_middleware(RequestGuard, config)
    app.add_middleware(MetricsMiddleware, metrics, {*openapi["paths"], *PUBLIC_PATHS})
    return app


def _add_generation_route(
    app: FastAPI, task: str, batcher: Batcher[Result], config: ServerConfig
) -> None:
    request_class = build_request_class(task, config.max_texts)

    @app.post(
        f"/v1/{task}",
        name=task,
        response_model=GenerationResponse,
        responses={
            status: {"model": ErrorResponse, "description": description}
            for status, description in _ERROR_DESCRIPTIONS.items()
        },
    )
    async def generate_response(body: request_class, request: Request) -> Response:  # type: ignore[valid-type]
        keywords = {name: value for name, value in vars(body).items() if value is not None}
        try:
            future = batcher.submit_request(keywords.pop("texts"), keywords)
        except QueueFullError:
            message = f"the queue is full, with {config.max_queue} requests; retry later"
            raise HTTPException(503, message, {"Retry-After": "1"}) from None
        disconnect = asyncio.ensure_future(request.receive())  # the only message after the body
        events: list[asyncio.Future[Any]] = [future, disconnect]
        try:
            await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
        finally:
            disconnect.cancel()
            future.cancel()
        if future.cancelled():
            return Response(status_code=_CLIENT_CLOSED_REQUEST)
        if error := future.exception():
            return _build_generation_error(error)
        response = GenerationResponse.model_construct(results=future.result())
        return Response(response.model_dump_json(), media_type="application/json")


def _build_generation_error(error: BaseException) -> Response:
    if isinstance(error, UserError):
        parameters = error.flags if isinstance(error, ParameterError) else ()
        return _build_error_response(422, str(error), next(iter(parameters), None))
    # The exception's message is not logged, because it may quote a client's text.
    stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    logger.error("generation raised %s at:\n%s", type(error).__name__, stack)
    return _build_error_response(500, f"generation raised {type(error).__name__}", None)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    """Report the first invalid field. FastAPI's own response would echo the whole input."""
    details = error.errors()[0]
    location, message = details["loc"][1:], details["msg"]
    if details["type"] == "json_invalid":
        message = f"invalid JSON at character {location[0]}: {details['ctx']['error']}"
        location = ()
    elif details["type"] == "extra_forbidden":
        message = "unknown field; /openapi.json lists the fields"
    field = "".join(f"[{part}]" if isinstance(part, int) else part for part in location)
    return _build_error_response(422, message, field[:_MAX_FIELD_CHARACTERS] or "body")


def _build_error_response(status: int, message: str, field: str | None) -> Response:
    detail = message if field is None or f"`{field}`" in message else f"`{field}`: {message}"
    return JSONResponse(ErrorResponse(detail=detail, field=field).model_dump(), status)


def _describe_model(model: Model, name: str) -> ModelDescription:
    metadata = model.metadata
    tasks = {
        task: TaskDescription(
            languages=[code for code in languages if code != UNKNOWN_LANGUAGE],
            source_languages=metadata.source_languages.get(task, []),
        )
        for task, languages in metadata.languages_by_task.items()
        if task in INFERENCE_TASKS
    }
    defaults = {key: value for key in ("to", "source") if (value := metadata.defaults.get(key))}
    return ModelDescription(
        name=name, tasks=tasks, length_ranges=metadata.length_ranges, defaults=defaults
    )


def _build_page_response() -> Response:
    """Return the page, with a policy that allows only its own inline script and style."""
    page = files(__package__).joinpath("page.html").read_text("utf-8")
    policy = "default-src 'none'; connect-src 'self'; img-src data:; frame-ancestors 'none'"
    for tag, content in re.findall(r"<(script|style)[^>]*>(.*?)</\1>", page, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{digest}'"
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})
