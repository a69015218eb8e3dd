"""Talk to a trained agent, in the terminal or in a browser."""

import argparse
from pathlib import Path

from mtamcr_bench.commands import options, service_options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("--user", metavar="ID", help="talk as this user of the dataset (default: anonymous)")
    options.add_device(parser, "cpu")
    service_options.add_conversation_options(parser)
    web = parser.add_argument_group("web page and JSON API")
    web.add_argument("--web", action="store_true", help="serve them, instead of talking in the terminal")
    service_options.add_server_options(web)


def run(args: argparse.Namespace) -> None:
    from mtamcr_bench.chat.deployment import Deployment

    deployment = Deployment(Path(args.run), args.dataset, args.device, args.agent, args.by_type, args.embeddings)
    deployment.follow_source_dataset()
    service_options.check_user(deployment, args.user)
    if not args.web:
        from mtamcr_bench.chat.terminal import run_terminal_chat

        return run_terminal_chat(deployment.load_host(), args.user)
    from mtamcr_bench.chat.server import open_listener

    with open_listener(args.host, args.port) as listener:
        if args.user is not None:
            print("Everyone who reaches this port gets the recommendations of --user.")
        service_options.serve_deployment(deployment, args, listener, args.user)
