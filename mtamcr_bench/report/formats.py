"""Tables as Markdown, CSV and LaTeX, and the whole report as Markdown and HTML. Names stay text in each."""

import base64
import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files

import jinja2

from mtamcr_bench.report import columns
from mtamcr_bench.report.document import Number, Plot, Section, Table, Value
from mtamcr_env.text.terminal import sanitize_text

TITLE = "Benchmark report"
_LATEX_ESCAPES = {char: "\\" + char for char in "&%$#_{}"} | {char: "{" + char + "}" for char in "[]*`"}
_LATEX_ESCAPES |= {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def make_slug(text: str) -> str:
    """For file names and anchors. Of a plain heading, it is the anchor that GitHub gives it."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower().replace("'", "")).strip("-")[:80]


def _escape_markdown(text: str) -> str:
    """The colon and the dot would start a link or an emoji. Only a comment keeps an email address from being one."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~$]|:(?=\S)|(?<=www)\.", r"\\\g<0>", sanitize_text(text))
    return re.sub(r"(?<=\S)@(?=\S+\.\w)", "<!---->@", escaped)


def _escape_latex(text: str) -> str:
    return sanitize_text(text).translate(str.maketrans(_LATEX_ESCAPES))


def _escape_spreadsheet(text: str) -> str:
    text = sanitize_text(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _get_lines(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


def _format_cells(table: Table, escape: Callable[[str], str], newline: str, bold: str) -> list[list[str]]:
    def format_value(value: Value) -> str:
        if isinstance(value, Number):
            return f"{(bold if value.best else '%s') % escape(value.text)} {value.brackets}".strip()
        return newline.join(map(escape, _get_lines(value)))

    names = table.columns
    return [list(map(escape, names)), *([format_value(row.get(name)) for name in names] for row in table.rows)]


def format_markdown_table(table: Table) -> str:
    head, *body = _format_cells(table, _escape_markdown, "<br>", "**%s**")
    alignments = ["--:" if table.is_numeric(column) else "---" for column in table.columns]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, alignments, *body))


def format_latex_table(table: Table) -> str:
    """A `tabular` for the booktabs package."""
    head, *body = (
        " & ".join(row) + r" \\" for row in _format_cells(table, _escape_latex, r"\newline ", r"\textbf{%s}")
    )
    layout = "".join(
        "r" if table.is_numeric(column) else r"p{0.28\linewidth}" if table.has_type(column, list) else "l"
        for column in table.columns
    )
    lines = [
        f"% {_escape_latex(table.caption)}",
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
    ]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def format_csv_table(table: Table) -> str:
    """Numbers are bare, and the ends of an interval have columns of their own."""
    flat_rows: list[dict[str, str]] = [{} for _ in table.rows]
    for column in table.columns:
        values = [row.get(column) for row in table.rows]
        suffixes = (
            ("", " low", " high") if any(isinstance(value, Number) and value.interval for value in values) else ("",)
        )
        for row, value in zip(flat_rows, values, strict=True):
            if isinstance(value, Number):
                texts = [f"{number:.8g}" for number in (value.value, *(value.interval or ()))]
            else:
                texts = [_escape_spreadsheet(" / ".join(_get_lines(value)))]
            row |= {
                _escape_spreadsheet(column + suffix): text
                for suffix, text in zip(suffixes, [*texts, "", ""], strict=False)
            }
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([flat_rows[0].keys(), *(row.values() for row in flat_rows)])
    return file.getvalue()


def format_markdown_report(sections: Sequence[Section], paths: Mapping[int, str]) -> str:
    """`paths` has, by `id`, where each table's and plot's files are, without their extensions."""
    blocks = [f"# {TITLE}", " · ".join(f"[{section.title}](#{make_slug(section.title)})" for section in sections)]
    for section in sections:
        blocks.append(f"## {section.title}")
        for part in section.parts:
            if isinstance(part, str):
                blocks.append(_escape_markdown(part))
            elif isinstance(part, Plot):
                blocks += [
                    f"![{_escape_markdown(part.caption)}]({paths[id(part)]}.png)",
                    _escape_markdown(part.caption),
                ]
            else:
                links = f"[CSV]({paths[id(part)]}.csv), [LaTeX]({paths[id(part)]}.tex)"
                body = format_markdown_table(part).rstrip()
                details = f"<details><summary>Show the table</summary>\n\n{body}\n\n</details>"
                blocks += [f"Table: {_escape_markdown(part.caption)} ({links})", details if part.collapsed else body]
    return "\n\n".join(blocks) + "\n"


def format_html_report(sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"slug": make_slug, "sanitize": sanitize_text, "lines": _get_lines}
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["a"] = isinstance
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    verdict_classes = dict(zip(columns.VERDICTS, ("holds", "fails", "unclear"), strict=True))
    return template.render(title=TITLE, sections=sections, verdict_classes=verdict_classes, Plot=Plot, Number=Number)
