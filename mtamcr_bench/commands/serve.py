"""Import a shop's export, train the planner on it, and serve the product finder."""

import argparse
from pathlib import Path

from mtamcr_bench.commands import import_options, service_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("items", nargs="+", metavar="EXPORT", help="the products: a shop's export, or any table")
    parser.add_argument("--interactions", metavar="FILE", help="the orders; without them, all products are alike")
    parser.add_argument("--out", metavar="DIR", help="for the model and the conversations (runs/EXPORT-finder)")
    service_options.add_conversation_options(parser)
    service_options.add_server_options(parser.add_argument_group("server"))
    import_options.add_options(parser)


def run(args: argparse.Namespace) -> None:
    from mtamcr_bench.chat.deployment import Deployment
    from mtamcr_bench.chat.server import open_listener
    from mtamcr_env.text.terminal import print_sanitized

    directory = Path(args.out or f"runs/{Path(args.items[0]).stem}-finder")
    deployment = Deployment(directory, by_type=args.by_type, embeddings=args.embeddings)
    files = {name: paths for name in ("items", "interactions") if (paths := getattr(args, name))}
    with open_listener(args.host, args.port) as listener:
        manifest = deployment.update_from_export(import_options.get_options(args) | files)
        print_sanitized(f"Version {manifest.version} is in {directory}.")
        service_options.serve_deployment(deployment, args, listener)
