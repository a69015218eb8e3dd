"""The prompt of the text environment and of language-model agents."""

from collections import defaultdict
from collections.abc import Sequence

from mtamcr_env.conversations import Conversations
from mtamcr_env.envs.shortlists import SHORTLIST
from mtamcr_env.envs.turn_builder import TurnBuilder
from mtamcr_env.inference.history_prior import Scorer
from mtamcr_env.inference.priors import ItemPrior
from mtamcr_env.rules.settings import ACCEPTED, ASK, RECOMMEND, REJECTED, SKIPPED, Rules
from mtamcr_env.text.actions import ActionCodec
from mtamcr_env.text.formatting import Exchange, format_dialogue

_ANSWER_FIELDS = {
    "accepted": (ASK, ACCEPTED),
    "rejected": (ASK, REJECTED),
    "skipped": (ASK, SKIPPED),
    "rejected_items": (RECOMMEND, REJECTED),
}


def format_rules(rules: Rules) -> str:
    """The task and the action syntax under `rules`."""
    return (
        f"You are a recommender. The user has one item in mind. Find it in as few turns as you can, and in at most "
        f"{rules.max_turns}.\n"
        f"Each turn, ask about up to {rules.max_attributes} attributes or recommend up to {rules.max_items} items, "
        f"the likeliest first.{' Answers can be wrong.' if rules.allowed_errors else ''}\n"
        "Use the catalogue's exact names, with any #number. End your reply with one of these lines:\n"
        "ask: NAME; NAME\n"
        "recommend: NAME; NAME"
    )


def format_status(codec: ActionCodec, rules: Rules, turn: int, item_count: int, shortlist_ids: Sequence[int]) -> str:
    """The end of a prompt, after `turn` turns and with `item_count` candidates.

    `shortlist_ids` is empty, or a row of `TurnBuilder.get_shortlist_ids`.
    """
    lines = [f"Turn {turn + 1} of {rules.max_turns}. Candidate items: {item_count:,}."]
    if shortlist_ids:
        lines.append(f"Useful attributes: {codec.join_labels(ASK, shortlist_ids[:SHORTLIST]) or '(none)'}")
        lines.append(f"Likely items: {codec.join_labels(RECOMMEND, shortlist_ids[SHORTLIST:]) or '(none)'}")
    return "\n".join(lines)


def format_feedback(parse_error: str, illegal_count: int) -> str:
    """Why all or part of an action was ignored, or "" if none of it was."""
    if not illegal_count:
        return parse_error
    return f"{parse_error} Ignored {illegal_count} that were ruled out, repeated or past the limit.".lstrip()


def sort_exchange(option: int, choices: Sequence[int], answers: Sequence[int]) -> Exchange:
    """An exchange with its questions by ascending id, since the public state does not record their order."""
    if option != ASK or len(choices) < 2:
        return option, choices, answers
    sorted_choices, sorted_answers = zip(*sorted(zip(choices, answers, strict=True)), strict=True)
    return option, sorted_choices, sorted_answers


def format_state(codec: ActionCodec, conversations: Conversations, index: int) -> str:
    """The dialogue of conversation `index`, from its public state."""
    options = {}
    choices = defaultdict(list)
    answers = defaultdict(list)
    for name, (option, answer) in _ANSWER_FIELDS.items():
        ids = conversations.field(name)[index]
        for choice, turn in zip(
            ids[ids >= 0].tolist(), conversations.field(f"{name}_turn")[index].tolist(), strict=False
        ):
            options[turn] = option
            choices[turn].append(choice)
            answers[turn].append(answer)
    opening = [choice for choice, answer in zip(choices[0], answers[0], strict=True) if answer == ACCEPTED]
    turns = range(1, conversations.turn[index] + 1)
    exchanges = [sort_exchange(options.get(turn, ASK), choices[turn], answers[turn]) for turn in turns]
    return "\n".join(format_dialogue(codec, opening, exchanges))


def format_prompts(codec: ActionCodec, conversations: Conversations, scorer: Scorer | ItemPrior | None) -> list[str]:
    """The text environment's prompt for each of `conversations`. With no `scorer`, it has no shortlists."""
    rules = conversations.rules
    shortlists = (
        [[]] * len(conversations) if scorer is None else TurnBuilder(conversations, scorer).get_shortlist_ids().tolist()
    )
    return [
        f"{format_rules(rules)}\n\n{format_state(codec, conversations, index)}\n\n"
        + format_status(codec, rules, int(conversations.turn[index]), item_count, shortlists[index])
        for index, item_count in enumerate(conversations.count_items().tolist())
    ]
