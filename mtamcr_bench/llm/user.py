"""A simulated user whose answers come from a language model."""

import os
import re

import numpy as np

from mtamcr_bench.llm.client import ChatClient, Messages
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.errors import MtamcrError
from mtamcr_env.rules.settings import ACCEPTED, REJECTED, SKIPPED
from mtamcr_env.text.terminal import sanitize_text
from mtamcr_env.users import Questions

MODEL_VARIABLE = "MTAMCR_LLM_USER_MODEL"

_INSTRUCTION = (
    "You are talking to a recommender, and you have one item in mind. Answer with one word: yes, no or unsure."
)
_VERDICT = re.compile(r"\b(unsure|not sure|don't know|no idea|yes|no)\b", re.IGNORECASE)
_ANSWERS = {"yes": ACCEPTED, "no": REJECTED}


class LanguageModelUser:
    """Answers each question with one request. The opening and the answers to lists stay truthful.

    Args:
        client: Defaults to the model in `MTAMCR_LLM_USER_MODEL` at `MTAMCR_LLM_BASE_URL`.
        show_attributes: Tell the model the target's attributes. Otherwise it answers from the target's name alone.

    Attributes:
        answer_counts: How often the user said yes, no and unsure (columns), when the target lacked the attribute
            (row 0) and when it had it (row 1). int64 of shape (2, 3).
    """

    errs = True

    def __init__(self, client: ChatClient | None = None, *, show_attributes: bool = True) -> None:
        if client is None and not os.environ.get(MODEL_VARIABLE):
            raise MtamcrError(f"LanguageModelUser needs a model. Set {MODEL_VARIABLE}, or pass client=.")
        self.client = client or ChatClient(os.environ[MODEL_VARIABLE])
        self.show_attributes = show_attributes
        self.answer_counts = np.zeros((2, 3), np.int64)

    def answer(self, questions: Questions) -> np.ndarray:
        """`ACCEPTED`, `REJECTED` or `SKIPPED` for each question. A reply with no verdict is a skip."""
        dataset = questions.context.dataset
        if not self.show_attributes and not dataset.names.items:
            raise MtamcrError(f"show_attributes=False needs item names, and dataset {dataset.name!r} has none.")
        pairs = zip(questions.target.tolist(), questions.attribute.tolist(), strict=True)
        replies = self.client.complete_chats([self._build_messages(dataset, *pair) for pair in pairs])
        verdicts = [_VERDICT.search(reply.rpartition("</think>")[2]) for reply in replies]
        answers = np.array(
            [_ANSWERS.get(match[0].lower(), SKIPPED) if match else SKIPPED for match in verdicts], np.int64
        )
        np.add.at(self.answer_counts, (questions.truth.astype(np.int64), answers), 1)
        return answers

    def _build_messages(self, dataset: Dataset, target: int, attribute: int) -> Messages:
        names = dataset.names
        lines = [f"Your item: {names.item(target)}"]
        if self.show_attributes:
            attributes = dataset.catalogue.attributes_of(target).tolist()
            lines.append(f"Its attributes: {'; '.join(map(names.attribute, attributes))}")
        lines.append(f'Does "{names.attribute(attribute)}" fit your item? Answer yes, no or unsure.')
        content = "\n".join(map(sanitize_text, lines))
        return [{"role": "system", "content": _INSTRUCTION}, {"role": "user", "content": content}]
