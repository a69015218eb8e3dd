"""Put a report together and write its directory."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from mtamcr_bench.report import breakdown, case_study, claims, experiments, formats, overview
from mtamcr_bench.report.document import Plot, Section, Table
from mtamcr_bench.report.results import BenchmarkResults
from mtamcr_env import storage
from mtamcr_env.errors import MtamcrError

FORMAT = 1
PAGE = "index.html"
MARKDOWN = "README.md"
MANIFEST = "report.json"
TABLE_FORMATS = {
    "md": formats.format_markdown_table,
    "csv": formats.format_csv_table,
    "tex": formats.format_latex_table,
}
SECTION_BUILDERS = (
    overview.build_introduction,
    overview.build_main_table,
    claims.build_claims,
    overview.build_paired_tests,
    overview.build_success_curves,
    breakdown.build_breakdowns,
    experiments.build_experiments,
    case_study.build_case_study,
    overview.build_training,
    overview.build_cell_table,
)


def build_sections(results: BenchmarkResults) -> list[Section]:
    return [section for build in SECTION_BUILDERS for section in build(results)]


def render_files(sections: Sequence[Section]) -> dict[str, bytes]:
    """The content of each file, by its path in the report's directory."""
    files: dict[str, bytes] = {}
    paths: dict[int, str] = {}
    for part in (part for section in sections for part in section.parts if not isinstance(part, str)):
        stem = f"{'plots' if isinstance(part, Plot) else 'tables'}/{formats.make_slug(part.name)}"
        candidates = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        path = paths[id(part)] = next(candidate for candidate in candidates if candidate not in paths.values())
        if isinstance(part, Table):
            files |= {f"{path}.{extension}": formatter(part).encode() for extension, formatter in TABLE_FORMATS.items()}
        else:
            files |= {f"{path}.png": part.png, f"{path}.svg": part.svg}
    page = formats.format_html_report(sections)
    markdown = formats.format_markdown_report(sections, paths)
    return files | {PAGE: page.encode(), MARKDOWN: markdown.encode()}


def write_report(directories: Sequence[Path], output_directory: Path, reference: str | None = None) -> None:
    """Report the cells of `directories`. In `output_directory`, only the files of an earlier report are replaced."""
    results = BenchmarkResults.open(directories, reference)
    earlier_files = set()
    if (output_directory / MANIFEST).exists():
        remedy = "Choose another --out."
        with storage.report_corruption(output_directory / MANIFEST, remedy):
            earlier_files = set(storage.read_document(output_directory / MANIFEST, FORMAT, remedy)["files"])
    with storage.report_corruption(directories[0], "One of its cells was edited. Restore it from a copy."):
        files = render_files(build_sections(results))
    for name in files.keys() - earlier_files:
        if (output_directory / name).exists():
            raise MtamcrError(
                f"{output_directory / name} is not from an earlier report. Move it, or choose another --out."
            )
    # Listed before they are written, so that an interrupted report can be written again.
    storage.write_document(output_directory / MANIFEST, FORMAT, {"files": sorted(earlier_files | files.keys())})
    for name, content in files.items():
        with storage.open_atomic(output_directory / name) as file:
            file.write(content)
    for path in (*output_directory.glob("plots/*"), *output_directory.glob("tables/*")):
        if path.relative_to(output_directory).as_posix() in earlier_files - files.keys():
            path.unlink()
    storage.write_document(output_directory / MANIFEST, FORMAT, {"files": sorted(files)})
