"""The chat in a terminal, one line at a time."""

import re
from contextlib import suppress

from mtamcr_bench.chat.schemas import Item, View
from mtamcr_bench.chat.views import Host
from mtamcr_env.errors import MtamcrError
from mtamcr_env.finder import Session
from mtamcr_env.text import format_request
from mtamcr_env.text.terminal import print_sanitized

UNDO = ("u", "undo")
SKIP = ("s", "skip", "?")
QUIT = ("q", "quit")
NONE = ("", "n", "no", "none")
# Longer numbers, such as a year, are free text.
CHOICE_NUMBERS = re.compile(r"(\??\d{1,3}\??([\s,]+|$))+")
COMMON_HINT = "Or type what you want. u: undo. q: quit."
HINTS = {
    "type": "Numbers (1 3 means either). Enter: another. s: no preference.",
    "attributes": "Numbers for yes (1 3), with ? if unsure (2?). Enter: none. s: skip all.",
    "list": "A number to choose. Enter: none of these.",
}
ENDINGS = {"out_of_turns": "The turns ran out.", "out_of_items": "No item is left to show."}


def read_line() -> str:
    """Raises `EOFError` on a quit command too."""
    line = input("> ").strip()
    if line.lower() in QUIT:
        raise EOFError
    return line


def format_item(item: Item) -> str:
    title = item.name if item.key in (None, item.name) else f"{item.name} [{item.key}]"
    differences = [f"({entry.type}: {entry.actual or 'unknown'})" for entry in item.differences if entry.type]
    return " ".join(filter(None, [title, item.price, *differences]))


def print_numbered(lines: list[str]) -> None:
    print_sanitized(*(f"{number:>4}  {line}" for number, line in enumerate(lines, 1)))


def clarify_text(host: Host, text: str) -> str:
    """Say how `text` is read. Returns it, or the suggestion that the user selects, or "" if nothing applies."""
    while text and text not in host.index.attribute_ids:
        request = host.finder.parser.parse(text)
        print_sanitized(*format_request(host.dataset.names, request))
        if not request.is_empty:
            break
        names = [host.dataset.names.attribute(attribute) for attribute in host.search.suggest_attributes(text, 5)]
        if not names:
            return ""
        print_sanitized("Give a number, or type something else.")
        print_numbered(names)
        text = read_line()
        text = {str(number): name for number, name in enumerate(names, 1)}.get(text, text)
    return text


def prompt_for_opening(host: Host, user: str | None) -> Session:
    examples = ", ".join(host.describe_attribute(attribute).name for attribute in host.search.suggest_attributes("", 3))
    while True:
        print_sanitized("", f"What are you looking for? For example: {examples}.")
        try:
            if text := clarify_text(host, read_line()):
                return host.start(user, [], text, host.by_type)
        except MtamcrError as error:
            print_sanitized(str(error))


def print_view(view: View) -> None:
    if view.found or view.state in ENDINGS:
        ending = f"Found in turn {view.turn}: {format_item(view.found)}" if view.found else ENDINGS[view.state]
        print_sanitized("", ending, "Enter: finish. u: undo.")
        return
    print_sanitized("", f"Turn {view.turn + 1} of {view.max_turns}. Candidates: {view.candidates:,}.")
    if view.contradicted:
        print_sanitized("No item fits every answer, so these are the nearest.")
    if view.state == "recommend":
        print_sanitized("Is it one of these?")
        print_numbered([format_item(item) for item in view.items])
        print_sanitized(f"{HINTS['list']} {COMMON_HINT}")
        return
    if leaders := [f"{leader.item.name} {leader.probability:.0%}" for leader in view.leaders[:3]]:
        print_sanitized("Leading: " + ", ".join(leaders))
    type_name = view.questions[0].type if view.by_type else ""
    print_sanitized(f"Which {type_name}?" if type_name else "Which of these do you want?")
    print_numbered([question.value if type_name else question.name for question in view.questions])
    print_sanitized(f"{HINTS['type' if view.by_type else 'attributes']} {COMMON_HINT}")


def apply_line(host: Host, session: Session, view: View, line: str) -> None:
    """Answer the turn of `view` by `line`, or send `line` as free text."""
    ids = [question.id for question in view.questions] + [item.id for item in view.items]
    if line.lower() in SKIP:
        session.answer(skipped=ids)
    elif line.lower() in NONE:
        session.answer()
    elif CHOICE_NUMBERS.fullmatch(line):
        numbered = {str(number): choice for number, choice in enumerate(ids, 1)}
        words = re.findall(r"[^\s,]+", line)
        if unknown := [word for word in words if word.strip("?") not in numbered]:
            raise MtamcrError(f"{unknown[0]!r} is not one of the numbers 1 to {len(ids)}.")
        skipped = {numbered[word.strip("?")] for word in words if "?" in word}
        session.answer({numbered[word] for word in words if "?" not in word} - skipped, skipped)
    elif text := clarify_text(host, line):
        session.send_message(text)


def run_terminal_chat(host: Host, user: str | None = None) -> None:
    """Hold one conversation. It ends early on `q`, or at the end of the input."""
    with suppress(EOFError):
        session = prompt_for_opening(host, user)
        print_view(view := host.view(session))
        while (line := read_line()).lower() in UNDO or not session.done:
            try:
                if line.lower() not in UNDO:
                    apply_line(host, session, view, line)
                elif view.steps > 1:
                    session.undo()
                else:
                    session = prompt_for_opening(host, user)
            except MtamcrError as error:
                print_sanitized(str(error))
            else:
                print_view(view := host.view(session))
