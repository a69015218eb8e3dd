"""Turns built link by link from public states. The `"choice"` environments and `PolicyAgent` share this."""

from typing import Any, NamedTuple

import numpy as np

from mtamcr_env.compiled import BoundKernel, copy_array, int64, noalloc_kernel, partition_batch, search_sorted, uint64
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.envs import shortlists
from mtamcr_env.envs.shortlists import (
    ANSWERED,
    CACHE_SIZE,
    CHAIN_OPTION,
    FIELDS,
    LINK_COUNT,
    LINKED,
    NOT_CACHED,
    READY,
    SEND,
    SHORTLIST,
    STATUS,
    Samples,
    Scratch,
    TurnBuilderState,
)
from mtamcr_env.errors import MtamcrError
from mtamcr_env.inference.history_prior import HistoryScorer, Scorer
from mtamcr_env.inference.likelihood import write_log_likelihoods
from mtamcr_env.inference.priors import MIN_WEIGHT, ItemPrior, ScorerPrior, compute_checked_logits
from mtamcr_env.inference.simd import BLOCK_SIZE
from mtamcr_env.rules import candidates, state
from mtamcr_env.rules.blocks import AttributeBlocks, get_attribute_blocks
from mtamcr_env.rules.settings import ASK, RECOMMEND, StateLayout
from mtamcr_env.threads import map_in_threads

MAX_CACHED_CANDIDATES = 2**28  # over all conversations, at 8 bytes each; those that do not fit are scored each turn
SCORER_BATCH = 2**16  # a call of the scorer takes no more conversations once it has this many candidates

# Without an `AnswerModel`, the factor for each contradicted answer: if answers can be wrong, and if not.
CONTRADICTION_FACTOR = 0.1
DISPROOF_FACTOR = 1e-6
UNIT_LOG_RATIOS = np.array([[1, -1, 0]], np.float32)  # with these, a log-likelihood is minus the contradictions
FACTOR_COUNT = 400  # the last power of either factor is 0


class CandidateCache(NamedTuple):
    """Each conversation's candidates and their prior weights, of shape (n, capacity)."""

    items: np.ndarray
    weights: np.ndarray


class ScorerBatch(NamedTuple):
    """Segment `i`, `starts[i]:starts[i + 1]` of `items` and `weights`, belongs to conversation `env_indices[i]`."""

    env_indices: np.ndarray
    users: np.ndarray
    starts: np.ndarray
    items: np.ndarray
    weights: np.ndarray


class AnswerWeighting(NamedTuple):
    """How answers weigh the candidates that contradict them, and one thread's space for it."""

    log_ratios: np.ndarray
    factors: np.ndarray  # by the number of contradictions; empty if `log_ratios` are an `AnswerModel`'s
    scratch_set: np.ndarray
    posterior: np.ndarray


@noalloc_kernel
def _weigh_answers(
    index: CatalogueIndex,
    layout: StateLayout,
    row: np.ndarray,
    weighting: AnswerWeighting,
    items: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write `weights` times the likelihood of the answers to `weighting.posterior`."""
    posterior = weighting.posterior[: len(items)]
    write_log_likelihoods(index, layout, row, weighting.log_ratios, items, posterior, weighting.scratch_set)
    for position in range(len(items)):
        if len(weighting.factors):
            factor = weighting.factors[min(int64(-posterior[position]), FACTOR_COUNT - 1)]
        else:
            factor = np.float64(np.exp(posterior[position]))
        posterior[position] = weights[position] * factor


@noalloc_kernel
def _keep_candidates(items: np.ndarray, weights: np.ndarray, bits: np.ndarray) -> int:
    """Move the entries whose item is in `bits` to the front, and return their number."""
    size = 0
    for position in range(len(items)):
        item = items[position]
        items[uint64(size)] = item
        weights[uint64(size)] = weights[position]
        size += candidates.contains(bits, int64(item))
    return size


@noalloc_kernel
def _remove_items(items: np.ndarray, weights: np.ndarray, removed: np.ndarray) -> int:
    """Delete the distinct items `removed` from the sorted entries, which hold them all, and return the new size."""
    start = 0
    previous = -1
    for removed_count in range(len(removed) + 1):
        smallest = 2**32
        for position in range(len(removed)):
            if previous < removed[position] < smallest:
                smallest = removed[position]
        stop = start + search_sorted(items[start:], smallest)
        if removed_count:
            copy_array(items[start:stop], items[start - removed_count :])
            copy_array(weights[start:stop], weights[start - removed_count :])
        start = stop + 1
        previous = smallest
    return len(items) - len(removed)


@noalloc_kernel
def _update_shortlists(
    index: CatalogueIndex,
    blocks: AttributeBlocks,
    layout: StateLayout,
    rows: np.ndarray,
    candidate_sets: np.ndarray,
    builder: TurnBuilderState,
    samples: Samples,
    cache: CandidateCache,
    scratch: Scratch,
    batch: ScorerBatch,
    weighting: AnswerWeighting | None,
    start: int,
    stop: int,
    scored_count: int,
) -> int:
    """Update conversations `start` to `stop` from `cache` and from the first `scored_count` segments of `batch`.

    Returns:
        The number of segments that it has put in `batch` for the caller to score, or 0 if all are `READY`.
    """
    segment = 0
    for env_index in range(start, stop):
        counters = builder.counters[env_index]
        if counters[STATUS] == READY:
            continue
        if counters[STATUS] == LINKED:
            shortlists.update_gains(blocks, builder, samples, scratch, env_index)
        else:
            items = cache.items[env_index]
            weights = cache.weights[env_index]
            size = counters[CACHE_SIZE]
            if segment < scored_count and batch.env_indices[segment] == env_index:
                size = batch.starts[segment + 1] - batch.starts[segment]
                items = batch.items[batch.starts[segment] : batch.starts[segment + 1]]
                weights = batch.weights[batch.starts[segment] : batch.starts[segment + 1]]
                segment += 1
                if size <= cache.items.shape[1]:
                    copy_array(items, cache.items[env_index])
                    copy_array(weights, cache.weights[env_index])
                    counters[CACHE_SIZE] = size
            elif size == NOT_CACHED:
                continue
            elif counters[CHAIN_OPTION] == RECOMMEND:
                size = _remove_items(items[:size], weights[:size], builder.chain[env_index][: counters[LINK_COUNT]])
                counters[CACHE_SIZE] = size
            else:
                size = _keep_candidates(items[:size], weights[:size], candidate_sets[env_index])
                counters[CACHE_SIZE] = size
            row = rows[env_index]
            shortlists.clear_turn(layout, row, builder, env_index)
            if size == 0:
                counters[STATUS] = READY
                continue
            if weighting is not None:
                _weigh_answers(index, layout, row, weighting, items[:size], weights)
                weights = weighting.posterior
            shortlists.rank_candidates(
                blocks, layout, row, builder, samples, scratch, env_index, items[:size], weights[:size]
            )
        shortlists.offer_attributes(builder, env_index, scratch.gains, scratch.masses[:SHORTLIST])
        counters[STATUS] = READY

    segment = 0
    for env_index in range(start, stop):
        if builder.counters[env_index, STATUS] != READY and batch.starts[segment] < SCORER_BATCH:
            size = candidates.write_members(candidate_sets[env_index], batch.items[batch.starts[segment] :])
            batch.env_indices[segment] = env_index
            batch.users[segment] = rows[env_index, state.USER]
            batch.starts[segment + 1] = batch.starts[segment] + size
            segment += 1
    return segment


@noalloc_kernel
def _end_turns(
    layout: StateLayout, rows: np.ndarray, builder: TurnBuilderState, mask: np.ndarray, done: np.ndarray
) -> None:
    for env_index in range(len(mask)):
        if done[env_index]:
            shortlists.clear_turn(layout, rows[env_index], builder, env_index)
        elif mask[env_index]:
            builder.counters[env_index, STATUS] = ANSWERED


class TurnBuilder:
    """The shortlists and the chain so far of each conversation. Kernels do the heavy work in `update`.

    Args:
        conversations: The public states.
        scorer: From `resolve_scorer`.
        candidate_sets: Given by an owner that updates them and `conversations` in place between turns. The weights of
            the candidates are then cached. With None, the builder serves one turn.
    """

    def __init__(
        self, conversations: Conversations, scorer: Scorer | ItemPrior, candidate_sets: np.ndarray | None = None
    ) -> None:
        self.conversations = conversations
        self.scorer = scorer
        self._has_cache = candidate_sets is not None
        self._candidate_sets = conversations.compute_candidate_sets() if candidate_sets is None else candidate_sets
        if conversations.item_mask is not None:
            packed = np.packbits(conversations.item_mask, bitorder="little")
            self._candidate_sets.view(np.uint8)[:, : len(packed)] &= packed
        self._state, self._samples = shortlists.allocate_state(conversations.rules, len(conversations))
        self._is_stale = False
        self._allocate_workspaces()
        if candidate_sets is None:
            self.begin(np.ones(len(conversations), bool))

    def _allocate_workspaces(self) -> None:
        conversations = self.conversations
        catalogue = conversations.catalogue
        count = len(conversations)
        capacity = min(catalogue.n_items, MAX_CACHED_CANDIDATES // max(count, 1)) if self._has_cache else 0
        cache = CandidateCache(
            np.empty((count, capacity), np.uint32), np.empty((count, capacity + BLOCK_SIZE), np.float32)
        )
        self._state.counters[:, CACHE_SIZE] = NOT_CACHED
        # Only the built-in scorer is known to be thread-safe.
        parts = partition_batch(count) if type(self.scorer) is HistoryScorer else [slice(0, count)]
        layout = conversations.rules.layout
        self._append_choices = BoundKernel(shortlists.append_choices, layout, self._state)
        self._end_turns = BoundKernel(_end_turns, layout, conversations.rows, self._state)
        shared = (catalogue.index, get_attribute_blocks(catalogue), layout, conversations.rows, self._candidate_sets)
        self._workspaces = []
        for part in parts:
            batch = ScorerBatch(
                env_indices=np.empty(count, np.int64),
                users=np.empty(count, np.int64),
                starts=np.zeros(count + 1, np.int64),
                items=np.empty(SCORER_BATCH + catalogue.n_items, np.uint32),
                weights=np.empty(SCORER_BATCH + catalogue.n_items + BLOCK_SIZE, np.float32),
            )
            scratch = shortlists.allocate_scratch(catalogue, conversations.rules)
            bounds = (part.start, part.stop)
            arguments = (*shared, self._state, self._samples, cache, scratch, batch, self._create_weighting(), *bounds)
            self._workspaces.append((batch, BoundKernel(_update_shortlists, *arguments)))

    def _create_weighting(self) -> AnswerWeighting | None:
        """None if no candidate can contradict an answer."""
        rules = self.conversations.rules
        if rules.prune_rejected and not rules.allowed_errors:
            return None
        catalogue = self.conversations.catalogue
        log_ratios = UNIT_LOG_RATIOS
        factors = (CONTRADICTION_FACTOR if rules.allowed_errors else DISPROOF_FACTOR) ** np.arange(float(FACTOR_COUNT))
        if (model := self.conversations.answer_model) is not None:
            model.check_size(catalogue.n_attributes)
            log_ratios = model.log_ratios
            factors = np.zeros(0)
        scratch_set = candidates.allocate_item_sets(catalogue.n_items, 1)[0]
        return AnswerWeighting(log_ratios, factors, scratch_set, np.empty(catalogue.n_items + BLOCK_SIZE, np.float32))

    def begin(self, mask: np.ndarray) -> None:
        """Start the first turn of the conversations in the bool `mask`."""
        self._state.counters[mask] = _NEW_COUNTERS
        self._is_stale = True

    def end_turns(self, mask: np.ndarray, done: np.ndarray) -> None:
        """Note that the chains in `mask` were answered. Those in `done` ended their conversation."""
        self._end_turns(mask, done)
        self._is_stale = True

    def append_choices(self, active: np.ndarray, actions: Any) -> tuple[int, np.ndarray, np.ndarray]:
        """Take one of `actions`, of shape (n,), in each conversation of the bool mask `active`.

        Returns:
            The number of chains to send, their bool mask, and the bool mask of the actions that were masked.
        """
        self.update()
        sending = np.empty(len(active), bool)
        masked = np.empty(len(active), bool)
        array = validate_actions(actions, len(active))
        sending_count, linked_count = self._append_choices(active, array, sending, masked)
        if sending_count < 0:
            raise make_action_error(actions, len(active))
        self._is_stale = linked_count > 0
        return sending_count, sending, masked

    def get_turns(self) -> tuple[np.ndarray, np.ndarray]:
        """The option of each chain, which is `ASK` for an empty one, and the chains themselves, not copied."""
        return np.maximum(self._state.counters[:, CHAIN_OPTION], ASK), self._state.chain

    def update(self) -> None:
        """Bring the shortlists up to date. If the scorer raises, the next call tries again."""
        if self._is_stale:
            map_in_threads(self._update_part, self._workspaces)
            self._is_stale = False

    def _update_part(self, workspace: tuple[ScorerBatch, BoundKernel]) -> None:
        batch, update_shortlists = workspace
        count = 0
        while count := update_shortlists(count):
            size = batch.starts[count]
            self._write_weights(
                batch.users[:count], batch.starts[: count + 1], batch.items[:size], batch.weights[:size]
            )

    def _write_weights(self, users: np.ndarray, starts: np.ndarray, items: np.ndarray, weights: np.ndarray) -> None:
        """Write the prior of each segment's items, times the probability of the opening."""
        scorer = self.scorer
        if type(scorer) is HistoryScorer:
            scorer.write_segment_logits(users, starts, items, weights)
            np.exp(weights, out=weights)
            return
        if not len(items):
            return
        sizes = np.diff(starts)
        pair_users = np.repeat(users.astype(np.int32), sizes)
        if not isinstance(scorer, ItemPrior) or isinstance(scorer, HistoryScorer):
            weights[:] = ScorerPrior(scorer).compute_weights(pair_users, items.astype(np.int32))
            return
        logits = compute_checked_logits(scorer, pair_users, items)
        if not getattr(scorer, "includes_opening", False):
            item_starts = self.conversations.catalogue.index.item_starts
            logits -= np.log(np.maximum(item_starts[items + 1] - item_starts[items], 1))
        logits -= np.repeat(np.maximum.reduceat(logits, starts[:-1][sizes > 0]), sizes[sizes > 0])
        weights[:] = np.maximum(np.exp(logits), MIN_WEIGHT)

    def observe(self, rows: Any) -> dict[str, np.ndarray]:
        """The observations of the conversations that `rows` indexes, in new arrays, as of the last `update`."""
        features = self._state.features[rows].copy()
        observation = {name: features[..., columns] for name, columns in FIELDS.items()}
        observation["action_mask"] = self._state.mask[rows].copy()
        return observation

    def get_action_masks(self) -> np.ndarray:
        """Which actions are open, as bool of shape (n, 21)."""
        self.update()
        return self._state.mask.astype(bool)

    def get_shortlist_ids(self) -> np.ndarray:
        """The catalogue id behind each action but "send", or -1; int64 of shape (n, 20)."""
        self.update()
        ids = np.empty((len(self.conversations), SEND), np.int64)
        shortlists.write_shortlist_ids(self._state.reserve, self._state.offered, self._state.mask, ids)
        return ids

    def __getstate__(self) -> dict[str, Any]:
        """A copy has an empty cache, and scores its candidates again."""
        return {
            name: value
            for name, value in vars(self).items()
            if name != "_workspaces" and not isinstance(value, BoundKernel)
        }

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._allocate_workspaces()


_NEW_COUNTERS = np.zeros(CACHE_SIZE + 1, np.int64)
_NEW_COUNTERS[[STATUS, CACHE_SIZE]] = ANSWERED, NOT_CACHED


def make_action_error(actions: Any, count: int) -> MtamcrError:
    return MtamcrError(
        f"With actions='choice', each of the {count} conversation(s) takes one integer from 0 to {SEND}, "
        f"not {actions!r:.200}. Whole turns need actions='turn'."
    )


def validate_actions(actions: Any, count: int) -> np.ndarray:
    """`actions` as int64 of shape (`count`,). Their range is checked when they are taken."""
    array = np.asarray(actions)
    if array.shape != (count,) or array.dtype.kind not in "iu":
        raise make_action_error(actions, count)
    return array.astype(np.int64)
