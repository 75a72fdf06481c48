"""Fill the blanks of texts: request, window, length, propose, rank."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hybrid.errors import HybridError
from hybrid.inference.running import check_lm_head, check_texts, warn_of_unknowns
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import MAX_BEAMS, FillRequest
from hybrid.text.blanks import Blanked
from hybrid.writing import length, propose, rank, sentences
from hybrid.writing.request import Draft
from hybrid.writing.search import Candidate, Fills, choice_logprobs
from hybrid.writing.window import Window, windows

TOGETHER = 32  # drafts in one search, each of which holds its cache until it is ranked

Result = list[Candidate]  # one for each of a text's windows


@dataclass(frozen=True)
class Fill:
    text: str  # the input, with each blank's marker replaced and nothing else changed
    blanks: list[str]
    logprob: float  # the model's own, in nats: what these fills get if they are given as choices
    windowed: bool = False  # whether the model read only the surroundings of each blank, and not the whole text
    score: float = math.nan  # what `fill` ranks by, which weighs other evidence too


def fill(bundle: Bundle, texts: Sequence[str | Draft], request: FillRequest) -> list[list[Fill]]:
    """Each text's best fills, best first. Given choices and no `top`, it ranks as many as the longest list has."""
    answers = []
    for draft, parts, ranked in _start(bundle, texts, request):
        results, windowed = _combinations(list(ranked), draft.wanted(request)), parts != [Window(draft)]
        found = zip(map(_joined, results), _logprobs(bundle, parts, results), strict=True)
        answers.append([Fill(draft.text.join(it.fills), [*it.fills], own, windowed, it.score) for it, own in found])
    return answers


def best_fills(bundle: Bundle, texts: Sequence[str | Draft], request: FillRequest) -> list[list[Candidate]]:
    """What `fill` finds, for a caller that reads only the strings and their scores. It scores nothing a second time."""
    return [
        list(map(_joined, _combinations(list(ranked), draft.wanted(request))))
        for draft, _, ranked in _start(bundle, texts, request)
    ]


def fills_in_order(bundle: Bundle, draft: Draft, request: FillRequest) -> Iterator[str]:
    """Each blank's best fill, as soon as its window is done."""
    [(_, _, ranked)] = _start(bundle, [draft], request)
    return (fill for found in ranked for fill in found[0].fills)


def _start(
    bundle: Bundle, texts: Sequence[str | Draft], request: FillRequest
) -> Iterator[tuple[Draft, list[Window], Iterator[list[Candidate]]]]:
    """Each text's draft, its windows, and their candidates. The texts' first windows are filled in batches."""

    def in_turn(found: list[Candidate], later: list[Window]) -> Iterator[list[Candidate]]:
        yield found
        fills = Fills()
        for window in later:  # each is filled given the best fills of those before it
            fills += found[0].fills
            [found] = _fill_windows(bundle, [window.read(bundle, fills)], request)
            yield found

    drafts = _drafts(bundle, texts, request)
    cut = [windows(bundle, draft, request) for draft in drafts]
    read = [parts[0].read(bundle, ()) for parts in cut]
    firsts = [it for at in range(0, len(read), TOGETHER) for it in _fill_windows(bundle, read[at:][:TOGETHER], request)]
    for draft, parts, first in zip(drafts, cut, firsts, strict=True):
        yield draft, parts, in_turn(first, parts[1:])


def _drafts(bundle: Bundle, texts: Sequence[str | Draft], request: FillRequest) -> list[Draft]:
    """What is asked of each text, once it is known that this model can do it."""
    drafts = [text.with_settings(request) if isinstance(text, Draft) else Draft.parse(text, request) for text in texts]
    blanks = {blank for draft in drafts for blank in draft.blanks}
    check_lm_head(bundle)
    if not bundle.writes and (request.min_tokens > 1 or any(blank.fewest_words > 1 for blank in blanks)):
        raise HybridError(f"{bundle.name} is a bare encoder, and fills one token a blank. Pair it to write more.")
    warn_of_unknowns(bundle, ("".join(draft.text.pieces) for draft in drafts))
    for choice in sorted(choice for blank in blanks for choice in blank.choices or ()):
        check_texts(bundle, [choice])
        if unknown := bundle.tokenizer.unknown_characters(choice):  # it would get the unknown token's probability
            raise HybridError(
                f"{bundle.name} has no token for {unknown[0]!r}, so it can't rank the choice {choice!r}. Leave that "
                "out, or use a model with a byte-level vocabulary, such as the default."
            )
    return drafts


def _fill_windows(bundle: Bundle, drafts: Sequence[Draft], request: FillRequest) -> list[list[Candidate]]:
    """The drafts that have a short blank share one beam search."""
    with bundle.searching():
        sized = [length.with_sentences(bundle, length.by_place(bundle, draft), request) for draft in drafts]
        searched = [draft for draft, _ in sized if not (request.temperature or all(it.drawn for it in draft.blanks))]
        short = dict(zip(searched, propose.beam_search(bundle, searched, request), strict=True))
        results = []
        for asked, (draft, passed_over) in zip(drafts, sized, strict=True):
            found = _ranked(bundle, asked, draft, short.get(draft, []), request)
            found = _with_runner_up(found, passed_over, asked.wanted(request))
            results.append([replace(each, cache=None) for each in found])
        return results


def _ranked(
    bundle: Bundle, asked: Draft, draft: Draft, short: list[Candidate], request: FillRequest
) -> list[Candidate]:
    """One window's candidates, best first. `draft` is the one `asked` for, with a length for each blank.

    `short` is what beam search found, if it ran.
    """
    long, pinned = [blank.drawn for blank in draft.blanks], draft
    short = rank.searched(bundle, draft, short, request)
    if short and not any(long):
        return _topped_up(bundle, draft, short, request)

    if short:  # the short blanks keep their best fills
        best = zip(long, short[0].fills, strict=True)
        pinned = draft.with_choices([None if is_long else (fill,) for is_long, fill in best])
    free = [blank for blank in pinned.blanks if len(blank.choices or ()) != 1]
    if draft.text.count > 1 and free and all(sentences.can_write(bundle, blank) for blank in free):
        drawn = _sentence_by_sentence(bundle, pinned, request)
    else:
        drawn = rank.drawn(bundle, draft, propose.draws(bundle, pinned, request, draft.wanted(request)), request)
    if not drawn and any(blank.fewest_words for blank in asked.blanks):
        raise HybridError("No fill of that length was found. Ask for another, or widen min_tokens and max_tokens.")
    return drawn or short or _of_any_length(bundle, asked, request)


def _sentence_by_sentence(bundle: Bundle, draft: Draft, request: FillRequest) -> list[Candidate]:
    """Each sentence is written alone, given the best of those before it. A runner-up differs in one of them."""
    fills, ranked = [blank.choices[0] if blank.choices else "…" for blank in draft.blanks], []
    for at, blank in enumerate(draft.blanks):
        alone, found = Draft(draft.text.only(at, fills), (blank,)), [Candidate((fills[at],), 0.0, 0.0)]
        if not blank.choices:
            found = rank.drawn(bundle, alone, propose.draws(bundle, alone, request, request.top or 1), request)
        if not found:
            return []
        fills[at] = found[0].fills[0]
        ranked.append(found)
    return list(map(_joined, _combinations(ranked, draft.wanted(request))))


def _with_runner_up(found: list[Candidate], short: list[Candidate], wanted: int) -> list[Candidate]:
    """Where a sentence was chosen over a likely word, such as "Then", that word is the last of several fills."""
    if wanted == 1 or not short or short[0].score < -propose.BEHIND or short[0].fills in [it.fills for it in found]:
        return found
    found = found[: wanted - 1]
    return [*found, replace(short[0], score=min(short[0].score, found[-1].score))]


def _topped_up(bundle: Bundle, draft: Draft, found: list[Candidate], request: FillRequest) -> list[Candidate]:
    """Draws make up the number. They follow what the search found, so none scores higher than its last."""
    wanted = draft.wanted(request)
    if len(found) >= wanted or all(blank.choices for blank in draft.blanks) or draft.text.is_inside_a_word:
        return found
    drawn = rank.drawn(bundle, draft, propose.draws(bundle, draft, request, min(2 * wanted, MAX_BEAMS)), request)
    known, lowest = {each.fills for each in found}, found[-1].score
    return found + [replace(each, score=min(each.score, lowest)) for each in drawn if each.fills not in known]


def _of_any_length(bundle: Bundle, draft: Draft, request: FillRequest) -> list[Candidate]:
    """For blanks whose place only suggested a length, and where nothing suited it."""
    [found] = propose.beam_search(bundle, [draft], request)
    if not found:
        cure = (
            "Check the pattern and the words to avoid, raise max_tokens"
            if draft.has_demands
            else "Widen min_tokens and max_tokens"
        )
        raise HybridError(f"No fill was found. {cure}, or shorten the text.")
    return rank.searched(bundle, draft, found, request)


def _combinations(ranked: Sequence[Sequence[Candidate]], wanted: int) -> list[Result]:
    """The best candidate of each window, and then the runners-up, each of which differs from it in one window."""
    best = [found[0] for found in ranked]
    others = [[*best[:at], other, *best[at + 1 :]] for at, found in enumerate(ranked) for other in found[1:]]
    return [best, *sorted(others, key=lambda result: -sum(each.score for each in result))][:wanted]


def _joined(result: Result) -> Candidate:
    fills = tuple(fill for each in result for fill in each.fills)
    return Candidate(fills, sum(each.score for each in result), sum(each.logprob for each in result))


def _logprobs(bundle: Bundle, parts: Sequence[Window], results: Sequence[Result]) -> list[float]:
    """A `logprob` mustn't depend on how its fills were found. Most searches have computed it on their way.

    The others are scored again here, and so is a window whose text a runner-up has changed.
    """
    scored: list[list[tuple[Blanked, Candidate]]] = []
    unscored: dict[Blanked, list[Fills]] = {}
    for result in results:
        texts = [window.read(bundle, _joined(result[:at]).fills).text for at, window in enumerate(parts)]
        scored.append(list(zip(texts, result, strict=True)))
        for text, candidate in scored[-1]:
            if candidate.scored_in != text:
                unscored.setdefault(text, []).append(candidate.fills)
    anew = {text: choice_logprobs(bundle, text, options) for text, options in unscored.items()}
    return [sum(anew.get(text, {}).get(each.fills, each.logprob) for text, each in pairs) for pairs in scored]
