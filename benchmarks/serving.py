"""`trunsum serve` on loopback: throughput against the CLI, latency against the API, and load.

python -m benchmarks.serving MODEL TEXTS [--task summarize] [--to en] [--only load]

It prints one JSON object for each measurement, and fails if the load test loses a request.
"""

import argparse
import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median, quantiles
from typing import Any, NamedTuple

import psutil

import trunsum
from trunsum.server.config import API_KEY_VARIABLE

TRUNSUM = str(Path(sys.executable).with_name("trunsum"))
CLIENT_COUNT = 32
LOAD_CLIENT_COUNT, LOAD_MAX_QUEUE = 48, 32  # more clients than slots, so some are rejected
LOAD_WORD_COUNT, LOAD_KEYWORDS = 8, {"beam": 1, "max_len": 8}  # so that the server is the limit
RESPONSE_TIMEOUT_SECONDS = 120


class Server(NamedTuple):
    process: subprocess.Popen[str]
    port: int


class Client:
    """One keep-alive connection. An HTTP library would take CPU time from the server."""

    def __init__(self, server: Server, args: argparse.Namespace) -> None:
        self._port, self._args = server.port, args
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def write_request(self, text: object, **keywords: object) -> None:
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        body = json.dumps({"texts": [text], "to": self._args.to, **keywords})
        self._streams[1].write(
            f"POST /v1/{self._args.task} HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )

    async def send_request(self, text: object, **keywords: object) -> tuple[int, str | None]:
        """Return the status, and the output if the status is 200."""
        async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
            await self.write_request(text, **keywords)
            head = await self._streams[0].readuntil(b"\r\n\r\n")
            length = int(re.search(rb"content-length: (\d+)", head)[1])
            body = json.loads(await self._streams[0].readexactly(length))
        status = int(head.split()[1])
        return status, body["results"][0]["output"] if status == 200 else None

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None


@contextlib.contextmanager
def start_server(model: Path, *flags: str) -> Iterator[Server]:
    command = [TRUNSUM, "serve", model, "--port", "0", *flags]
    environment = os.environ | {API_KEY_VARIABLE: ""}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if line.startswith("Serving on "):
                    yield Server(process, int(line.rpartition(":")[2]))
                    return
                sys.stderr.write(line)
            sys.exit("the server did not start")
        finally:
            process.terminate()
            sys.stderr.write(process.communicate()[1])


def run_cli(args: argparse.Namespace, texts: list[str]) -> tuple[float, list[str]]:
    """Return the CLI's wall time and outputs for `texts`."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as file:
        print(*texts, sep="\n", file=file, flush=True)
        command = [TRUNSUM, args.task, args.model, file.name, "--to", args.to]
        start = time.perf_counter()
        outputs = subprocess.check_output(command, encoding="utf-8")
    return time.perf_counter() - start, outputs.split("\n")[:-1]


async def measure_throughput(args: argparse.Namespace, texts: list[str]) -> dict[str, Any]:
    texts = list(islice(cycle(texts), args.items))
    startup_seconds = min(run_cli(args, texts[:1])[0] for _ in range(2))
    cli_seconds, cli_outputs = run_cli(args, texts)
    pending, matches = zip(texts, cli_outputs, strict=True), []

    async def run_client(server: Server) -> None:
        with contextlib.closing(Client(server, args)) as client:
            for text, expected in pending:
                matches.append(await client.send_request(text) == (200, expected))

    with start_server(args.model) as server:
        start = time.perf_counter()
        await asyncio.gather(*(run_client(server) for _ in range(CLIENT_COUNT)))
        seconds = time.perf_counter() - start
    return {
        "texts": len(texts),
        "server_texts_per_second": len(texts) / seconds,
        "percent_of_cli": 100 * cli_seconds / seconds,
        "percent_of_cli_without_startup": 100 * (cli_seconds - startup_seconds) / seconds,
        "percent_same_outputs": 100 * fmean(matches),
    }


async def measure_latency(args: argparse.Namespace, texts: list[str]) -> dict[str, Any]:
    """Alternate between the API and the server, so that both see the same machine."""
    model = trunsum.load(args.model)
    model.generate(texts[-1:], args.task, args.to)
    api_times, overheads = [], []
    with start_server(args.model) as server, contextlib.closing(Client(server, args)) as client:
        for text in islice(cycle(texts), max(args.items // 20, 2)):
            start = time.perf_counter()
            [result] = model.generate([text], args.task, args.to)
            middle = time.perf_counter()
            if await client.send_request(text) != (200, result.output):
                sys.exit("a lone request's output differs from the API's")
            api_times.append(1000 * (middle - start))
            overheads.append(1000 * (time.perf_counter() - middle) - api_times[-1])
    return {
        "requests": len(overheads),
        "api_median_ms": median(api_times),
        "overhead_median_ms": median(overheads),
        "overhead_p90_ms": quantiles(overheads, n=10)[-1],
    }


async def measure_load(args: argparse.Namespace, texts: list[str]) -> dict[str, Any]:
    """Of every 50 requests, 5 disconnect without reading and 1 is invalid."""
    texts = [" ".join(text.split()[:LOAD_WORD_COUNT]) for text in texts[:200]]
    results = trunsum.load(args.model).generate(texts, args.task, args.to, **LOAD_KEYWORDS)
    indices, outcomes, memory_mib = iter(range(args.requests)), Counter(), []

    async def get_outcome(client: Client, index: int) -> str:
        text, expected = texts[index % len(texts)], results[index % len(texts)].output
        if index % 10 == 0:
            await client.write_request(text, **LOAD_KEYWORDS)
            await asyncio.sleep(index % 7 / 1000)
            client.close()
            return "disconnected"
        if index % 50 == 1:
            return "invalid" if (await client.send_request(index))[0] == 422 else "lost"
        status, output = await client.send_request(text, **LOAD_KEYWORDS)
        if status == 503:
            await asyncio.sleep(0.1)
            return "rejected"
        return "lost" if status != 200 else "answered" if output == expected else "other_output"

    async def run_client(server: Server) -> None:
        with contextlib.closing(Client(server, args)) as client:
            for index in indices:
                if (index + 1) % max(args.requests // 10, 1) == 0:
                    memory_mib.append(psutil.Process(server.process.pid).memory_info().rss >> 20)
                try:
                    outcomes[await get_outcome(client, index)] += 1
                except (OSError, EOFError):  # including a timeout
                    outcomes["lost"] += 1
                    client.close()

    with start_server(args.model, "--max-queue", str(LOAD_MAX_QUEUE)) as server:
        await asyncio.gather(*(run_client(server) for _ in range(LOAD_CLIENT_COUNT)))
    exit_status = server.process.returncode
    return {"lost": 0, **outcomes, "memory_mib": memory_mib, "exit_status": exit_status}


def main() -> None:
    measurements = {
        "throughput": measure_throughput,
        "latency": measure_latency,
        "load": measure_load,
    }
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("texts", type=Path, help="one text on each line")
    add("--task", choices=["summarize", "translate"], default="summarize")
    add("--to", default="en")
    add("--items", type=int, default=1000, help="texts for throughput; latency takes a twentieth")
    add("--requests", type=int, default=10_000, help="for the load test")
    add("--only", nargs="+", choices=measurements, default=measurements)
    args = parser.parse_args()
    texts = [line for line in args.texts.read_text("utf-8").split("\n") if line.strip()]
    for name in args.only:
        row = asyncio.run(measurements[name](args, texts))
        rounded = {key: round(v, 1) if isinstance(v, float) else v for key, v in row.items()}
        print(json.dumps({"measurement": name, **rounded}), flush=True)
        if row.get("lost") or row.get("exit_status"):
            sys.exit("the server lost requests, or did not exit cleanly")


if __name__ == "__main__":
    main()
