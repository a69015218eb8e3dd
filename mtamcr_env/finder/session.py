"""One conversation with a `Finder`."""

from collections.abc import Iterable
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Literal

from mtamcr_env.chat import Chat, Turn
from mtamcr_env.errors import MtamcrError, check_range
from mtamcr_env.finder.agent_turns import convert_turn, replay_transcript
from mtamcr_env.finder.constraints import (
    convert_answer,
    convert_request,
    group_alternatives,
    is_superseded,
    make_statement,
)
from mtamcr_env.finder.ranking import Ranking
from mtamcr_env.finder.transcript import Condition, Constraint, Note, Proposal, Step, Transcript
from mtamcr_env.rules.settings import ANONYMOUS_USER, ASK, RECOMMEND

if TYPE_CHECKING:
    from mtamcr_env.finder.finder import Finder

MAX_EDITS = 50  # messages and removals, which spend no turn
MAX_CONSTRAINTS_PER_MESSAGE = 20

type State = Literal["ask", "recommend", "found", "out_of_turns", "out_of_items"]


class Session:
    """Call `propose` and `answer` in turn until `done`. All its state is in `transcript`. It is not thread-safe."""

    def __init__(self, finder: Finder, transcript: Transcript) -> None:
        self.finder = finder
        self.index = finder.index
        self.transcript = transcript
        known_users = {} if transcript.user is None else self.index.user_ids
        self.user = known_users.get(transcript.user or "", ANONYMOUS_USER)

    @property
    def turns(self) -> int:
        """The number of answered turns."""
        return sum(step.is_answer for step in self.transcript.steps)

    @property
    def found(self) -> int | None:
        """The id of the chosen item."""
        found = self.transcript.steps[-1].found
        return None if found is None else self.index.item_ids.get(found.name)

    @property
    def notes(self) -> tuple[Note, ...]:
        """The corrections and the unmatched words of the last step, if it was text."""
        return self.transcript.steps[-1].notes

    @property
    def state(self) -> State:
        if self.transcript.steps[-1].found:
            return "found"
        if proposal := self.proposal:
            return "recommend" if proposal.kind == "list" else "ask"
        return "out_of_turns" if self.turns >= self.finder.rules.max_turns else "out_of_items"

    @property
    def done(self) -> bool:
        return self.state not in ("ask", "recommend")

    @cached_property
    def ranking(self) -> Ranking:
        eligible = self.finder.available.copy()
        for key in self.transcript.rejected_keys:
            eligible[self.index.get_item_rows(key)] = False
        constraints = self.transcript.constraints.values()
        return Ranking(self.finder.likelihood, constraints, eligible, partial(self.finder.get_logits, self.user))

    @cached_property
    def _chat(self) -> Chat:
        return replay_transcript(self.transcript, self.ranking, partial(self.finder.open_chat, self.user))

    @property
    def proposal(self) -> Proposal | None:
        """The pending turn, or None once the conversation has ended. It stays the same until the next step."""
        transcript = self.transcript
        if transcript.proposal is None and not transcript.steps[-1].found and self.turns < self.finder.rules.max_turns:
            transcript.proposal = self._select_proposal()
        return transcript.proposal

    def propose(self) -> Turn:
        """The option and the ids of the pending turn. `proposal` has their labels."""
        proposal = self._require_proposal()
        return Turn(RECOMMEND if proposal.kind == "list" else ASK, list(proposal.ids))

    def rank_leaders(self, count: int) -> list[tuple[int, float]]:
        """Up to `count` likely items with their probabilities; none if a yes/no agent has no `explain`."""
        if self.transcript.by_type:
            return self.ranking.rank_items(count)
        explain = getattr(self.finder.agent, "explain", None)
        if explain is None or self._chat.done:
            return []
        with self.finder.agent_lock:
            leaders = explain(self._chat.state[0], Turn(RECOMMEND, [])).leaders
        offered = ((int(item), float(probability)) for item, probability in leaders if self.ranking.has_item(item))
        return list(islice(offered, count))

    def add_opening(self, opening: Iterable[int | str], text: str) -> None:
        """Record the first step. `Finder.start` describes the arguments."""
        attributes = []
        constraints, notes = self._parse(text)
        for entry in opening:
            if not isinstance(entry, str):
                check_range("An opening attribute", entry, 0, self.index.dataset.n_attributes - 1, whole=True)
                attributes.append(entry)
                continue
            entry_constraints, entry_notes = self._parse(entry)
            if not entry_constraints:
                names = ", ".join(repr(name) for note in entry_notes for name in note.attributes)
                raise MtamcrError(f"No attribute matches {entry!r}." + (f" Did you mean {names}?" if names else ""))
            constraints += entry_constraints
            notes += entry_notes
        groups = group_alternatives(self.index, map(self.index.make_attribute_condition, attributes))
        self._append(Step(constraints=(*map(make_statement, groups), *constraints), notes=tuple(notes)))

    def answer(self, accepted: Iterable[int] = (), skipped: Iterable[int] = ()) -> None:
        """Answer the pending turn by its ids. Choices that are neither accepted nor skipped are rejected.

        For a question about a type, several accepted ids mean either, none means "another", and skipping every
        value means "no preference".
        """
        proposal = self._require_proposal()
        accepted = set(accepted)
        skipped = set(skipped)
        if unknown := (accepted | skipped) - set(proposal.ids):
            raise MtamcrError(f"{sorted(unknown)} were not among this turn's choices, {list(proposal.ids)}.")
        if accepted & skipped:
            raise MtamcrError(f"{sorted(accepted & skipped)} cannot be both accepted and skipped.")
        step = Step(
            proposal,
            is_answer=True,
            accepted=tuple(sorted(map(proposal.ids.index, accepted))),
            skipped=tuple(sorted(map(proposal.ids.index, skipped))),
        )
        if proposal.kind != "list":
            step = step._replace(constraints=tuple(convert_answer(self.index, proposal, step.accepted, step.skipped)))
        elif skipped or len(accepted) > 1:
            raise MtamcrError("From a list, accept one item or none. Only questions can be skipped.")
        elif accepted:
            step = step._replace(found=self._require_available(proposal.choices[step.accepted[0]].name))
        self._append(step)

    def send_message(self, text: str) -> None:
        """Add what `text` says, at any point. It replaces the constraints that it contradicts, and spends no turn."""
        self._check_editable()
        constraints, notes = self._parse(text)
        removed = [
            constraint_id
            for constraint_id, earlier in self.transcript.constraints.items()
            if any(is_superseded(self.index, earlier, later) for later in constraints)
        ]
        pending = self.transcript.proposal
        self._append(Step(pending, constraints=tuple(constraints), removed=tuple(removed), notes=tuple(notes)))
        if not constraints:
            self.transcript.proposal = pending

    def remove_constraint(self, constraint_id: int) -> None:
        """Remove one of `transcript.constraints`. This spends no turn."""
        self._check_editable()
        if constraint_id not in self.transcript.constraints:
            raise MtamcrError(f"{constraint_id} is not among the constraint ids, {list(self.transcript.constraints)}.")
        self._append(Step(self.transcript.proposal, removed=(constraint_id,)))

    def choose_item(self, key: str) -> None:
        """End with the available item whose key is `key`, such as a leader or an item of a rejected list."""
        if self.transcript.steps[-1].found:
            raise MtamcrError("An item was already chosen. Undo that first.")
        self._append(Step(self.transcript.proposal, found=self._require_available(key)))

    def undo(self) -> None:
        """Take back the last step. The turn that was pending before it is pending again."""
        if len(self.transcript.steps) == 1:
            raise MtamcrError("There is no answer to undo.")
        self._reset(self.transcript.steps.pop().proposal)
        self.drop_unavailable()

    def drop_unavailable(self) -> None:
        """Remove from a pending list the items that became unavailable or left the catalogue."""
        proposal = self.transcript.proposal
        if proposal and proposal.kind == "list":
            kept = [pair for pair in zip(*proposal[1:], strict=True) if self.is_available(pair[0].name)]
            self.transcript.proposal = Proposal("list", *zip(*kept, strict=True)) if kept else None

    def is_available(self, key: str) -> bool:
        return bool(self.finder.available[self.index.get_item_rows(key)].any())

    def _select_proposal(self) -> Proposal | None:
        if not len(self.ranking.rows):
            return None
        max_items = self.finder.rules.max_items
        if self.transcript.by_type:
            if question := self.finder.policy.select_question(self.transcript, self.ranking):
                return question
        elif not self._chat.done:
            with self.finder.agent_lock:
                turn = self._chat.propose()
            return convert_turn(self.transcript, self.ranking, turn, max_items)
        elif self.transcript.rejected_keys:  # every item with the opening was rejected
            return None
        items = tuple(item for item, _ in self.ranking.rank_items(max_items))
        return Proposal("list", tuple(map(self.index.make_item_condition, items)), items)

    def _parse(self, text: str) -> tuple[list[Constraint], list[Note]]:
        if not text:
            return [], []
        if (attribute := self.index.attribute_ids.get(text)) is not None:
            return [make_statement((self.index.make_attribute_condition(attribute),))], []
        constraints, notes = convert_request(self.index, self.finder.parser.parse(text))
        if len(constraints) > MAX_CONSTRAINTS_PER_MESSAGE:
            raise MtamcrError(
                f"The text has {len(constraints)} constraints; the limit is {MAX_CONSTRAINTS_PER_MESSAGE}."
            )
        return constraints, notes if constraints or notes else [Note("unmatched", text)]

    def _require_proposal(self) -> Proposal:
        if (proposal := self.proposal) is None:
            raise MtamcrError("This conversation is over. Start another, or undo the last answer.")
        return proposal

    def _require_available(self, key: str) -> Condition:
        if not self.is_available(key):
            raise MtamcrError(f"The item {key!r} is not available.")
        return self.index.make_item_condition(self.index.item_ids[key])

    def _check_editable(self) -> None:
        if self.transcript.steps[-1].found or self.turns >= self.finder.rules.max_turns:
            raise MtamcrError("This conversation is over. Start another, or undo the last answer.")
        if len(self.transcript.steps) - self.turns > MAX_EDITS:
            raise MtamcrError(f"A conversation takes at most {MAX_EDITS} messages and removals. Start another.")

    def _append(self, step: Step) -> None:
        self.transcript.steps.append(step)
        self._reset(None)

    def _reset(self, proposal: Proposal | None) -> None:
        self.transcript.proposal = proposal
        for name in ("ranking", "_chat"):
            vars(self).pop(name, None)
