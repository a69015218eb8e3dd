"""The figures that the CoCHPL paper reports, as (SR@15, AT, hDCG)."""

from mtamcr_bench.benchmark.grids import ABLATIONS, DATASETS

type Figures = tuple[float, float, float]

CREDIT = (
    'Published figures are SR@15 / AT / hDCG from Tables 2 and 3 of "Chain-of-Choice Hierarchical Policy Learning for '
    'Conversational Recommendation" (arXiv 2310.17922). They were taken from a public summary of the paper, not from '
    "the tables themselves, and methods that the summary leaves out have none here."
)
CAVEATS = (
    "They were not measured under the same conditions. The published training files of Book and MovieLens contain "
    "every test pair, which is removed here, and the published Yelp runs had a longer history than the dataset yelp "
    "has. The authors' evaluator uses the length of a list as the target's rank, so CoCHPL's published hDCG may be "
    "too low. UNICORN's own simulator keeps items that have a rejected attribute while CoCHPL's drops them, which "
    "may account for part of the published gap."
)

# In the order of DATASETS.
_AGENTS = {
    "unicorn": [(0.788, 7.58, 0.349), (0.520, 11.31, 0.203), (0.498, 10.42, 0.179), (0.863, 4.62, 0.523)],
    "dahcr": [(0.925, 6.31, 0.431), (0.626, 11.02, 0.192), (0.522, 10.14, 0.188), (0.875, 4.34, 0.535)],
    "mcmipl-s": [(0.942, 5.44, 0.431), (0.631, 10.25, 0.225), (0.556, 9.57, 0.264), (0.879, 3.92, 0.581)],
    "dahcr-s": [(0.933, 5.67, 0.429), (0.668, 10.15, 0.232), (0.572, 9.45, 0.272), (0.895, 3.89, 0.603)],
    "unicorn-m": [(0.892, 5.96, 0.426), (0.634, 10.35, 0.233), (0.584, 9.69, 0.261), (0.887, 4.10, 0.587)],
    "mcmipl-m": [(0.973, 4.59, 0.466), (0.675, 10.11, 0.256), (0.667, 8.98, 0.293), (0.891, 3.68, 0.609)],
    "dahcr-m": [(0.965, 4.61, 0.451), (0.681, 10.23, 0.241), (0.689, 8.45, 0.301), (0.874, 3.98, 0.593)],
    "cochpl": [(0.991, 3.75, 0.493), (0.846, 9.36, 0.267), (0.775, 7.61, 0.330), (0.908, 2.85, 0.628)],
}
# In the order of ABLATIONS.
_ABLATED = {
    "yelp": [
        (0.693, 10.21, 0.225),
        (0.655, 10.29, 0.221),
        (0.756, 10.05, 0.245),
        (0.798, 9.67, 0.253),
        (0.782, 9.95, 0.248),
    ],
    "book": [
        (0.649, 9.12, 0.278),
        (0.612, 9.54, 0.270),
        (0.685, 8.99, 0.285),
        (0.744, 8.34, 0.302),
        (0.732, 8.12, 0.311),
    ],
}

# By agent, dataset and ablation.
FIGURES: dict[tuple[str, str, str | None], Figures] = {
    (agent, dataset, None): figures
    for agent, row in _AGENTS.items()
    for dataset, figures in zip(DATASETS, row, strict=True)
}
FIGURES |= {
    ("cochpl", dataset, ablation): figures
    for dataset, column in _ABLATED.items()
    for ablation, figures in zip(ABLATIONS, column, strict=True)
}
