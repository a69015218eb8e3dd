"""Simulated users: their openings, their answers to questions and lists, and whether they leave."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from mtamcr_env.compiled import hash_uniform, noalloc_kernel
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.errors import MtamcrError, check_name, check_range
from mtamcr_env.extras import import_user_class
from mtamcr_env.rules import state
from mtamcr_env.rules.settings import ACCEPTED, REJECTED, SKIPPED

LEAVING_STREAM = -3  # for `UserContext.draw_uniform`; attributes are the streams from 0, and the sampler has -1 and -2


@noalloc_kernel
def _hash_keys(keys: np.ndarray, streams: np.ndarray, numbers: np.ndarray) -> None:
    for position in range(len(keys)):
        numbers[position] = hash_uniform(keys[position], streams[position])


def draw_uniform(keys: np.ndarray, streams: ArrayLike) -> np.ndarray:
    """A number in [0, 1) for each of the int64 `keys`, determined by it and its entry of the integer `streams`."""
    numbers = np.empty(len(keys))
    _hash_keys(keys, np.full(len(keys), streams, np.int64), numbers)
    return numbers


class UserContext(NamedTuple):
    """What the users of n conversations know.

    Attributes:
        dataset: The catalogue and its names.
        conversations: A copy of the public states.
        user: The user ids, also where the agent sees them as anonymous; int64 of shape (n,).
        targets: The acceptable items, int64 of shape (n, 2). Both columns are equal unless `target_count` is 2.
        key: The random seed of each conversation, int64 of shape (n,).
    """

    dataset: Dataset
    conversations: Conversations
    user: np.ndarray
    targets: np.ndarray
    key: np.ndarray

    def draw_uniform(self, stream: ArrayLike) -> np.ndarray:
        """Numbers in [0, 1) of shape (n,), determined by the conversation and `stream`: the same for every agent."""
        return draw_uniform(self.key, stream)

    def count_choices(self) -> np.ndarray:
        """The attributes and items shown so far in each conversation, without the opening; shape (n,)."""
        return self.conversations.rows[:, state.LENGTHS : state.HEADER].sum(axis=1) - 1


class Questions(NamedTuple):
    """The q questions of one step. Each array has shape (q,).

    Attributes:
        user: The user who is asked.
        target: That user's first target.
        attribute: The attribute that is asked.
        truth: Whether a target has the attribute.
        luck: Uniform in [0, 1), determined by the conversation and the attribute.
        context: The conversations that are asked, before this turn.
        conversation_index: The row of `context` that each question belongs to.
    """

    user: np.ndarray
    target: np.ndarray
    attribute: np.ndarray
    truth: np.ndarray
    luck: np.ndarray
    context: UserContext
    conversation_index: np.ndarray


@runtime_checkable
class SimulatedUser(Protocol):
    """The user's side of a batch of conversations. These members are optional:

    - `choose_opening(context)`: one attribute of each first target, shape (n,). `context.conversations` holds the
      default, which is uniformly drawn.
    - `answer_list(context, items)`: the position of the accepted item in each list, or -1, shape (n,). `items` has
      shape (n, width), padded with -1. By default a user accepts the first target in the list.
    - `decide_leaving(context)`: after an unsuccessful turn, whether each user leaves, bool of shape (n,).
    - `target_count`: 2 for two acceptable items in each conversation.
    """

    @property
    def errs(self) -> bool:
        """Whether an answer can be wrong about a target. If so, answers no longer remove candidates."""
        ...

    def answer(self, questions: Questions) -> np.ndarray:
        """`ACCEPTED`, `REJECTED` or `SKIPPED` for each question."""
        ...


@dataclass(frozen=True)
class TruthfulUser:
    """Answers every question correctly."""

    errs: ClassVar[bool] = False

    def answer(self, questions: Questions) -> np.ndarray:
        return np.where(questions.truth, ACCEPTED, REJECTED)


@dataclass(frozen=True)
class _ImperfectUser:
    rate: float

    def __post_init__(self) -> None:
        check_range("The simulated user's rate", self.rate, 0, 1)


class SkippingUser(_ImperfectUser):
    """Says "don't know" to a share `rate` of the questions."""

    errs = False

    def answer(self, questions: Questions) -> np.ndarray:
        return np.where(questions.luck < self.rate, SKIPPED, TruthfulUser().answer(questions))


class ErringUser(_ImperfectUser):
    """Answers a share `rate` of the questions wrongly."""

    @property
    def errs(self) -> bool:
        return self.rate > 0

    def answer(self, questions: Questions) -> np.ndarray:
        return np.where(questions.truth != (questions.luck < self.rate), ACCEPTED, REJECTED)


@dataclass(frozen=True)
class HumanUser:
    """Skips questions, and denies a true attribute more often than it affirms a false one.

    Attributes:
        skip: The probability that a question is skipped.
        false_no: Among answered questions, the probability of no for an attribute that the target has.
        false_yes: Among answered questions, the probability of yes for an attribute that the target lacks.
    """

    skip: float = 0.13
    false_no: float = 0.15
    false_yes: float = 0.08

    def __post_init__(self) -> None:
        for name in ("skip", "false_no", "false_yes"):
            check_range(name, getattr(self, name), 0, 1)

    @property
    def errs(self) -> bool:
        return self.false_no > 0 or self.false_yes > 0

    def answer(self, questions: Questions) -> np.ndarray:
        error_rate = np.where(questions.truth, self.false_no, self.false_yes)
        wrong = questions.luck < self.skip + (1 - self.skip) * error_rate
        return np.where(questions.luck < self.skip, SKIPPED, np.where(questions.truth != wrong, ACCEPTED, REJECTED))


class MultiTargetUser(TruthfulUser):
    """Has two acceptable items: opens with an attribute of both, says yes if either has one, and accepts either."""

    errs = True  # a yes can be wrong about one of the targets
    target_count = 2


@dataclass(frozen=True)
class AbandoningUser(TruthfulUser):
    """Answers correctly, and is still present after c choices with probability 2 ** -((c / `median_choices`) ** 2)."""

    median_choices: float

    def __post_init__(self) -> None:
        check_range("The simulated user's median number of choices", self.median_choices, 1, 10**6)

    def decide_leaving(self, context: UserContext) -> np.ndarray:
        survival = 0.5 ** np.square(context.count_choices() / self.median_choices)
        return context.draw_uniform(LEAVING_STREAM) >= survival


_PLAIN_USERS: dict[str, Callable[[], SimulatedUser]] = {
    "truthful": TruthfulUser,
    "human": HumanUser,
    "multi-target": MultiTargetUser,
}
_PARAMETRIZED_USERS: dict[str, tuple[Callable[[float], SimulatedUser], float]] = {
    "skip": (SkippingUser, 0.1),
    "wrong": (ErringUser, 0.1),
    "abandon": (AbandoningUser, 30),
}
USER_NAMES = (*_PLAIN_USERS, "skip:RATE", "wrong:RATE", "abandon:N", "module:Class")


def is_import_path(name: str) -> bool:
    """Whether `resolve_user(name)` would import a module."""
    module, _, member = name.partition(":")
    return module not in _PLAIN_USERS | _PARAMETRIZED_USERS and member.replace(".", "_").isidentifier()


def _import_user(name: str) -> SimulatedUser:
    user_type = import_user_class(name, "simulated user")
    try:
        return resolve_user(user_type())
    except TypeError as error:
        raise MtamcrError(f"The simulated user {name!r} is built with no arguments: {error}.") from error


def resolve_user(user: SimulatedUser | str) -> SimulatedUser:
    """`user` itself, or the simulated user of that name in `USER_NAMES`. `module:Class` is built as `Class()`."""
    if not isinstance(user, str):
        if isinstance(user, type) or not isinstance(user, SimulatedUser):
            raise MtamcrError(f"A simulated user is a name, or an object with `errs` and `answer`, not {user!r}.")
        return user
    if user in _PLAIN_USERS:
        return _PLAIN_USERS[user]()
    if is_import_path(user):
        return _import_user(user)
    kind, _, parameter = user.partition(":")
    if kind not in _PARAMETRIZED_USERS:
        check_name("simulated user", user, USER_NAMES)
    user_type, example = _PARAMETRIZED_USERS[kind]
    try:
        value = float(parameter)
    except ValueError:
        raise MtamcrError(f"The simulated user {user!r} needs a number, as in {kind}:{example}.") from None
    return user_type(value)
