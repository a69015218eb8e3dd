"""Turn the cells of a benchmark into a page with plots, and tables as Markdown, CSV and LaTeX."""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results", type=Path, nargs="+", metavar="DIR", help="the --out of mtamcr benchmark; several are combined"
    )
    parser.add_argument("--out", type=Path, metavar="DIRECTORY", help="default: report, in the first DIR")
    parser.add_argument(
        "--reference", metavar="AGENT", help="the agent, label or row that paired tests compare with (cochpl)"
    )


def run(args: argparse.Namespace) -> None:
    from mtamcr_bench.report.writing import MARKDOWN, PAGE, write_report
    from mtamcr_env.text.terminal import print_sanitized

    output_directory = args.out or args.results[0] / "report"
    write_report(args.results, output_directory, args.reference)
    print_sanitized(f"Wrote {output_directory / PAGE}, and beside it {MARKDOWN}, tables/ and plots/.")
