import pytest

from mtamcr_bench.benchmark.cells import Cell
from mtamcr_bench.benchmark.grids import PRESETS, expand_grids
from mtamcr_bench.benchmark.planning import create_plan
from mtamcr_bench.commands.benchmark import PRESET_HELP
from mtamcr_bench.jobs import Job
from mtamcr_env import MtamcrError


def get_cell_name(job):
    return Cell(job, "test", 4000, {}, "").name


def list_distinct_jobs(preset, **axes):
    return list({get_cell_name(job): job for job in expand_grids([preset], axes, {})}.values())


def test_the_presets_have_the_cells_of_the_experiments():
    sizes = {"main": 64 + 8, "ablations": 2 * 6, "attributes": 5 * 2 * 5, "pruning": 5 * 2, "noise": 2 * 2 * 5}
    sizes |= {"learning": 3 * (1 + 2 * 13), "paper-settings": 4 * 2, "paper": 72 + 10 + 40 + 5 + 16 + 42 + 4}
    sizes |= {"as-published": 15 * 4 + 3 * 3 + 2 * 5, "same-footing": 18 * 4 + 6 * 3 * 2, "policy-by-prior": 4 * 3 * 3}
    sizes |= {"rules-and-users": 30 + 6 + 4 + (24 - 6) + 6 + 3, "tracks": 79 + 108 + (36 - 12) + (67 - 11)}
    assert {preset: len(list_distinct_jobs(preset)) for preset in PRESETS} == sizes
    assert all(preset in PRESET_HELP for preset in PRESETS)


def test_known_values_narrow_a_preset():
    jobs = list_distinct_jobs("paper", agent=["planner"], dataset=["book"])
    assert sorted(job.max_attributes for job in jobs) == [1, 2, 3, 4, 5]
    assert {(job.agent, job.dataset) for job in jobs} == {("planner", "book")}
    assert {job.agent for job in list_distinct_jobs("main", seed=[1])} == {"cochpl"}


def test_new_values_replace_a_presets_own():
    assert [job.dataset for job in list_distinct_jobs("ablations", dataset=["demo"])] == ["demo"] * 6
    assert [job.seed for job in list_distinct_jobs("main", agent=["crm"], seed=[1])] == [1] * 4
    own = list_distinct_jobs("paper", agent=["my:Agent"])
    assert own and not any(job.settings or job.preset != "default" for job in own)


def test_fewer_episodes_leave_the_untrained_cells_untrained():
    assert {job.episodes for job in list_distinct_jobs("learning", episodes=[50])} == {0, 50}


def test_names_are_readable_safe_and_distinct():
    assert get_cell_name(Job("cochpl", "yelp", settings={"ablation": "top-items"})).startswith(
        "yelp_cochpl_seed-0_ablation-top-items_"
    )
    names = [
        get_cell_name(Job("a:B", "/data/x", settings={"note": text})) for text in ("../x", "..\\x", "../X", "y" * 999)
    ]
    assert len(set(names)) == 4 and not any("/" in name or "\\" in name or len(name) > 130 for name in names)


def test_a_setting_at_its_default_is_the_same_cell(workspace):
    jobs = expand_grids([], {"agent": ["toy_agents:Toy"], "dataset": ["demo"], "seed": [0, 1]}, {"shift": [0, 4]})
    cells = create_plan([*jobs, Job("toy_agents:Toy")]).cells
    assert [(cell.job.seed, cell.job.settings) for cell in cells] == [
        (0, {}),
        (0, {"shift": 4}),
        (1, {}),
        (1, {"shift": 4}),
    ]


@pytest.mark.parametrize(
    ("extra_arguments", "message"),
    [
        (["--agents", "cochlp"], "Did you mean 'cochpl'"),
        (["--datasets", "lastmf"], "Did you mean 'lastfm'"),
        (["--preset", "mian"], "Did you mean 'main'"),
        (["--preset", "ablations"], "only be run by cochpl"),
        (["--set", "shfit=1"], "For toy_agents:Toy: Unknown setting"),
        (["--seeds", -1], "seed must be"),
        (["--episodes", -1], "episodes must be"),
        (["--max-attributes", 3, 0], "max_attributes must be"),
        (["--simulated-user", "wrong:2"], "rate must be"),
        (["--conversations", 0], "conversations must be"),
        (["--label", "Mine", "--set", "shift=1", "--set", "shift=2"], "--label names one row"),
        (["--agents", "plain_agents:TwoArgumentFit"], "Cannot fit plain_agents:TwoArgumentFit"),
        (["--workers", 0], "--workers must be"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(workspace, cli, extra_arguments, message):
    code, _, error = cli(*workspace.make_arguments("Toy", *extra_arguments))
    assert code == 1 and message in error and not workspace.output_directory.exists()


def test_an_empty_or_endless_grid_is_refused():
    with pytest.raises(MtamcrError, match="grid is empty"):
        expand_grids([], {"agent": ["cochpl"]}, {})
    with pytest.raises(MtamcrError, match="more than 100,000"):
        expand_grids(["main"], {"seed": range(10**5)}, {})
