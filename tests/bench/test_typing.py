import random
from itertools import pairwise

from hybrid.bench import main, typing
from hybrid.training.corpus import python_docs
from hybrid.writing.completing import Completion


def test_the_trace_types_the_whole_draft_with_deletions_and_jumps():
    draft = " ".join(python_docs())[:2000]
    trace = list(typing.keystrokes(draft, random.Random(0)))
    steps = [(len(new.before) - len(old.before), new.after == old.after) for old, new in pairwise(trace)]
    assert trace[-1] == (draft, "") and steps.count((-1, True)) > 40
    assert 0.014 < sum(not stays for _, stays in steps) / len(steps) < 0.022


def test_nothing_is_asked_while_the_suggestion_fits(monkeypatch):
    asked = []
    monkeypatch.setattr(
        typing, "word_by_word", lambda _, before, *__: asked.append(before) or iter([Completion("bc", 1)])
    )
    _, shown = typing.follow(None, [typing.Keystroke(text, "") for text in ("a", "ab", "abc", "abcx", "abc")])
    assert asked == ["a", "abc", "abcx", "abc"] and shown == 5


def test_the_waits_are_measured(open_tiny, tmp_path, capsys):
    open_tiny("modernbert+llama").save(tmp_path)
    main(["typing", "--model", str(tmp_path), "--characters", "100", "--keystrokes", "30"])
    printed = capsys.readouterr().out
    [row] = [line.split("|") for line in printed.splitlines() if "anywhere" in line]
    assert "30 keystrokes" in printed and 0 < int(row[2]) <= 30
