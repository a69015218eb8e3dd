"""The flags that `mtamcr chat --web` and `mtamcr serve` share, and the server that they start."""

import argparse
import os
import socket
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastapi import FastAPI

    from mtamcr_bench.chat.deployment import Deployment


def add_conversation_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by-type",
        action=argparse.BooleanOptionalAction,
        default=None,
        help="ask 'Which colour?' in place of the agent's yes/no questions (on for an imported catalogue)",
    )
    parser.add_argument(
        "--embeddings", action="store_true", default=False, help="match synonyms with a downloaded sentence model"
    )


def add_database_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--database",
        default=os.environ.get("MTAMCR_DATABASE"),
        metavar="URL",
        help="sqlite:///FILE or postgresql://... ($MTAMCR_DATABASE, or SQLite in the run's directory)",
    )


def add_server_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="to listen on (127.0.0.1)")
    add("--port", type=int, default=8000, help="0 takes any free one (8000)")
    add("--allow-host", action="append", default=[], metavar="NAME", help="another accepted Host header")
    add("--allow-origin", action="append", default=[], metavar="ORIGIN", help="a site that may embed the page")
    add("--max-conversations", type=int, default=1000, metavar="N", help="open at once (1000)")
    add("--workers", type=int, default=1, metavar="N", help="server processes (1)")
    add_database_option(group)
    add(
        "--api-key",
        default=os.environ.get("MTAMCR_API_KEY"),
        metavar="KEY",
        help="required to name a user and to change availability ($MTAMCR_API_KEY)",
    )
    add("--retention-days", type=float, default=30, metavar="DAYS", help="how long conversations are kept (30)")
    add("--log-requests", action="store_true", default=False, help="write a JSON line for each request")


def check_user(deployment: Deployment, user: str | None) -> None:
    """Refuse a `--user` that the dataset lacks, which would otherwise be served as anonymous."""
    from mtamcr_env.errors import MtamcrError
    from mtamcr_env.finder.index import VariantIndex

    if user is not None and user not in VariantIndex(deployment.load_dataset(deployment.read_manifest())).user_ids:
        raise MtamcrError(f"The dataset has no user {user!r}.")


def create_deployed_app(deployment: Deployment, **options: Any) -> FastAPI:
    from mtamcr_bench.chat.api import create_app

    return create_app(deployment.load_host(), reload_host=deployment.reload_host, **options)


def serve_deployment(
    deployment: Deployment, args: argparse.Namespace, listener: socket.socket, user: str | None = None
) -> None:
    from mtamcr_bench.chat.server import run_server

    deployment.open_run(deployment.read_manifest())  # before the database creates a directory
    create = partial(
        create_deployed_app,
        deployment,
        user=user,
        max_conversations=args.max_conversations,
        hosts=[args.host, *args.allow_host],
        origins=args.allow_origin,
        api_key=args.api_key,
        database=args.database or deployment.resolve_database_url(),
        retention_days=args.retention_days,
        log_requests=args.log_requests,
    )
    run_server(create, listener, args.workers)
