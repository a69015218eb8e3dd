"""The `mtamcr` command. Each subcommand is a module of `commands`, with `configure(parser)` and `run(args)`.

Those modules import anything heavy inside `run`, which keeps `--help` quick.
"""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

COMMANDS = ("data", "train", "evaluate", "benchmark", "report", "speed", "chat", "serve", "finder")


class _VersionAction(argparse.Action):
    """Like `action="version"`, but imports `mtamcr_env` only when the flag is given."""

    def __call__(self, parser: argparse.ArgumentParser, *args: object, **kwargs: object) -> None:
        from mtamcr_env import __version__

        print(f"mtamcr {__version__}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mtamcr", description="Conversational recommendation with multiple-choice questions."
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, default=argparse.SUPPRESS, help="show the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"mtamcr_bench.commands.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.set_defaults(execute=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    from mtamcr_env.errors import MtamcrError
    from mtamcr_env.extras import report_missing_extra
    from mtamcr_env.text.terminal import sanitize_text

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    try:
        with report_missing_extra():
            return args.execute(args) or 0
    except (MtamcrError, OSError) as error:
        print("mtamcr:", *(sanitize_text(line) + "\n" for line in str(error).splitlines()), end="", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nmtamcr: interrupted.", file=sys.stderr)
        return 130
