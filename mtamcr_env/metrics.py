"""SR@t, AT and hDCG, with 95% intervals and paired comparisons."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mtamcr_env.errors import MtamcrError, check_name, check_range

if TYPE_CHECKING:
    import pandas as pd

    from mtamcr_env.data.dataset import Names

METRICS = ("sr", "at", "hdcg")
Z_95 = 1.959964


def hdcg(turns: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """The hierarchical DCG of each conversation. Rank 0 is a failure."""
    this_turn = 1 / np.log2(np.maximum(turns, 1) + 1)
    next_turn = 1 / np.log2(turns + 2)
    return (rank > 0) * (next_turn + (this_turn - next_turn) / np.log2(np.maximum(rank, 1) + 1))


class Estimate(NamedTuple):
    """A mean and its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of_mean(cls, values: np.ndarray) -> Estimate:
        mean = float(values.mean())
        margin = float(Z_95 * values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0.0
        return cls(mean, mean - margin, mean + margin)

    @classmethod
    def of_share(cls, flags: np.ndarray) -> Estimate:
        """Wilson's interval, which keeps its coverage when nearly every conversation succeeds."""
        share = float(flags.mean())
        shrinkage = Z_95**2 / len(flags)
        margin = float(np.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4))
        low, high = ((share + shrinkage / 2 + sign * margin) / (1 + shrinkage) for sign in (-1, 1))
        return cls(share, min(max(low, 0.0), share), max(min(high, 1.0), share))


def format_conversation_list(dataset_fingerprint: str, split: str) -> str:
    """The value of `Results.conversation_list` for the conversations of `split`."""
    return f"{dataset_fingerprint}/{split}"


class ConversationLog(NamedTuple):
    """What `evaluate` recorded of n conversations.

    Attributes:
        names: The dataset's names.
        episodes: The user, the target and the opening of each, int64 of shape (n, 3).
        returns: The sum of each one's rewards, float64 of shape (n,).
        starts: Conversation i has the turns `starts[i]:starts[i + 1]` of the next three arrays.
        options, choices, answers: For each turn, as in `info`.
    """

    names: Names
    episodes: np.ndarray
    returns: np.ndarray
    starts: np.ndarray
    options: np.ndarray
    choices: np.ndarray
    answers: np.ndarray


@dataclass(frozen=True, eq=False)
class Results:
    """How each of n conversations ended, in the order of their list.

    Attributes:
        turns: The turn of the success, or `max_turns` for a failure; shape (n,).
        rank: The target's rank in the last list, from 1, or 0 for a failure; shape (n,).
        max_turns: The limit of the rules.
        play: The mean chain lengths, and the number of illegal choices.
        conversation_list: Which list was played, from `format_conversation_list`.
        log: The conversations themselves, for `to_frame` and `replay`.
    """

    turns: np.ndarray
    rank: np.ndarray
    max_turns: int
    play: dict[str, float] = field(default_factory=dict)
    conversation_list: str | None = None
    log: ConversationLog | None = field(default=None, repr=False)

    def values(self, metric: str) -> np.ndarray:
        """`metric`, one of `METRICS`, for each conversation."""
        check_name("metric", metric, METRICS)
        if metric == "hdcg":
            return hdcg(self.turns, self.rank)
        return (self.rank > 0 if metric == "sr" else self.turns).astype(float)

    def estimate(self, metric: str) -> Estimate:
        return (Estimate.of_share if metric == "sr" else Estimate.of_mean)(self.values(metric))

    @property
    def sr(self) -> float:
        return self.estimate("sr").mean

    @property
    def at(self) -> float:
        return self.estimate("at").mean

    @property
    def hdcg(self) -> float:
        return self.estimate("hdcg").mean

    def success_by_turn(self) -> np.ndarray:
        """SR@1 to SR@T."""
        return np.bincount(self.turns[self.rank > 0], minlength=self.max_turns + 1)[1:].cumsum() / len(self.turns)

    def minus(self, other: Results, metric: str = "at") -> Estimate:
        """The paired difference in `metric` from `other`, which must hold the same conversations."""
        lists = [
            f"{len(results.turns):,} of {results.conversation_list or 'an unknown list'}" for results in (self, other)
        ]
        refusal = "A paired comparison needs both agents evaluated on the same conversations"
        if lists[0] != lists[1]:
            raise MtamcrError(f"{refusal}; got {lists[0]} and {lists[1]}.")
        if self.log and other.log and not np.array_equal(self.log.episodes, other.log.episodes):
            raise MtamcrError(f"{refusal}; their users, targets or openings differ.")
        return Estimate.of_mean(self.values(metric) - other.values(metric))

    def _get_log(self) -> ConversationLog:
        if self.log is None:
            raise MtamcrError("These results hold no conversations. Only those that `evaluate` returns do.")
        return self.log

    def to_frame(self) -> pd.DataFrame:
        """One row for each conversation, with the columns user, target, opening, turns, rank and return."""
        import pandas as pd

        log = self._get_log()
        columns = dict(zip(("user", "target", "opening"), log.episodes.T, strict=True))
        return pd.DataFrame(columns | {"turns": self.turns, "rank": self.rank, "return": log.returns})

    def replay(self, index: int) -> str:
        """Conversation `index` as a dialogue, in the dataset's names."""
        from mtamcr_env.simulation.transcripts import build_exchange, format_transcript

        log = self._get_log()
        check_range("index", index, 0, len(self.turns) - 1, whole=True)
        turns = slice(log.starts[index], log.starts[index + 1])
        exchanges = list(map(build_exchange, log.options[turns], log.choices[turns], log.answers[turns], strict=True))
        user, target, opening = log.episodes[index].tolist()
        abandoned = not self.rank[index] and len(exchanges) < self.max_turns
        return "\n".join(format_transcript(log.names, user, target, opening, exchanges, done=True, abandoned=abandoned))

    def summary(self) -> dict[str, Any]:
        estimates = {metric: self.estimate(metric) for metric in METRICS}
        return {
            **{metric: estimate.mean for metric, estimate in estimates.items()},
            "episodes": len(self.turns),
            **{f"{metric}_interval": [estimate.low, estimate.high] for metric, estimate in estimates.items()},
            "sr_by_turn": self.success_by_turn().tolist(),
            **self.play,
        }

    def __str__(self) -> str:
        lines = [f"{'metric':<8}{'mean':>7}   95% interval, {len(self.turns):,} conversations"]
        for label, metric in zip((f"SR@{self.max_turns}", "AT", "hDCG"), METRICS, strict=True):
            mean, low, high = self.estimate(metric)
            lines.append(f"{label:<8}{mean:>7.3f}   {low:.3f} to {high:.3f}")
        return "\n".join(lines)
