"""posterior(item) ∝ prior(user, item) * P(opening | item) * Π P(answer | whether the item has the attribute)."""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from cachetools import LRUCache

from mtamcr_env.compiled import int64, kernel, popcount
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.inference.answer_model import CERTAIN, EXACT, AnswerModel
from mtamcr_env.inference.likelihood import compute_log_likelihoods
from mtamcr_env.inference.priors import ItemPrior, compute_checked_logits
from mtamcr_env.rules import candidates, state
from mtamcr_env.rules.settings import ACCEPTED, MAX_OPENING, StateLayout

if TYPE_CHECKING:
    from mtamcr_env.conversations import Conversations

CACHE_BYTES = 2**27
LARGE_OPENING = 2**16  # past this many items, a small remainder is scored again rather than read from the cache
MIN_LOGIT = -50  # relative to the best item, so that no candidate has probability 0


class Belief(NamedTuple):
    """One conversation's posterior: increasing uint32 `items`, and float64 `probabilities` that sum to 1."""

    items: np.ndarray
    probabilities: np.ndarray


class Candidates(NamedTuple):
    """The unnormalised posteriors of n conversations. Entries `starts[i]:starts[i + 1]` belong to conversation i.

    Attributes:
        starts: int64 of shape (n + 1,).
        items: uint32 item ids.
        logits: float32 prior logits, with the probability of the opening.
        log_likelihoods: float32, of the answers; 0 for the items that fit them best.
        importance_weights: float32; how many items each entry represents, which is 1 unless they are a sample.
    """

    starts: np.ndarray
    items: np.ndarray
    logits: np.ndarray
    log_likelihoods: np.ndarray
    importance_weights: np.ndarray

    def take(self, rows: np.ndarray) -> Candidates:
        """A copy with the conversations whose indices are `rows`."""
        sizes = np.diff(self.starts)[rows]
        starts = np.append(0, sizes.cumsum())
        entries = np.repeat(self.starts[rows] - starts[:-1], sizes) + np.arange(starts[-1])
        return Candidates(starts, *(field.take(entries) for field in self[1:]))

    @classmethod
    def concatenate(cls, parts: Sequence[Candidates]) -> Candidates:
        starts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum()
        return cls(starts, *(np.concatenate(fields) for fields in list(zip(*parts, strict=True))[1:]))


@kernel
def _compute_opening_set(index: CatalogueIndex, layout: StateLayout, row: np.ndarray) -> np.ndarray:
    """The bitset of the items that have all the opening attributes of `row`."""
    bits = np.empty((index.n_items + 63) // 64, np.uint64)
    for word in range(len(bits)):
        bits[word] = ~np.uint64(0) >> np.uint64(max(64 * (word + 1) - index.n_items, 0))
    turns = state.get_answer_turns(layout, row, int64(ACCEPTED))
    attributes = state.get_answered_ids(layout, row, int64(ACCEPTED))
    for link in range(len(attributes)):
        if turns[link] == 0:
            holders = candidates.get_holder_set(index, int64(attributes[link]))
            for word in range(len(bits)):
                bits[word] &= holders[word]
    return bits


@kernel
def _list_opening_items(index: CatalogueIndex, layout: StateLayout, row: np.ndarray) -> np.ndarray:
    return candidates.list_members(_compute_opening_set(index, layout, row))


@kernel
def _list_candidates(
    index: CatalogueIndex, layout: StateLayout, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`starts`, `items`, each item's position among the items of its opening, and the size of each opening."""
    sets = np.empty((len(rows), (index.n_items + 63) // 64), np.uint64)
    starts = np.empty(len(rows) + 1, np.int64)
    starts[0] = 0
    for conversation in range(len(rows)):
        bits = candidates.compute_candidate_set(index, layout, rows[conversation])
        starts[conversation + 1] = starts[conversation] + candidates.count_members(bits)
        for word in range(len(bits)):
            sets[conversation, word] = bits[word]
    items = np.empty(starts[-1], np.uint32)
    positions = np.empty(starts[-1], np.int64)
    opening_sizes = np.empty(len(rows), np.int64)
    entry = np.uint64(0)
    for conversation in range(len(rows)):
        opening = _compute_opening_set(index, layout, rows[conversation])
        offset = 0
        for word in range(len(opening)):
            remaining = sets[conversation, word]
            while remaining:
                lower_bits = ~remaining & (remaining - np.uint64(1))
                items[entry] = 64 * word + popcount(lower_bits)
                positions[entry] = offset + popcount(opening[word] & lower_bits)
                remaining &= remaining - np.uint64(1)
                entry += np.uint64(1)
            offset += popcount(opening[word])
        opening_sizes[conversation] = offset
    return starts, items, positions, opening_sizes


@kernel
def _weigh_answers(
    index: CatalogueIndex, layout: StateLayout, rows: np.ndarray, log_ratios: np.ndarray, batch: Candidates
) -> None:
    """Set `batch.log_likelihoods`, and compact `batch` in place to the items that the answers do not disprove."""
    starts, items, logits, log_likelihoods, importance_weights = batch
    start = 0
    kept = 0
    for conversation in range(len(rows)):
        stop = starts[conversation + 1]
        row = rows[conversation]
        compute_log_likelihoods(index, layout, row, log_ratios, items[start:stop], log_likelihoods[start:stop])
        for entry in range(np.uint64(start), np.uint64(stop)):
            target = np.uint64(kept)
            items[target] = items[entry]
            logits[target] = logits[entry]
            importance_weights[target] = importance_weights[entry]
            log_likelihoods[target] = log_likelihoods[entry]
            kept += log_likelihoods[entry] > -CERTAIN / 2
        starts[conversation + 1] = kept
        start = stop


class Posterior:
    """The probability that each candidate is the target. It is thread-safe, and its cache changes no result.

    Args:
        dataset: The users and the catalogue that conversations must refer to.
        prior: The `ItemPrior`, or None if `score_term` holds the prior too.
        answer_model: Applies under rules that allow errors; under other rules answers are exact. With None, an
            answer counts only through the rules. `Conversations.answer_model` overrides either.
        score_term: Called with the conversations and their `Candidates`, to add to `Candidates.logits` in place.
    """

    def __init__(
        self,
        dataset: Dataset,
        prior: ItemPrior | None,
        answer_model: AnswerModel | None = EXACT,
        score_term: Callable[[Conversations, Candidates], None] | None = None,
    ) -> None:
        self.dataset = dataset
        self.prior = prior
        self.answer_model = answer_model
        self.score_term = score_term
        self._log_degrees = np.log(np.maximum(np.diff(dataset.catalogue.matrix.indptr), 1))
        self._cache: LRUCache[bytes, np.ndarray] = LRUCache(CACHE_BYTES, lambda logits: logits.nbytes + 300)
        self._cache_lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Posterior, (self.dataset, self.prior, self.answer_model, self.score_term)

    def with_score_term(self, score_term: Callable[[Conversations, Candidates], None]) -> Self:
        """A posterior with another `score_term`, which shares this one's cache."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), score_term=score_term)
        return other

    def get_answer_model(self, conversations: Conversations) -> AnswerModel | None:
        """The model by which the answers of `conversations` are weighed."""
        model = conversations.answer_model
        if model is None and self.answer_model is not None:
            model = self.answer_model if conversations.rules.allowed_errors else EXACT
        if model is not None:
            model.check_size(self.dataset.n_attributes)
        return model

    def compute_candidates(self, conversations: Conversations) -> Candidates:
        """Every candidate of each of `conversations`, less those that an answer disproves."""
        conversations.check_dataset(self.dataset)
        index = self.dataset.catalogue.index
        rules = conversations.rules
        starts, items, positions, opening_sizes = _list_candidates(index, rules.layout, conversations.rows)
        if conversations.item_mask is not None:
            kept = np.flatnonzero(conversations.item_mask[items])
            starts, items, positions = np.searchsorted(kept, starts), items[kept], positions[kept]
        logits, log_likelihoods = np.zeros((2, len(items)), np.float32)
        batch = Candidates(starts, items, logits, log_likelihoods, np.ones(len(items), np.float32))
        if self.prior is not None:
            self._fill_logits(conversations, batch, positions, opening_sizes)
        if self.score_term is not None:
            self.score_term(conversations, batch)
        if rules.prune_rejected and not rules.allowed_errors:
            return batch
        return self.weigh_answers(conversations, batch)

    def weigh_answers(self, conversations: Conversations, batch: Candidates) -> Candidates:
        """`batch`, whose arrays are overwritten, with the likelihoods of the answers of `conversations`."""
        model = self.get_answer_model(conversations)
        if model is None:
            return batch
        index = self.dataset.catalogue.index
        _weigh_answers(index, conversations.rules.layout, conversations.rows, model.log_ratios, batch)
        return Candidates(batch.starts, *(field[: batch.starts[-1]] for field in batch[1:]))

    def compute_belief(self, conversations: Conversations, index: int = 0) -> Belief:
        """The normalised posterior of conversation `index`."""
        return normalize_candidates(self.compute_candidates(conversations[index]), 0)

    def _fill_logits(
        self, conversations: Conversations, batch: Candidates, positions: np.ndarray, opening_sizes: np.ndarray
    ) -> None:
        is_opening = conversations.field("accepted_turn")[:, :MAX_OPENING] == 0
        openings = np.where(is_opening, conversations.field("accepted")[:, :MAX_OPENING], -1)
        keys = np.column_stack([conversations.user, openings])
        opening_lengths = is_opening.sum(axis=1).tolist()
        starts = batch.starts.tolist()
        for row, user in enumerate(conversations.user.tolist()):
            entries = slice(starts[row], starts[row + 1])
            count = entries.stop - entries.start
            if not count:
                continue
            if opening_sizes[row] > max(LARGE_OPENING, 2 * count):
                batch.logits[entries] = self._compute_logits(user, opening_lengths[row], batch.items[entries])
                continue
            key = keys[row].tobytes()
            with self._cache_lock:
                logits = self._cache.get(key)
            if logits is None:
                layout = conversations.rules.layout
                items = _list_opening_items(self.dataset.catalogue.index, layout, conversations.rows[row])
                logits = self._compute_logits(user, opening_lengths[row], items)
                with self._cache_lock:
                    self._cache[key] = logits
            batch.logits[entries] = logits.take(positions[entries])

    def _compute_logits(self, user: int, opening_length: int, items: np.ndarray) -> np.ndarray:
        """The prior, times the probability of the opening: about 1 / degree for each of its attributes."""
        prior: Any = self.prior
        if hasattr(prior, "compute_user_logits"):  # a built-in prior's thread-safe path for one user's sorted items
            logits = prior.compute_user_logits(user, items)
        else:
            logits = compute_checked_logits(prior, np.full(len(items), user), items)
        if exponent := opening_length - getattr(prior, "includes_opening", False):
            logits = logits - exponent * self._log_degrees[items]
        return logits.astype(np.float32, copy=False)


def normalize_candidates(batch: Candidates, row: int) -> Belief:
    """The posterior of conversation `row` of a `batch` that is not a sample."""
    entries = slice(batch.starts[row], batch.starts[row + 1])
    logits = batch.logits[entries]
    if not len(logits):
        return Belief(batch.items[entries], np.zeros(0))
    scores = np.maximum(logits - logits.max(), MIN_LOGIT).astype(np.float64)
    scores += batch.log_likelihoods[entries]
    scores -= scores.max()
    probabilities = np.exp(np.maximum(scores, -200, out=scores), out=scores)
    probabilities /= probabilities.sum()
    return Belief(batch.items[entries], probabilities)
