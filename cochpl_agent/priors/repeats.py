"""Repeat purchases: the weight of an item that the user already has, fitted to the log's repeat rate."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

from cochpl_agent.priors.learned.features import find_members
from cochpl_agent.priors.learned.prior import LearnedPrior
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.catalogue import build_incidence_matrix
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.inference.posterior import Candidates, Posterior
from mtamcr_env.inference.priors import CountPrior, ItemPrior
from mtamcr_env.rules.settings import Rules

CALIBRATION_USERS = 32
MAX_LOG_WEIGHT = 60


@dataclass(frozen=True, eq=False)
class RepeatTerm:
    """A `Posterior.score_term` that multiplies an owned item by `exp(log_weight)` times its number of `purchases`."""

    purchases: sparse.csr_array
    log_weight: float

    def __call__(self, conversations: Conversations, batch: Candidates) -> None:
        for row, user in enumerate(conversations.user.tolist()):
            entries = slice(batch.starts[row], batch.starts[row + 1])
            if user >= 0 and entries.stop > entries.start:
                owned = slice(self.purchases.indptr[user], self.purchases.indptr[user + 1])
                positions = find_members(batch.items[entries], self.purchases.indices[owned])
                counts = self.purchases.data[owned][
                    self.purchases.indices[owned].searchsorted(batch.items[entries][positions])
                ]
                batch.logits[entries][positions] += self.log_weight + np.log(counts)


def fit_repeat_term(dataset: Dataset, prior: ItemPrior) -> RepeatTerm | None:
    """The term under which owned items hold `dataset.repeat_rate` of the `learned` or `popularity` prior."""
    shape = (dataset.n_users, dataset.n_items)
    if not dataset.repeat_rate:
        return None
    if isinstance(prior, LearnedPrior):
        starts, items = prior.statistics.user_items
        owned = sparse.csr_array((np.ones(len(items), np.float32), items, starts), shape=shape)
    elif isinstance(prior, CountPrior) and prior.fitted_splits:
        owned = build_incidence_matrix(np.vstack([dataset.splits[split] for split in prior.fitted_splits]), shape)
    else:
        return None
    users, items, counts = dataset.repeat_counts.T
    purchases = owned.maximum(owned * sparse.csr_array((counts, (users, items)), shape=shape))
    purchases.sort_indices()
    if not purchases.nnz:
        return None

    posterior = Posterior(dataset, prior, score_term=RepeatTerm(purchases, 0.0))
    totals = purchases.sum(axis=1).astype(np.float64)
    log_odds = []
    for user in np.random.default_rng(0).choice(dataset.n_users, CALIBRATION_USERS, p=totals / totals.sum()).tolist():
        logits = posterior.compute_candidates(Conversations.opened(dataset.catalogue, Rules(), [user], [[]])).logits
        is_owned = purchases[[user]].toarray()[0] > 0
        if not is_owned.all():
            log_odds.append(logsumexp(logits[is_owned]) - logsumexp(logits[~is_owned]))
    if not log_odds:
        return RepeatTerm(purchases, 0.0)

    def compute_excess(log_weight: float) -> float:
        return expit(np.clip(log_odds, -40, 40) + log_weight).mean() - min(dataset.repeat_rate, 0.999)

    return RepeatTerm(purchases, brentq(compute_excess, -MAX_LOG_WEIGHT, MAX_LOG_WEIGHT))
