import csv
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from mtamcr_bench.benchmark.cells import Cell, Record
from mtamcr_bench.benchmark.grids import BASELINES, expand_grids
from mtamcr_bench.jobs import Job
from mtamcr_bench.report import breakdown, case_study, claims, experiments, formats, overview, plots
from mtamcr_bench.report.document import Table
from mtamcr_bench.report.results import BenchmarkResults
from mtamcr_env import MtamcrError, Results

HOSTILE = "=1+1 <script>alert(1)</script> | [a](b) *c* $x^$ \\input{y} 50% & \x1b[2J\n# www.a.b :x:"


def make_record(job, turns, failures=0, fingerprint="f", settings=None, version=None, label=None, **fields):
    """200 conversations that take `turns` on average."""
    turn_counts = turns + np.arange(200) % 3 - 1
    rank = (np.arange(200) >= failures).astype(int)
    turn_counts[-2:] = turns
    cell = Cell(job, "test", 200, settings or job.settings, fingerprint, version, label)
    return Record(cell, Results(turn_counts, rank, 15), **fields)


def build_tables(*records, builder):
    parts = [part for section in builder(BenchmarkResults(records)) for part in section.parts]
    return {part.name: part.rows for part in parts if isinstance(part, Table)}


def make_transcript(target, *options):
    turns = [{"option": option, "candidates": 9, "choices": [target], "accepted": [True]} for option in options]
    return {"opening": ["rock"], "target": target, "rank": 1, "turns": turns}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def captured_panels(monkeypatch):
    """Keep the panels that each plot is given, by its name."""
    panels_by_name = {}
    monkeypatch.setattr(
        plots, "_render_plot", lambda name, caption, panels, *args: panels_by_name.update({name: panels})
    )
    return panels_by_name


def test_the_whole_grid_gives_every_section_and_file(tmp_path, cli):
    for job in expand_grids(["paper"], {"dataset": ["lastfm", "yelp"]}, {}):
        turns = 10 - [*BASELINES, "cochpl", "planner", "fixed-rule"].index(job.agent) // 2 + (job.episodes == 0)
        transcripts = [make_transcript("Abba", "ask", "recommend")]
        curves = [{"episodes": 5, "split": "valid", "at": 4}]
        make_record(job, turns, facts={"updates": 1200}, curves=curves, transcripts=transcripts).save(tmp_path)
    assert cli("report", tmp_path)[0] == 0
    output_directory = tmp_path / "report"
    markdown = (output_directory / "README.md").read_text()
    page = (output_directory / "index.html").read_text()
    headings = re.findall("^## (.*)", markdown, re.MULTILINE)
    assert len(headings) == 14 == page.count("<h2>") and "Other settings" not in headings
    links = re.findall(r"\]\(((?:plots|tables)/.*?)\)", markdown)
    assert len(links) > 40 and all((output_directory / link).stat().st_size for link in links)
    assert all(link.startswith(("#", "data:")) for link in re.findall('(?:src|href)="(.*?)"', page))
    yelp = {row["Agent"]: row for row in read_csv(output_directory / "tables/main-yelp.csv")}
    assert len(yelp) == 17 and [yelp["CoCHPL"][key] for key in ("AT", "Seeds")] == ["3", "3"]
    assert yelp["DAHCR-M"]["Published"] == "0.681 / 10.23 / 0.241" and not yelp["EAR"]["Published"]
    ablated = {row["Ablation"]: row["Published"] for row in read_csv(output_directory / "tables/ablations.csv")}
    assert ablated["top-items"] == "0.756 / 10.05 / 0.245"
    assert {row["AT difference"] for row in read_csv(output_directory / "tables/learning.csv")} == {"-1"}
    assert read_csv(output_directory / "tables/cost-yelp.csv")[0]["Updates"] == "1200"
    assert "CoCHPL beats every baseline" in markdown
    assert "2310.17922" in page and "2310.17922" in markdown


def test_claims_follow_the_data():
    turns = {"unicorn": 6, "unicorn-s": 7, "unicorn-m": 5, "dahcr-s": 4, "dahcr-m": 4, "cochpl": 5, "planner": 2}
    failures = {"unicorn": 150, "unicorn-m": 79}
    records = [make_record(Job(agent, "yelp"), count, failures.get(agent, 0)) for agent, count in turns.items()]
    records += [make_record(Job("cochpl", "yelp", settings={"ablation": "top-items"}), 6)]
    for settings in ({}, {"ablation": "top-items"}):  # the paper makes no claim about this user
        records.append(make_record(Job("cochpl", "yelp", settings=settings, simulated_user="human"), 7))
    records += [make_record(Job("planner", "yelp", max_attributes=1), 3)]
    records += [make_record(Job(agent, "movielens"), count) for agent, count in turns.items()]
    tables = build_tables(*records, builder=claims.build_claims)
    assert [(row["Claim"], row["AT difference"].value, row["By AT"]) for row in tables["claims"]] == [
        ("-M beats -S", -2, "holds"),
        ("-M beats -S", 0, "no clear difference"),
        ("-S beats one question a turn", 1, "does not hold"),
        ("CoCHPL beats the baselines run", 1, "does not hold"),
        ("Each ablation loses", -1, "holds"),
        ("More attributes a turn help", -1, "holds"),
    ]
    assert [row["By SR"] for row in tables["claims"][:3]] == ["does not hold", "no clear difference", "holds"]
    assert {row["Agent"]: row["By SR"] for row in tables["claims-published"]} == {
        "UNICORN": "does not hold",
        "UNICORN-M": "no clear difference",
        "DAHCR-S": "holds",
        "DAHCR-M": "holds",
    }


def test_curves_are_relative_to_mcmipl_m(captured_panels):
    build_tables(
        make_record(Job("mcmipl-m"), 6),
        make_record(Job("cochpl"), 2, failures=20),
        builder=overview.build_success_curves,
    )
    reference, cochpl = captured_panels["success-relative"]["demo"]
    assert not reference.y.any() and cochpl.y[[2, 14]] == pytest.approx([0.9, -0.1])


def test_any_other_grid_gets_a_table(captured_panels):
    jobs = [Job("a:B", settings={"rate": rate}) for rate in (10, 2)] + [
        Job("a:B"),
        Job("a:B", max_attributes=1, max_turns=20),
    ]
    [(name, rows)] = build_tables(
        *map(make_record, jobs, (7, 4, 5, 5), strict=False), builder=experiments.build_experiments
    ).items()
    assert name == "other" and [(row["Agent"], row["AT difference"].value) for row in rows] == [
        ("a:B (max_attributes=1, max_turns=20)", 0),
        ("a:B (rate=2)", -1),
        ("a:B (rate=10)", 2),
    ]


def test_other_data_and_other_defaults_are_not_pooled_as_seeds():
    first = make_record(Job("cochpl"), 4, settings={"rate": 1})
    job = Job("cochpl", seed=1)
    results = BenchmarkResults(
        [first, make_record(job, 4, settings={"rate": 2}), make_record(job, 4, fingerprint="g", settings={"rate": 1})]
    )
    assert [
        (results.format_set_title(group.evaluation_set), group.format_title(), len(group.records))
        for group in results.groups
    ] == [
        ("demo (data f)", "CoCHPL", 1),
        ("demo (data f)", "CoCHPL (rate=2)", 1),
        ("demo (data g)", "CoCHPL", 1),
    ]
    assert "different defaults for rate" in next(overview.build_introduction(results)).parts[-1]
    with pytest.raises(MtamcrError, match="Two files hold"):
        BenchmarkResults([first, first])


def test_the_case_study_is_the_first_conversation_in_which_all_ask():
    cochpl = [make_transcript(target, "ask", "recommend") for target in "ABC"]
    cochpl[1]["turns"][0]["predicted"] = [0.25]
    planner = [make_transcript("A", "recommend"), make_transcript("B", "ask", "ask", "recommend"), cochpl[2]]
    records = make_record(Job("planner"), 3, transcripts=planner), make_record(Job("cochpl"), 3, transcripts=cochpl)
    rows = build_tables(*records, builder=case_study.build_case_study)["case-study"]
    assert list(rows[0]) == ["Turn", "CoCHPL", "Planner"] and rows[0]["CoCHPL"][1] == "B (25%): yes"
    assert rows[2]["CoCHPL"] is None and rows[2]["Planner"][-1] == "Found at rank 1."


def test_names_stay_text(tmp_path, cli):
    job = Job(HOSTILE, "/data/" + HOSTILE.replace("/", ""))
    make_record(job, 3, transcripts=[make_transcript(HOSTILE, "ask", "recommend")]).save(tmp_path)
    make_record(replace(job, settings={HOSTILE: HOSTILE}), 4).save(tmp_path)
    assert cli("report", tmp_path)[0] == 0
    output_directory = tmp_path / "report"
    tags = set()
    text = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.handle_data = text.append
    parser.feed((output_directory / "index.html").read_text())
    assert "script" not in tags and HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n") in text
    for path in output_directory.glob("plots/*.svg"):
        assert not any("script" in node.tag for node in ElementTree.parse(path).iter())
    for path in output_directory.glob("tables/*.csv"):
        assert not any(text.startswith("=") for row in read_csv(path) for text in (*row, *row.values()))
    for path in (output_directory / "README.md", *output_directory.glob("tables/*")):
        assert "\x1b" not in path.read_text()
    assert "<script" not in (output_directory / "README.md").read_text().replace("\\<", "")


def test_markdown_and_latex_escapes():
    table = Table("t", "", [{"A": "[x]|<b>_$&%\\ http://a"}])
    assert formats.format_markdown_table(table).splitlines()[2] == r"| \[x\]\|\<b\>\_\$\&%\\ http\://a |"
    assert r"{[}x{]}\textbar{}\textless{}b\textgreater{}\_\$\&\%\textbackslash{} " in formats.format_latex_table(table)


def test_a_report_replaces_only_its_own_files(tmp_path, cli):
    assert "no finished cells" in cli("report", tmp_path)[2]
    records = [make_record(Job("a:B"), 3), make_record(Job("a:B", max_items=5), 3)]
    for cell_record in records:
        cell_record.save(tmp_path)
    (tmp_path / "README.md").write_text("mine")
    assert "not from an earlier report" in cli("report", tmp_path, "--out", tmp_path)[2]
    assert (tmp_path / "README.md").read_text() == "mine"
    output_directory = tmp_path / "report"
    assert cli("report", tmp_path)[0] == 0 and (output_directory / "tables/other.csv").exists()
    plot = (output_directory / "plots/main.svg").read_bytes()
    (output_directory / "tables/notes.txt").touch()
    records[1].cell.get_path(tmp_path).unlink()
    assert cli("report", tmp_path)[0] == 0 and (output_directory / "plots/main.svg").read_bytes() == plot
    assert (output_directory / "tables/notes.txt").exists() and not (output_directory / "tables/other.csv").exists()


OLD_VERSION = "0.2.0+aaaaaaaa"
NEW_VERSION = "0.2.0+bbbbbbbb"


def get_main_rows(*records):
    return [
        (row["Agent"], row["AT"].value, row["Seeds"].value)
        for row in build_tables(*records, builder=overview.build_main_table)["main-demo"]
    ]


def test_versions_are_rows_of_their_own(captured_panels):
    records = [
        make_record(Job("cochpl"), 8),
        make_record(Job("cochpl", seed=1), 6, version=OLD_VERSION, created="2027-01-01"),
        make_record(Job("cochpl", seed=2), 4, version=NEW_VERSION, created="2027-01-02"),
        make_record(Job("planner"), 3, version="0.2.0+cccccccc"),
    ]
    assert get_main_rows(*records) == [
        ("CoCHPL (tuned, version 0.1.0)", 8, 1),
        (f"CoCHPL (tuned, version {OLD_VERSION})", 6, 1),
        (f"CoCHPL (tuned, version {NEW_VERSION})", 4, 1),
        ("Planner (version 0.2.0)", 3, 1),
    ]
    paired = build_tables(*records, builder=overview.build_paired_tests)["paired-demo"]
    assert [row["AT difference"].value for row in paired] == [4, 2, -1]


def test_a_preset_of_another_version_changes_neither_the_titles_nor_the_reference(captured_panels):
    tuned = make_record(Job("cochpl"), 4, version=OLD_VERSION, created="2027-01-01")
    paper = make_record(Job("cochpl", preset="paper"), 7, version=NEW_VERSION, created="2027-01-02")
    assert get_main_rows(tuned, paper) == [("CoCHPL (tuned)", 4, 1), ("CoCHPL (paper)", 7, 1)]
    [row] = build_tables(tuned, paper, builder=overview.build_paired_tests)["paired-demo"]
    assert (row["Agent"], row["AT difference"].value) == ("CoCHPL (paper)", 3)


def test_only_the_paper_preset_is_compared_with_the_published_figures(captured_panels):
    records = [make_record(Job("cochpl", "book", preset=name), 4, version=NEW_VERSION) for name in ("default", "paper")]
    rows = build_tables(*records, builder=overview.build_main_table)["main-Book"]
    assert [row.get("Published") for row in rows] == [None, "0.775 / 7.61 / 0.330"]


def test_a_sweep_does_not_cross_versions(captured_panels):
    ablated = make_record(Job("cochpl", settings={"ablation": "top-items"}), 6, version=NEW_VERSION)
    tables = build_tables(make_record(Job("cochpl"), 8), ablated, builder=experiments.build_experiments)
    assert list(tables) == ["other"] and tables["other"][0]["AT difference"] is None


def test_presets_settings_and_labels_name_the_rows_of_the_main_table(captured_panels):
    jobs = [Job("cochpl"), Job("cochpl", preset="paper"), Job("cochpl", settings={"prior": "transe"})]
    jobs += [Job("cochpl", max_items=5), Job("cochpl", settings={"ablation": "top-items"})]
    records = [make_record(job, 3, version=NEW_VERSION) for job in jobs]
    records += [
        make_record(Job("a:B", settings={"rate": rate}), 3, version=NEW_VERSION, label=label)
        for rate, label in enumerate(["Ours", "Twin", "Twin"])
    ]
    assert [title for title, _, _ in get_main_rows(*records)] == [
        "CoCHPL (tuned)",
        "CoCHPL (paper)",
        "CoCHPL (tuned, prior=transe)",
        "Ours",
        "Twin [a:B, rate=1]",
        "Twin [a:B, rate=2]",
    ]


def test_claims_are_judged_within_a_track():
    cells = [
        (Job("cochpl", "yelp"), 3, "learned"),
        (Job("unicorn-m", "yelp"), 5, "transe"),
        (Job("unicorn-m", "yelp", settings={"prior": "learned"}), 3, "learned"),
        (Job("cochpl", "yelp", preset="paper"), 9, "transe"),
        (Job("unicorn-m", "yelp", preset="paper"), 8, "transe"),
    ]
    records = [make_record(job, turns, settings={"prior": prior}, version=NEW_VERSION) for job, turns, prior in cells]
    rows = build_tables(*records, make_record(Job("crm", "yelp"), 2), builder=claims.build_claims)["claims"]
    assert {row["Track"]: (row["AT difference"].value, row["By AT"]) for row in rows} == {
        "tuned, each agent's own prior, 0.2.0": (-2, "holds"),
        "tuned, prior=learned, 0.2.0": (0, "no clear difference"),
        "paper, each agent's own prior, 0.2.0": (1, "does not hold"),
    }


def test_breakdowns_average_the_conversations_of_each_bin():
    bins = np.where(np.arange(200) % 3 == 0, 0, 2)[:200]
    bins[-2:] = 5
    records = make_record(Job("a:B"), 5, version=NEW_VERSION, bins={"popularity": bins}), make_record(Job("crm"), 8)
    [(name, rows)] = build_tables(*records, builder=breakdown.build_breakdowns).items()
    assert name == "popularity-demo"
    assert [[row[f"AT, {title}"].value for title in ("0", "4 to 15", "256 or more")] for row in rows] == [
        [7, 8.5, 8],
        [4, 5.5, 5],
    ]


def test_a_reference_and_several_directories(tmp_path, cli):
    make_record(Job("cochpl"), 5).save(tmp_path / "committed")
    make_record(Job("planner"), 4).save(tmp_path / "committed")
    make_record(Job("planner"), 4).save(tmp_path / "own")
    make_record(Job("a:B"), 3, version=NEW_VERSION, label="Ours").save(tmp_path / "own")
    command = ["report", tmp_path / "own", tmp_path / "committed", "--reference"]
    assert cli(*command, "Ours")[0] == 0
    assert [row["AT difference"] for row in read_csv(tmp_path / "own/report/tables/paired-demo.csv")] == ["2", "1"]
    assert "Did you mean 'planner'" in cli(*command, "planer")[2]
