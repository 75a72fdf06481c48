"""The words of SubRip (.srt) and WebVTT (.vtt) subtitles, as paragraphs."""

import html
import re

from hybrid.text.sentences import ends_sentence
from hybrid.text.wrapping import joined

_TIME = r"(?:(\d+):)?(\d+):(\d+)[.,](\d+)"
TIMING = re.compile(rf"^[ \t]*{_TIME}[ \t]*-->[ \t]*{_TIME}.*\n?", re.MULTILINE)
TAG = re.compile(r"</?(?:[biuvc]|font|ruby|rt|lang)(?:[ .][^>]*)?>|<[\d:.]+>|\{\\[^}]*\}", re.IGNORECASE)
PAUSE = 2.0  # seconds of silence after a sentence that start a new paragraph


def subtitle_text(source: str) -> str:
    """Blank lines part its paragraphs, and a speaker's dash starts a line."""
    paragraphs: list[list[list[str]]] = []  # of lines, each of which is joined from the subtitles' own
    timings, last_end, shown = list(TIMING.finditer(source)), 0.0, list[str]()
    for timing, following in zip(timings, [*timings[1:], None], strict=False):
        cue, ended, _ = source[timing.end() - 1 : following and following.start()].partition("\n\n")
        if following and not ended:  # with no blank line, the next cue's number comes at once
            cue = re.sub(r"\n\d+\s*$", "", cue)
        lines = [line for each in cue.split("\n") if (line := html.unescape(TAG.sub("", each)).strip())]
        start, end = _seconds(*timing.groups()[:4]), _seconds(*timing.groups()[4:])
        # Automatic captions roll: a cue follows with no gap, and shows the last line again.
        new = lines[1:] if lines[:1] == shown[-1:] and start <= last_end else lines
        if new and (not paragraphs or (start - last_end >= PAUSE and ends_sentence(paragraphs[-1][-1][-1]))):
            paragraphs.append([])
        for line in new:
            if not paragraphs[-1] or line.startswith(("-", "–", "—")):
                paragraphs[-1].append([])
            paragraphs[-1][-1].append(line)
        last_end, shown = end, lines or shown
    return "\n\n".join("\n".join(map(joined, paragraph)) for paragraph in paragraphs)


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
