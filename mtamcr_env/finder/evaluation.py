"""Measure a `Finder` with a simulated shopper."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtamcr_env.errors import MtamcrError, check_name, check_range
from mtamcr_env.finder.finder import Finder
from mtamcr_env.finder.session import Session
from mtamcr_env.finder.transcript import Proposal
from mtamcr_env.inference.answer_model import ANSWERED, FALSE_YES, TRUE_YES, AnswerModel
from mtamcr_env.users import HumanUser

HUMAN = AnswerModel.from_rates(false_no=HumanUser.false_no, false_yes=HumanUser.false_yes, skip=HumanUser.skip)


class ShopperResults(NamedTuple):
    """One entry for each conversation. A failure counts as `max_turns`."""

    found: np.ndarray
    turns: np.ndarray
    choices: np.ndarray  # shown in questions, "another" included
    items: np.ndarray  # shown in lists


def answer_question(
    session: Session, proposal: Proposal, row: int, shopper: AnswerModel, random: np.random.Generator
) -> None:
    """Answer for the variant in `row`, with the error rates of `shopper` on every choice independently.

    A question about a type is skipped as a whole, and ticking nothing skips it too, as on the page.
    """
    rates = shopper.rates[0]
    truth = [bool(session.index.match_condition(choice)[row]) for choice in proposal.choices]
    is_by_type = proposal.kind == "type"
    if is_by_type:
        truth.append(not any(truth))
    ticked = random.random(len(truth)) < np.where(truth, rates[TRUE_YES], rates[FALSE_YES])
    skipped = random.random(len(truth)) >= rates[ANSWERED]
    if is_by_type:
        skipped[:] = skipped[0] or not ticked.any()
    ids = np.array(proposal.ids)
    session.answer(ids[ticked & ~skipped].tolist(), ids[skipped].tolist())


def play_conversations(
    finder: Finder, count: int, shopper: AnswerModel = HUMAN, split: str = "test", seed: int = 0, by_type: bool = True
) -> Iterator[Session]:
    """Yield `count` finished conversations. `evaluate_finder` describes the arguments."""
    dataset = finder.dataset
    variants = dataset.variants
    check_range("count", count, 1, 10**7, whole=True)
    check_name("split", split, list(dataset.splits))
    if len(shopper.probabilities) != 1:
        raise MtamcrError("shopper must have the same rates for every attribute, as from AnswerModel.from_rates.")
    pairs = dataset.splits[split]
    pairs = pairs[variants.reduce_to_items(finder.available)[pairs[:, 1]]]
    if not len(pairs):
        raise MtamcrError(f"splits[{split!r}] has no available item. An agent's dataset has no test pairs.")
    for number in range(count):
        random = np.random.default_rng([seed, number])
        user, target = random.choice(pairs).tolist()
        first, stop = variants.starts[target : target + 2]
        row = int(first + random.choice(np.flatnonzero(finder.available[first:stop])))
        opening = random.permutation(finder.index.get_attributes(row))[:1].tolist()
        name = dataset.names.users[user] if dataset.names.users else str(user)
        session = finder.start(name, opening, by_type=by_type)
        while proposal := session.proposal:
            if proposal.kind == "list":
                session.answer({target} & set(proposal.ids))
            else:
                answer_question(session, proposal, row, shopper, random)
        yield session


def evaluate_finder(
    finder: Finder,
    count: int = 1000,
    *,
    shopper: AnswerModel = HUMAN,
    split: str = "test",
    seed: int = 0,
    by_type: bool = True,
) -> ShopperResults:
    """Play a shopper who wants one variant of a split's item, and opens with one of its attributes.

    Args:
        finder: Build it with the whole dataset, since an agent's own has no test pairs.
        count: The number of conversations. A `seed` gives the same targets and openings in both modes.
        shopper: The rates of mistakes and skips. Default: those of the simulated user "human".
        by_type: False measures the agent's yes/no questions.
    """
    rows = []
    for session in play_conversations(finder, count, shopper, split, seed, by_type):
        proposals = [proposal for proposal, _ in session.transcript.answers]
        is_found = session.found is not None
        choice_count = sum(len(proposal.ids) for proposal in proposals if proposal.kind != "list")
        item_count = sum(len(proposal.ids) for proposal in proposals if proposal.kind == "list")
        rows.append((is_found, session.turns if is_found else finder.rules.max_turns, choice_count, item_count))
    return ShopperResults(*map(np.array, zip(*rows, strict=True)))
