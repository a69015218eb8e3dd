"""A batch of conversations with simulated users. Only this class and its sampler hold the targets."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mtamcr_env.compiled import BoundKernel, noalloc_kernel
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.data.loading import DatasetLike, load_dataset
from mtamcr_env.errors import MtamcrError, check_range
from mtamcr_env.rules import candidates, state
from mtamcr_env.rules.rewards import Rewards, RewardsLike, compute_lowest_turn_reward, compute_reward, resolve_rewards
from mtamcr_env.rules.settings import (
    ACCEPTED,
    ANONYMOUS_USER,
    ANY_NUMBER,
    ASK,
    NO_ANSWER,
    RECOMMEND,
    REJECTED,
    SKIPPED,
    Rules,
    StateLayout,
)
from mtamcr_env.simulation.episodes import KEY, OPENING, SECOND_TARGET, TARGET, USER, EpisodeSampler
from mtamcr_env.users import Questions, SimulatedUser, TruthfulUser, UserContext, draw_uniform, resolve_user


class TurnResult(NamedTuple):
    """What one call of `Simulator.play` did, in new arrays with one row for each environment."""

    options: np.ndarray
    choices: np.ndarray  # those that were legal, padded with -1
    answers: np.ndarray  # NO_ANSWER for padding, and for items below the accepted one
    illegal: np.ndarray
    reward: np.ndarray
    reward_parts: np.ndarray  # one for each choice, then the turn's own
    rank: np.ndarray
    done: np.ndarray
    abandoned: np.ndarray

    @classmethod
    def allocate(cls, options: np.ndarray, width: int) -> TurnResult:
        """The result of sending no turn in any of `len(options)` environments."""
        count = len(options)
        choices = np.empty((count, width), np.int64)
        choices.fill(-1)
        return cls(
            options,
            choices,
            answers=choices.copy(),
            illegal=np.zeros(count, np.int64),
            reward=np.zeros(count),
            reward_parts=np.zeros((count, width + 1)),
            rank=np.zeros(count, np.int64),
            done=np.zeros(count, bool),
            abandoned=np.zeros(count, bool),
        )


@noalloc_kernel
def _begin_conversations(
    index: CatalogueIndex,
    layout: StateLayout,
    rows: np.ndarray,
    candidate_sets: np.ndarray,
    specs: np.ndarray,
    anonymous: bool,
    mask: np.ndarray,
) -> None:
    for env_index in range(len(mask)):
        if mask[env_index]:
            spec = specs[env_index]
            user = ANONYMOUS_USER if anonymous else spec[USER]
            state.begin(layout, rows[env_index], user, spec[OPENING : OPENING + 1])
            candidates.fill_item_set(candidate_sets[env_index], index.n_items)
            candidates.narrow_set(index, candidate_sets[env_index], spec[OPENING], ACCEPTED)


@noalloc_kernel
def _compute_true_answers(
    index: CatalogueIndex,
    layout: StateLayout,
    rows: np.ndarray,
    candidate_sets: np.ndarray,
    specs: np.ndarray,
    mask: np.ndarray,
    options: np.ndarray,
    proposed: np.ndarray,
    choices: np.ndarray,
    answers: np.ndarray,
    illegal: np.ndarray,
) -> None:
    """Write the legal `choices` among the `proposed`, their true `answers`, and the number of `illegal` ones."""
    for env_index in range(len(mask)):
        if not mask[env_index]:
            continue
        kept = choices[env_index]
        option = options[env_index]
        illegal[env_index] = candidates.filter_legal_choices(
            index, layout, rows[env_index], candidate_sets[env_index], option, proposed[env_index], kept
        )
        for position in range(len(kept)):
            if kept[position] < 0:
                break
            is_true = False
            for column in range(TARGET, SECOND_TARGET + 1):
                target = specs[env_index, column]
                is_true |= (
                    candidates.has_attribute(index, target, kept[position])
                    if option == ASK
                    else kept[position] == target
                )
            answers[env_index, position] = ACCEPTED if is_true else REJECTED
            if is_true and option != ASK:
                break


@noalloc_kernel
def _apply_turns(
    index: CatalogueIndex,
    layout: StateLayout,
    rows: np.ndarray,
    candidate_sets: np.ndarray,
    rewards: Rewards,
    forfeited_turn_reward: float,
    mask: np.ndarray,
    result: TurnResult,
) -> None:
    """Record the answered turns, narrow the candidates, and write the rewards and endings of `result`."""
    for env_index in range(len(mask)):
        if not mask[env_index]:
            continue
        option = result.options[env_index]
        choices = result.choices[env_index]
        answers = result.answers[env_index]
        rank = state.record_turn(layout, rows[env_index], option, choices, answers)
        for position in range(len(choices)):
            if option == ASK and candidates.is_binding(layout, answers[position]):
                candidates.narrow_set(index, candidate_sets[env_index], choices[position], answers[position])
            elif option != ASK and answers[position] == REJECTED:
                candidates.remove_item(candidate_sets[env_index], choices[position])
        turns_left = layout.max_turns - rows[env_index, state.TURN]
        failed = rank == 0 and (turns_left == 0 or result.abandoned[env_index])
        result.reward[env_index] = compute_reward(
            rewards, option, answers, rank, failed, turns_left * forfeited_turn_reward, result.reward_parts[env_index]
        )
        result.rank[env_index] = rank
        result.done[env_index] = failed or rank > 0


@noalloc_kernel
def _record_turns(
    layout: StateLayout, rows: np.ndarray, options: np.ndarray, choices: np.ndarray, answers: np.ndarray
) -> None:
    for row_index in range(len(rows)):
        state.record_turn(layout, rows[row_index], options[row_index], choices[row_index], answers[row_index])


def _validate_reply(reply: Any, count: int, low: int, high: Any, expected: str) -> np.ndarray:
    """A simulated user's `reply`, which must be `count` integers from `low` to `high`."""
    array = np.asarray(reply)
    if array.shape != (count,) or array.dtype.kind not in "iu" or ((array < low) | (array > high)).any():
        raise MtamcrError(f"A simulated user must return {expected}; got {reply!r:.100}.")
    return array.astype(np.int64)


class Simulator:
    """`env_count` conversations. Its keyword arguments are the settings of every environment.

    Attributes:
        conversations: The public states, which are updated in place.
        candidate_sets: Their candidate items as bitsets, likewise.
    """

    def __init__(
        self,
        env_count: int,
        dataset: DatasetLike | None = None,
        *,
        split: str = "train",
        shard: tuple[int, int] | None = None,
        pairs: Any = None,
        max_attributes: int = 3,
        max_items: int = 10,
        max_turns: int = 15,
        prune_rejected: bool = True,
        rewards: RewardsLike = "cochpl",
        simulated_user: SimulatedUser | str = "truthful",
        anonymous: bool = False,
        strict: bool = False,
    ) -> None:
        if dataset is None:
            raise MtamcrError("Pass dataset=: a built-in name such as 'demo', or the directory of an import.")
        check_range("num_envs", env_count, 1, 2**16, whole=True)
        if not isinstance(anonymous, bool):
            raise MtamcrError(f"anonymous must be True or False, not {anonymous!r}.")
        self.user: Any = resolve_user(simulated_user)
        target_count = getattr(self.user, "target_count", 1)
        check_range("The simulated user's target_count", target_count, 1, 2, whole=True)
        allowed_errors = ANY_NUMBER if self.user.errs or target_count > 1 else 0
        self.rules = Rules(max_attributes, max_items, max_turns, prune_rejected, allowed_errors)
        self.dataset = load_dataset(dataset)
        self.rewards = resolve_rewards(rewards, self.dataset.name, self.rules)
        self.split = split
        self.anonymous = anonymous
        self.strict = strict
        self.sampler = EpisodeSampler(self.dataset, split, env_count, shard, pairs, two_targets=target_count > 1)
        rows = state.allocate_rows(self.rules.layout, env_count)
        self.conversations = Conversations(self.dataset.catalogue, self.rules, rows)
        self.candidate_sets = candidates.allocate_item_sets(self.dataset.n_items, env_count)
        self._bind_kernels()
        self._is_truthful = getattr(self.user.answer, "__func__", None) is TruthfulUser.answer

    def _bind_kernels(self) -> None:
        shared = (self.dataset.catalogue.index, self.rules.layout, self.conversations.rows, self.candidate_sets)
        specs = self.sampler.episode_specs
        forfeited_turn_reward = compute_lowest_turn_reward(self.rewards, self.rules)
        self._begin_conversations = BoundKernel(_begin_conversations, *shared, specs, self.anonymous)
        self._compute_true_answers = BoundKernel(_compute_true_answers, *shared, specs)
        self._apply_turns = BoundKernel(_apply_turns, *shared, self.rewards, forfeited_turn_reward)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, BoundKernel)}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._bind_kernels()

    def begin(self, mask: np.ndarray, options: Mapping[str, int] | None = None) -> None:
        """Start the next conversation in the environments that the bool `mask` selects, with the reset `options`."""
        self.sampler.sample_episodes(mask, options)
        self._begin_conversations(mask)
        if hasattr(self.user, "choose_opening") and not (options and "opening" in options):
            self._request_openings(mask)
            self._begin_conversations(mask)

    def play(self, mask: np.ndarray, options: np.ndarray, proposed: np.ndarray) -> TurnResult:
        """Send one turn in each environment that `mask` selects. If this raises, no conversation has changed.

        The arrays must be C-contiguous, and are not validated.

        Args:
            mask: bool of shape (env_count,). It must select no conversation that has ended.
            options: int64 of shape (env_count,).
            proposed: The choices, int64 of shape (env_count, rules.width), padded with -1.
        """
        result = TurnResult.allocate(options, proposed.shape[1])
        choices = result.choices
        self._compute_true_answers(mask, options, proposed, choices, result.answers, result.illegal)
        if self.strict and result.illegal.any():
            env_index = result.illegal.argmax()
            raise MtamcrError(
                f"Illegal choices: of {proposed[env_index][proposed[env_index] >= 0].tolist()}, only "
                f"{choices[env_index][choices[env_index] >= 0].tolist()} are candidates, new to the turn "
                f"and within its limit of {self.rules.limit(options[env_index])}."
            )
        if not self._is_truthful:
            self._request_answers(result)
        if hasattr(self.user, "answer_list"):
            self._request_list_answers(result)
        if hasattr(self.user, "decide_leaving"):
            self._request_leaving(mask, result)
        self._apply_turns(mask, result)
        return result

    def _build_context(self, mask: np.ndarray) -> UserContext:
        specs = self.sampler.episode_specs[mask]
        targets = specs[:, TARGET : SECOND_TARGET + 1]
        return UserContext(self.dataset, self.conversations[mask], specs[:, USER], targets, specs[:, KEY].copy())

    def _request_openings(self, mask: np.ndarray) -> None:
        targets = self.sampler.episode_specs[mask, TARGET]
        expected = "one attribute of each first target from choose_opening"
        reply = self.user.choose_opening(self._build_context(mask))
        openings = _validate_reply(reply, len(targets), 0, self.dataset.n_attributes - 1, expected)
        if not self.dataset.catalogue.matrix[targets, openings].all():
            raise MtamcrError(f"A simulated user must return {expected}; got {reply!r:.100}.")
        self.sampler.episode_specs[mask, OPENING] = openings

    def _request_answers(self, result: TurnResult) -> None:
        mask = (result.options == ASK) & (result.choices[:, 0] >= 0)
        if not np.count_nonzero(mask):
            return
        context = self._build_context(mask)
        asked = (result.choices >= 0) & mask[:, None]
        rows = np.nonzero(asked[mask])[0]
        attributes = result.choices[asked]
        truth = result.answers[asked] == ACCEPTED
        luck = draw_uniform(context.key[rows], attributes)
        questions = Questions(context.user[rows], context.targets[rows, 0], attributes, truth, luck, context, rows)
        expected = "ACCEPTED, REJECTED or SKIPPED for each question"
        answers = _validate_reply(self.user.answer(questions), len(truth), ACCEPTED, SKIPPED, expected)
        if not self.user.errs and ((answers != SKIPPED) & (answers != result.answers[asked])).any():
            raise MtamcrError("The simulated user gave a wrong answer, so its `errs` must be True.")
        result.answers[asked] = answers

    def _request_list_answers(self, result: TurnResult) -> None:
        mask = (result.options == RECOMMEND) & (result.choices[:, 0] >= 0)
        if not np.count_nonzero(mask):
            return
        lengths = (result.choices[mask] >= 0).sum(axis=1)
        reply = self.user.answer_list(self._build_context(mask), result.choices[mask])
        accepted = _validate_reply(
            reply, len(lengths), -1, lengths - 1, "a position in each list or -1 from answer_list"
        )
        positions = np.arange(self.rules.width)
        answers = np.where(positions < np.where(accepted < 0, lengths, accepted)[:, None], REJECTED, NO_ANSWER)
        answers[positions == accepted[:, None]] = ACCEPTED
        result.answers[mask] = answers

    def _request_leaving(self, mask: np.ndarray, result: TurnResult) -> None:
        found = (result.options == RECOMMEND) & (result.answers == ACCEPTED).any(axis=1)
        mask = mask & ~found & (self.conversations.turn + 1 < self.rules.max_turns)
        if not np.count_nonzero(mask):
            return
        context = self._build_context(mask)
        rows = context.conversations.rows
        _record_turns(self.rules.layout, rows, result.options[mask], result.choices[mask], result.answers[mask])
        leaving = np.asarray(self.user.decide_leaving(context)) + 0  # the sum converts booleans
        result.abandoned[mask] = _validate_reply(leaving, len(rows), 0, 1, "one bool for each user from decide_leaving")
