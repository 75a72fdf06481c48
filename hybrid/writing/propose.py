"""The fourth step: candidates from the decoder, by beam search for a short fill and by sampling for a long one."""

import math
import random
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import MAX_BEAMS, FillRequest
from hybrid.runtime.seeds import seeded
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY
from hybrid.text.sentences import ends_sentence
from hybrid.writing import sentences
from hybrid.writing.request import Draft
from hybrid.writing.search import Candidate, Fills, Search, is_fill, search

CANDIDATES = 8  # the fewest fills that beam search gives for ranking, if it comes across them
BEHIND = 4.0  # nats behind the best fill at which a beam that could only be a spare is dropped

DRAWS, ROUNDS = 12, 3
SENTENCE_DRAWS = 24  # by a causal half with a prefix, whose draws cost about half as much
AWAITED = 4  # draws that are finished however unlikely they are
HOPELESS = 14.0  # nats behind the best draw at which any other is dropped: it would be long, and seldom the best
TEMPERATURE = 0.65


def beam_search(bundle: Bundle, drafts: Sequence[Draft], request: FillRequest) -> list[list[Candidate]]:
    """Each draft's likeliest fills, with spares for the ranker. A long blank gets a stopgap."""
    searches = []
    for draft in drafts:
        short = draft.with_lengths([ANY if blank.drawn else blank.length for blank in draft.blanks])
        wanted, has_spares = draft.wanted(request), bundle.writes and not draft.has_choices
        top = max(wanted, CANDIDATES) if has_spares or _is_healed(bundle, draft, request) else wanted
        enough = wanted if has_spares and draft.text.count == 1 and not draft.text.is_inside_a_word else None
        searches.append(Search(short, request, top, request.beams, enough, margin=BEHIND, to_rank=has_spares))

    results = []
    for each, found in zip(searches, search(bundle, searches), strict=True):
        if not found and not any(blank.length or blank.pattern for blank in each.draft.blanks):
            # Every beam ended in whitespace or half a character, as an untrained model's can. These tokens can't.
            whole = [is_fill(piece.removeprefix(" ")) for piece in bundle.tokenizer.pieces]
            [found] = search(bundle, [each], bundle.tokenizer.writable & whole)
        if found and _is_healed(bundle, each.draft, request):
            found = _healed(bundle, each.draft, found, request)
        results.append(found)
    return results


def draws(bundle: Bundle, draft: Draft, request: FillRequest, wanted: int) -> list[Candidate]:
    """Distinct samples. The likeliest string is short and dull, so beam search can't write a sentence.

    Each round that finds too few is followed by a hotter one. With no temperature and no seed the draws are seeded from
    the text, so that a result repeats.
    """
    repeatable = request.seed is None and not request.temperature
    rng = random.Random(repr(draft.text.pieces)) if repeatable else seeded(request.seed)
    found: dict[Fills, Candidate] = {}
    margin = math.inf if request.temperature else HOPELESS
    usual = SENTENCE_DRAWS if _is_prefixed(bundle, draft) else DRAWS
    for hotter in range(ROUNDS):
        temperature = (request.temperature or TEMPERATURE) * 1.3**hotter
        count = max(wanted, 1 if request.temperature and not hotter else usual)
        each = Search(
            draft, request, count, count, max(wanted, AWAITED), temperature, rng.getrandbits(62), margin, to_rank=True
        )
        found |= {candidate.fills: candidate for candidate in long_fills(bundle, each)}
        if len(found) >= wanted:
            break
    return list(found.values())


def long_fills(bundle: Bundle, asked: Search) -> list[Candidate]:
    """A lone sentence is the causal half's to write, if that has a prefix for it and room for the prompt."""
    if _is_prefixed(bundle, asked.draft) and (found := sentences.search_for(bundle, asked)) is not None:
        return found
    return search(bundle, [asked])[0]


def _is_prefixed(bundle: Bundle, draft: Draft) -> bool:
    """The prefix goes on from a sentence. After a heading, a greeting or nothing, it would write a whole beginning."""
    text = draft.text
    return text.count == 1 and ends_sentence(text.pieces[0]) and sentences.can_write(bundle, draft.blanks[0])


def is_ranked(bundle: Bundle, draft: Draft, request: FillRequest) -> bool:
    """Whether what beam search finds is ranked anew. Choices, whole words and an encoder's tokens keep their order."""
    return bundle.writes and not draft.has_choices and not _is_healed(bundle, draft, request)


def _is_healed(bundle: Bundle, draft: Draft, request: FillRequest) -> bool:
    counts_tokens = request.max_tokens is not None or request.min_tokens > 1  # which healing would change
    has_rules = any(blank.pattern or blank.avoid or (blank.fewest_words and not blank.drawn) for blank in draft.blanks)
    return bundle.writes and not (counts_tokens or has_rules) and draft.text.is_inside_a_word


def _healed(bundle: Bundle, draft: Draft, found: list[Candidate], request: FillRequest) -> list[Candidate]:
    """Token healing. A model has met "unbelievable" whole, and hardly ever as "un", "believ" and "able".

    So the vocabulary's own words that fit join the search's, and all are ranked as whole words, in their usual tokens.
    """
    parts, whole = draft.text.word_parts, draft.text.whole_words()
    words = [[each.fills[at].join(around) for each in found] for at, around in enumerate(parts)]
    lists = []
    for at, blank in enumerate(draft.blanks):
        options = [choice.join(parts[at]) for choice in blank.choices] if blank.choices else words[at]
        if any(parts[at]) and not blank.choices:
            alone = whole.only(at, [each[0] for each in words])
            options = _vocabulary_words(bundle, alone, *parts[at], len(found)) + options
        distinct = {tuple(bundle.tokenizer.encode_piece(f" {option}")): option for option in reversed(options)}
        lists.append(tuple(reversed(distinct.values()))[:MAX_BEAMS])

    def between_parts(words: Fills) -> Fills:
        return tuple(word.removeprefix(stem).removesuffix(end) for word, (stem, end) in zip(words, parts, strict=True))

    choices = Draft.plain(whole).with_choices(lists)
    [ranked] = search(bundle, [Search(choices, request, draft.wanted(request), request.beams)])
    return [replace(each, fills=between_parts(each.fills), scored_in=draft.text) for each in ranked] or found


def _vocabulary_words(bundle: Bundle, text: Blanked, stem: str, ending: str, count: int) -> list[str]:
    """The likeliest words of one token that start and end so."""
    pattern = re.compile(rf" ?{stem}\w+{ending}")
    fitting = np.array([bool(pattern.fullmatch(piece)) for piece in bundle.tokenizer.pieces])
    one_token = Search(Draft.plain(text), FillRequest(max_tokens=1), count)
    return [each.fills[0] for each in search(bundle, [one_token], fitting & bundle.tokenizer.writable)[0]]
