"""Start `mtamcr serve` on loopback, time its start, and measure it under clients that answer with no pause."""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

SHOP = Path(__file__).with_name("shop")
WARM_UP_SECONDS = 3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("export", nargs="?", help="default: the example shop, with its purchases")
parser.add_argument("--clients", type=int, default=50)
parser.add_argument("--seconds", type=float, default=15)
parser.add_argument("--workers", type=int, default=2)
parser.add_argument("--yes-no", action="store_true", help="let the planner ask yes/no questions")
args = parser.parse_args()


async def run_client(port: int, seed: int, deadline: float) -> list[float]:
    """The latency of each request. A plain stream costs far less of the shared CPU than an HTTP library."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    choose = random.Random(seed)
    latencies = []

    async def post(path: str, body: dict) -> dict:
        content = json.dumps(body)
        started = time.perf_counter()
        headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
        writer.write(f"POST /api/conversations{path} HTTP/1.1\r\n{headers}\r\n\r\n{content}".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        response = await reader.readexactly(int(head.split(b"content-length: ")[1].split(b"\r")[0]))
        latencies.append(time.perf_counter() - started)
        if not head.startswith(b"HTTP/1.1 20"):
            raise RuntimeError(f"POST {path} failed: {response!r}")
        return json.loads(response)

    while time.monotonic() < deadline:
        view = await post("", {"by_type": not args.yes_no})
        while view["state"] in ("ask", "recommend"):
            # A client ticks one random value of a question, and rejects half of the lists.
            choices = [choose.choice(view["questions"] or view["items"])["id"]]
            accepted = choices if view["state"] == "ask" or choose.random() < 0.5 else []
            view = await post(f"/{view['id']}/answer", {"turn": view["turn"], "accepted": accepted})
    writer.close()
    return latencies


async def run_clients(port: int, count: int, seconds: float) -> np.ndarray:
    deadline = time.monotonic() + seconds
    return np.concatenate(await asyncio.gather(*(run_client(port, seed, deadline) for seed in range(count))))


files = [args.export] if args.export else [SHOP / "products.csv", "--interactions", SHOP / "purchases.csv"]
with tempfile.TemporaryDirectory() as directory:
    options = ["--out", directory, "--database", f"sqlite:///{directory}/load.sqlite", "--port", "0"]
    command = [sys.executable, "-m", "mtamcr_bench", "serve", *files, *options, "--workers", str(args.workers)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = urlsplit(next(line for line in server.stdout if line.startswith("Chat at")).split()[2]).port
            asyncio.run(run_clients(port, 1, 0.01))
            print(f"First conversation after {time.perf_counter() - started:.1f} s")
            if args.seconds:
                asyncio.run(run_clients(port, args.clients, WARM_UP_SECONDS))
                started = time.perf_counter()
                latencies = asyncio.run(run_clients(port, args.clients, args.seconds))
                rate = len(latencies) / (time.perf_counter() - started)
                median, p99 = 1000 * np.percentile(latencies, [50, 99])
                print(f"{rate:.0f} requests/s; median {median:.0f} ms, 99th percentile {p99:.0f} ms")
        finally:
            server.terminate()
