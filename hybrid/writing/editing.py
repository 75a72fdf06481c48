"""What an editor asks for, on top of the pipeline: text to insert at the caret, and other fills for one blank."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from hybrid import inference
from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import MAX_BEAMS, FillRequest, GenerateRequest
from hybrid.runtime.seeds import sample_seeds, seeded
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import SENTENCE
from hybrid.text.sentences import ends_sentence
from hybrid.text.tokenizer import check_text
from hybrid.writing import window
from hybrid.writing.completing.caret import CLOSING, Caret, joined, repeats, rest_of_word, space_after, space_before
from hybrid.writing.completing.suggesting import Completer
from hybrid.writing.pipeline import best_fills
from hybrid.writing.request import MARKER, Draft

WINDOW = 2000  # characters that an insertion reads on each side, unless its request says
SPARE = 2  # fills that are found beyond those wanted, in case some repeat what follows
GUESSED = 6  # the most open blanks that a continuation reads. It reads nothing before an earlier one
DRAWS, TEMPERATURE = 4, 0.9  # for another fill; several, as the likeliest ones have mostly been seen
_BREAK = re.compile(r"\s+|(?<=[。！？])(?=\w)")


@dataclass(frozen=True)
class Insertion:
    text: str  # exactly what to insert, with any spaces
    tokens: int = 0
    cut_off: bool = False  # by max_tokens
    offset: int = 0  # characters after the caret to step over first, where they finish its word


def insertions(bundle: Bundle, gaps: Sequence[tuple[str, str]], request: FillRequest) -> list[list[Insertion]]:
    """For each pair of texts of any length, up to `top` strings to put between the two, the best first.

    `max_tokens` is only a limit. A half-typed word is finished first, and then whatever else is missing is filled.
    """
    if not bundle.fills:
        raise HybridError(f"{bundle.name} reads only to the left, so it can't insert. Use a pairing, a T5 or a BART.")
    limit = request.max_tokens if (request.max_tokens or math.inf) < SENTENCE.max_tokens else None
    request = request.model_copy(update={"max_tokens": limit, "window": request.window or WINDOW})
    endings = [_word_endings(bundle, before, after, request) for before, after in gaps]
    whole = [gap for gap, found in zip(gaps, endings, strict=True) if not found]
    filled = dict(zip(whole, _fills(bundle, whole, request), strict=True))
    return [
        _from_endings(bundle, *gap, found, request) if found else filled[gap]
        for gap, found in zip(gaps, endings, strict=True)
    ]


def _word_endings(bundle: Bundle, before: str, after: str, request: FillRequest) -> list[tuple[str, bool]]:
    """Up to `top` ways to finish the caret's word, each with whether more is missing. None if it is whole."""
    check_text(before)
    check_text(after)
    caret = Caret.at(before, after)
    if not caret.stem:
        return []
    caret, ranked = Completer(bundle).words(caret)
    if not (caret.stem and ranked) or (ranked[0].word == caret.stem and not caret.ending):
        return []
    chances: dict[tuple[str, bool], float] = {}
    for word, probability, joins in ranked:
        alone = probability if caret.ending else joins * (not request.length)
        letters = caret.missing(word)
        last = letters if caret.ending or not letters else joined(before, letters, after)
        chances |= {(last, False): alone, (letters, True): probability - alone}
    rng = seeded(request.seed)  # Gumbel noise makes the order a draw without replacement
    scores = {
        (letters, more): math.log(chance) - request.temperature * math.log(rng.expovariate(1))
        for (letters, more), chance in chances.items()
        if chance > 0 and (letters or more or caret.ending)
    }
    return sorted(scores, key=lambda ending: -scores[ending])[: request.top or 1]


def _from_endings(
    bundle: Bundle, before: str, after: str, endings: Sequence[tuple[str, bool]], request: FillRequest
) -> list[Insertion]:
    """The best of each ending, and then the others of those after which more is missing."""
    found = []
    for letters, more in endings:
        tokens = bundle.tokenizer.encode_piece(letters.removesuffix(" "))
        room = request.max_tokens and request.max_tokens - len(tokens)
        if room is not None and room < more * max(1, request.min_tokens):
            letters = "".join(bundle.tokenizer.spellings(letters)[: request.max_tokens]) if room < 0 else letters
            found.append([Insertion(letters, min(len(tokens), request.max_tokens or 0), cut_off=True)])
        elif more:
            [fills] = _fills(bundle, [(before + letters, after)], request.model_copy(update={"max_tokens": room}))
            found.append([replace(it, text=letters + it.text, tokens=len(tokens) + it.tokens) for it in fills])
        else:
            found.append([Insertion(letters, len(tokens))])
    in_order = [each[0] for each in found] + [other for each in found for other in each[1:]]
    return list({each.text: each for each in in_order}.values())[: request.top or 1]


def _fills(bundle: Bundle, gaps: Sequence[tuple[str, str]], request: FillRequest) -> list[list[Insertion]]:
    """Whole words, with the spaces that join them to both sides. A fill that repeats what follows goes last."""
    spaces = [(space_after(before), space_before(after)) for before, after in gaps]
    texts = [
        Blanked((before + left, right + after)) for (before, after), (left, right) in zip(gaps, spaces, strict=True)
    ]
    spare = request.model_copy(update={"top": min((request.top or 1) + SPARE, MAX_BEAMS)})
    found = best_fills(bundle, list(map(Draft.plain, texts)), spare) if gaps else []
    results = []
    for (before, after), (left, _), candidates in zip(gaps, spaces, found, strict=True):
        fills = sorted((each.fills[0] for each in candidates), key=lambda fill: repeats(fill, after))
        own = []
        for fill in fills[: request.top or 1]:
            tokens = len(bundle.tokenizer.encode_piece(" " * (left == " " or before.endswith(" ")) + fill))
            text = joined(before, left * (not fill.startswith(CLOSING)) + fill, after)
            own.append(Insertion(text, tokens, cut_off=tokens >= (request.max_tokens or math.inf)))
        results.append(own)
    return results


def next_sentence(
    bundle: Bundle, before: str, after: str, request: GenerateRequest, characters: int, seen: Sequence[str] = ()
) -> Iterator[Insertion]:
    """The rest of the caret's sentence, or else the next, in pieces. With text after it, what leads into that text.

    It is never one of those `seen`. `characters` is as a fill's `window`.
    """
    letters = rest_of_word(before, after)
    before, after = before + letters, after.removeprefix(letters)
    if after.strip() and not bundle.fills:
        raise HybridError("This model reads only to the left. Put the caret at the end of the text to continue.")

    def written(request: GenerateRequest) -> Iterator[str]:
        if not after.strip():
            yield from _first_sentence(continuation(bundle, before, request, characters, heal=not letters))
            return
        top = min(1 + len(seen), MAX_BEAMS)
        filling = FillRequest(top=top, temperature=request.temperature, seed=request.seed, window=characters)
        [found] = (_fills if letters else insertions)(bundle, [(before, after)], filling)  # that word is whole now
        yield next((each.text for each in found if each.text not in seen), found[0].text)

    pieces = written(request)
    if seen:
        seeds = sample_seeds(request.seed, len(seen) + DRAWS)[len(seen) :]
        hotter = {"temperature": max(request.temperature, TEMPERATURE)}
        draws = ("".join(written(request.model_copy(update=hotter | {"seed": seed}))) for seed in seeds)
        pieces = iter([_first_new(draws, seen)])
    for index, piece in enumerate(pieces):
        yield Insertion(piece, offset=0 if index else len(letters))


def _first_sentence(pieces: Iterable[str]) -> Iterator[str]:
    """It ends with its line, or at a space after a full stop. So a last space is held back until more comes."""
    text, shown = "", 0
    for piece in pieces:
        text += piece
        breaks = (found for found in _BREAK.finditer(text) if "\n" in found[0] or ends_sentence(text[: found.start()]))
        end = next((found.start() for found in breaks if any(map(str.isalnum, text[: found.start()]))), None)
        if new := text[:end].rstrip()[shown:]:
            shown += len(new)
            yield new
        if end is not None:
            return


def _first_new(draws: Iterable[str], seen: Sequence[str]) -> str:
    for draw in draws:
        if draw not in seen:
            return draw
    raise HybridError("The model drew nothing new here. Ask again, or try another length.")


def continuation(
    bundle: Bundle, before: str, request: GenerateRequest, characters: int, heal: bool = True
) -> Iterator[str]:
    """What follows a text of any length, in pieces, from the rest of its last word. `characters` is as in a fill."""
    prompt = window.prompt(bundle, _as_prose(bundle, before, characters), characters)
    return inference.stream(bundle, prompt, request.model_copy(update={"mode": "continue"}), heal)


def _as_prose(bundle: Bundle, text: str, characters: int) -> str:
    """A causal model takes a text with open blanks for an exam, and writes more of it. So it reads them filled in."""
    plain = MARKER.sub(lambda marker: marker[0] if marker[0].startswith("{") else "[MASK]", text)
    pieces = plain.split("[MASK]")[-GUESSED - 1 :]
    if len(pieces) == 1 or len(pieces[-1]) >= 2 * characters or not bundle.fills:
        return "…".join(pieces)
    blanked = Blanked(tuple(pieces))
    [[best, *_]] = best_fills(bundle, [Draft.plain(blanked)], FillRequest(window=characters, rescore=False))
    return blanked.join(best.fills)


def alternatives(
    bundle: Bundle, draft: Draft, request: FillRequest, also: Sequence[str] = ()
) -> list[tuple[str, float]]:
    """The likeliest fills of a lone blank, and those in `also`, with their probabilities. Choices share 100%.

    Sentences are sampled and ranked by the token, so one from `also` has no figure to compare with theirs.
    """
    [blank] = draft.blanks
    [found] = best_fills(bundle, [draft], request.model_copy(update={"top": None}) if blank.choices else request)
    logprobs = {each.fills: each.score for each in found}
    for missed in () if blank.choices or blank.drawn else also:
        if (missed,) not in logprobs and _can_score(bundle, missed):
            [[chosen]] = best_fills(
                bundle, [Draft.plain(draft.text).with_choices([(missed,)])], FillRequest(window=request.window)
            )
            logprobs[chosen.fills] = chosen.logprob
    best = max(logprobs.values())
    total = best + math.log(sum(math.exp(each - best) for each in logprobs.values())) if blank.choices else 0.0
    return [(fill, math.exp(logprob - total)) for (fill,), logprob in sorted(logprobs.items(), key=lambda it: -it[1])]


def _can_score(bundle: Bundle, fill: str) -> bool:
    short = len(bundle.tokenizer.encode_piece(f" {fill}")) <= (SENTENCE.max_tokens if bundle.writes else 1)
    return bool(fill.strip()) and short and not bundle.tokenizer.unknown_characters(fill)


def another(bundle: Bundle, draft: Draft, request: FillRequest, seen: Sequence[str]) -> str:
    """A sampled fill of a lone blank that isn't among those `seen`."""
    top = None if draft.has_choices else DRAWS
    [found] = best_fills(bundle, [draft], request.model_copy(update={"top": top, "temperature": TEMPERATURE}))
    return _first_new((each.fills[0] for each in found), seen)
