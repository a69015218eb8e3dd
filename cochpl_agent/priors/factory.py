"""Fit or load the prior that the setting `prior` names."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cochpl_agent.arrays import add_key_prefix, select_key_prefix
from cochpl_agent.priors.embeddings import EmbeddingPrior, Embeddings
from cochpl_agent.priors.learned.pairs import get_recent_pairs
from cochpl_agent.priors.learned.prior import LearnedPrior
from cochpl_agent.priors.pretraining import pretrain_embeddings
from cochpl_agent.priors.settings import PriorSettings
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.extras import import_user_class
from mtamcr_env.inference.history_prior import HistoryScorer
from mtamcr_env.inference.priors import CountPrior, ItemPrior, as_item_prior, make_uniform_prior
from mtamcr_env.storage import Arrays

if TYPE_CHECKING:
    from cochpl_agent.base import Training

MIN_LEARNED_PAIRS = 200  # with fewer, `learned` falls back to `popularity`


class FittedPrior(NamedTuple):
    """A prior, the arrays from which `load_prior` restores it, and the facts of its fit."""

    prior: ItemPrior
    weights: Arrays
    facts: dict[str, Any]


def resolve_prior_name(dataset: Dataset, settings: PriorSettings) -> str:
    """`settings.prior`, or a simpler prior if `dataset` has too few interactions for it."""
    if settings.prior not in ("learned", "popularity"):
        return settings.prior
    users = dataset.splits["train"][:, 0]
    # In a catalogue with no interactions the pairs only name targets: each synthetic user has every item.
    if dataset.n_users == 1 or 0 < len(users) == np.count_nonzero(np.bincount(users)) * dataset.n_items:
        return "uniform"
    return "popularity" if len(get_recent_pairs(dataset, settings)) < MIN_LEARNED_PAIRS else settings.prior


def fit_prior(dataset: Dataset, settings: PriorSettings, seed: int, training: Training) -> FittedPrior:
    """Fit the prior, or read it from the cache. It depends on neither the rules nor the simulated user."""
    name = resolve_prior_name(dataset, settings)
    weights: Arrays = {}
    facts: dict[str, Any] = {"updates": 0, "pretraining_seconds": 0.0, "prior": name}
    if name == "learned":
        from cochpl_agent.priors.learned.fitting import pretrain_learned_prior  # only fitting needs torch

        pretrained = pretrain_learned_prior(dataset, settings, seed, training.progress)
        for point in pretrained.curves if settings.LOGS_PRIOR_CURVES else ():
            training.log(point)
        weights = add_key_prefix("prior", pretrained.arrays)
        facts |= pretrained.facts
    elif name in ("transe", "fm"):
        pretrained = pretrain_embeddings(name, dataset, settings, seed, training.progress)
        weights = add_key_prefix("embeddings", pretrained.arrays)
        facts |= pretrained.facts
    return FittedPrior(load_prior(dataset, settings, weights), weights, facts)


def load_prior(dataset: Dataset, settings: PriorSettings, weights: Arrays) -> ItemPrior:
    """The prior of `settings`, from the `weights` of its fit. A class of one's own is built as `Class(dataset)`."""
    match name := resolve_prior_name(dataset, settings):
        case "learned":
            return LearnedPrior(dataset, settings, select_key_prefix("prior", weights))
        case "transe" | "fm":
            embeddings = Embeddings.from_arrays(select_key_prefix("embeddings", weights), dataset)
            return EmbeddingPrior(dataset, embeddings, settings.rejected_weight, settings.demote_history)
        case "history":
            return as_item_prior(HistoryScorer(dataset))
        case "popularity":
            splits = settings.get_count_splits()
            items = np.concatenate([dataset.splits[split][:, 1] for split in splits])
            return CountPrior(np.bincount(items, minlength=dataset.n_items), splits)
        case "uniform":
            return make_uniform_prior(dataset.n_items)
    return as_item_prior(import_user_class(name, "prior")(dataset))


def fit_node_embeddings(
    dataset: Dataset, prior: ItemPrior, settings: PriorSettings, seed: int, progress: bool
) -> Embeddings:
    """The vectors that a graph agent reads beside `prior`: from its `item_vectors` if it has any, else TransE's."""
    if isinstance(prior, LearnedPrior):
        return Embeddings.from_item_vectors(prior.item_vectors, prior.dataset)
    if (item_vectors := getattr(prior, "item_vectors", None)) is not None:
        return Embeddings.from_item_vectors(item_vectors, dataset)
    return Embeddings.from_arrays(pretrain_embeddings("transe", dataset, settings, seed, progress).arrays, dataset)
