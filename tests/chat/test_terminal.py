import io

import pytest

from mtamcr_bench.chat.terminal import run_terminal_chat


@pytest.fixture
def type_lines(monkeypatch, capsys):
    def run(host, *lines):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(line + "\n" for line in lines)))
        run_terminal_chat(host)
        return capsys.readouterr().out

    return run


def test_yes_no_conversation(shop, type_lines):
    output = type_lines(shop, "CREME", "1", "2", "")
    assert "Turn 1 of 15. Candidates: 6.\nLeading: crème gold large 17%" in output
    assert "   1  rim: gold\n   2  rim: red\n   3  size: large\n" in output
    assert "Turn 2 of 15. Candidates: 2." in output
    assert "Found in turn 2: crème gold small [008]" in output


def test_free_text_by_type(outfitter, type_lines):
    output = type_lines(outfitter, "tents", "s", "not red, under 150", "1", "")
    assert "Turn 1 of 15. Candidates: 18.\n" in output
    assert "Which price?\n   1  under " in output
    assert "Excluded: colour: red." in output
    assert "Turn 2 of 15. Candidates: 3." in output
    assert "Found in turn 2: Fen tent [p54] 120" in output


def test_unclear_text_is_reported(shop, type_lines):
    assert 'Read "bleu" as colour: blue' in type_lines(shop, "bleu")
    assert "Not understood: zorbing" in type_lines(shop, "zorbing")
    output = type_lines(shop, "gol", "1")
    assert "   1  rim: gold\n" in output
    assert "Candidates: 9." in output


def test_skip_undo_and_invalid_input(shop, type_lines):
    output = type_lines(shop, "blue", "s", "u", "1? 2? 3", "9", "s", "1 2", "1", "u", "u", "u", "small", "q", "unread")
    turns = [line.removeprefix("> ") for line in output.splitlines() if "Candidates" in line]
    assert [(line[5], line[-2]) for line in turns] == list(zip("1212211", "6662266", strict=True))
    assert "'9' is not one of the numbers 1 to 2" in output
    assert output.count("accept one item or none") == 2


def test_contradiction_and_no_items(shop, type_lines):
    assert "No item fits every answer" in type_lines(shop, "blue", "")
    assert "No item is left" in type_lines(shop, "blue, gold, small", "")


def test_names_stay_text(markup_shop, type_lines):
    output = type_lines(markup_shop, "<i>all", "1", "1")
    assert r"tag: \x1b[2J\x1b]0x\x07\u202e" in output
    assert "Found in turn 2" in output
    assert not set(output) & set("\x1b\x07\u202e")
