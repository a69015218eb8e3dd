"""Update a served catalogue, or report on its conversations."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from mtamcr_bench.commands import import_options, options, service_options

RUN_HELP = "a run, or the --out of `mtamcr serve`"


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    summary = "import and train again; running servers switch to the result with no downtime"
    update = actions.add_parser("update", help=summary, description=summary)
    options.add_run(update, RUN_HELP)
    update.add_argument("--items", nargs="+", metavar="EXPORT", help="default: the files of the last import")
    update.add_argument("--interactions", metavar="FILE", help="default: the file of the last import")
    options.add_device(update, "cpu")
    import_options.add_options(update)
    update.set_defaults(action=_update_catalogue)

    summary = "outcomes, and skips and drop-off by question"
    report = actions.add_parser("report", help=summary, description=summary)
    report.add_argument("run", metavar="RUN", help=RUN_HELP)
    report.add_argument("--dataset", help="where the run's dataset is now, if it has moved")
    service_options.add_database_option(report)
    report.add_argument("--refit", action="store_true", help="fit the answer model to the conversations, and serve it")
    report.add_argument("--json", action="store_true")
    report.set_defaults(action=_report_usage)


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _update_catalogue(args: argparse.Namespace) -> None:
    from mtamcr_bench.chat.deployment import Deployment
    from mtamcr_env.errors import MtamcrError

    deployment = Deployment(Path(args.run), device=args.device, own_class=args.agent)
    previous = deployment.read_manifest()
    job = deployment.open_run(previous).job
    files = {name: paths for name in ("items", "interactions") if (paths := getattr(args, name))}
    given = import_options.get_options(args) | files
    stored = previous.import_options if previous and previous.import_options and not args.dataset else {}
    if given and (args.dataset or "items" not in stored | given):
        raise MtamcrError("Import options require --items, and cannot be combined with --dataset.")
    if given or stored:
        manifest = deployment.update_from_export(stored | given)
    else:
        manifest = deployment.update_from_dataset(args.dataset or (previous and previous.dataset) or job.dataset)
    print(f"Version {manifest.version} is published.")


def _report_usage(args: argparse.Namespace) -> None:
    from mtamcr_bench.chat.deployment import Deployment
    from mtamcr_bench.chat.store import Store
    from mtamcr_bench.chat.usage import ANSWER_RATES, fit_answer_rates, summarize_usage
    from mtamcr_env.errors import MtamcrError
    from mtamcr_env.finder.index import VariantIndex
    from mtamcr_env.text.terminal import print_sanitized

    deployment = Deployment(Path(args.run), args.dataset)
    manifest = deployment.read_manifest()
    deployment.open_run(manifest)
    store = Store(args.database or deployment.resolve_database_url())
    report = summarize_usage(store.iterate_conversations())
    print_sanitized(*([json.dumps(asdict(report))] if args.json else report.format_lines()))
    if args.refit:
        if not report.questions:
            raise MtamcrError("The database holds no answered question, so there is nothing to fit.")
        rates = fit_answer_rates(VariantIndex(deployment.load_dataset(manifest)), report, store.iterate_conversations())
        store.update_setting(ANSWER_RATES, lambda _: rates)
        if not args.json:
            print("The answer model is refitted. Running servers apply it within a second.")
    store.close()
