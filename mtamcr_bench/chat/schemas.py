"""The request and response bodies of the JSON API. The terminal prints the same `View`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from mtamcr_env.finder.session import State
from mtamcr_env.rules.settings import MAX_OPENING

MAX_TEXT_LENGTH = 1000
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class StartBody(RequestBody):
    opening: list[int | Text] = Field([], max_length=MAX_OPENING)
    text: Text = ""
    user: Text | None = Field(None, description="Requires the API key.")
    by_type: bool | None = Field(None, description="Default: true if there is `text` and the server asks by type.")


class TurnBody(RequestBody):
    turn: int = Field(description="The conversation's `turn`, so that an answer sent twice counts once.")
    revision: int | None = Field(None, description="The conversation's `revision`, which guards every kind of step.")


class AnswerBody(TurnBody):
    accepted: list[int] = []
    skipped: list[int] = []
    text: Text | None = Field(None, description="With no `accepted` or `skipped`, it does not answer the turn.")


class RemoveBody(TurnBody):
    constraint: int


class ChooseBody(TurnBody):
    key: Text


class AvailabilityBody(RequestBody):
    """Item keys or SKUs."""

    available: list[Text] = []
    unavailable: list[Text] = []


@dataclass
class Availability:
    available: list[str]
    unavailable: list[str]
    unknown: list[str]  # stored, but in no item of the current catalogue


@dataclass
class Attribute:
    id: int
    name: str
    type: str
    value: str
    items: int


@dataclass
class Difference:
    """A constraint that an item violates. `actual` is "" if the item has no value of `type`."""

    type: str
    actual: str
    requested: str


@dataclass
class Item:
    """A product. The fields from `attributes` on describe the variant that fits the conversation best."""

    id: int
    name: str
    key: str | None  # the owner's own id
    attributes: list[Attribute]
    sku: str | None
    price: str | None
    image: str | None
    link: str | None
    differences: list[Difference]


@dataclass
class Leader:
    item: Item
    probability: float


@dataclass
class Answered:
    kind: Literal["ask", "recommend"]
    accepted: list[str]
    rejected: list[str]
    skipped: list[str]


@dataclass
class Chip:
    id: int
    label: str
    kind: Literal["accepted", "rejected", "skipped"]


@dataclass
class TextNote:
    kind: Literal["corrected", "unmatched"]
    text: str
    attributes: list[str]


@dataclass
class ItemReference:
    key: str
    name: str


@dataclass
class View:
    """`questions` are filled while `state` is "ask", and `items` while it is "recommend"."""

    state: State
    turn: int  # turns answered so far
    max_turns: int
    steps: int  # the opening, and every step that can be undone
    by_type: bool
    candidates: int
    contradicted: bool
    opening: list[Attribute]
    history: list[Answered]
    constraints: list[Chip]
    notes: list[TextNote]
    questions: list[Attribute]
    other: int | None  # the id of "another", in a question about a type that does not list every value
    items: list[Item]
    leaders: list[Leader]
    rejected_items: list[ItemReference]
    found: Item | None


@dataclass
class Conversation(View):
    id: str
    revision: int


@dataclass
class About:
    dataset: str
    items: int
    attributes: int
    max_opening: int
    by_type: bool
    version: str


@dataclass
class Health:
    status: Literal["ok"]
    version: str


@dataclass
class Error:
    detail: str
