"""One search for the fills of a draft: from strings to the tokens of `decoding/blanks.py`, and back."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hybrid.decoding.blanks import Constraints, Finished, Template, Tokens, fill_blanks
from hybrid.errors import HybridError
from hybrid.inference.running import TooLong, check_cache, check_fit, check_texts, in_batches
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest
from hybrid.runtime.prefix_tree import PrefixTrees
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY
from hybrid.text.sentences import stems
from hybrid.text.tokenizer import Tokenizer
from hybrid.writing.request import Draft
from hybrid.writing.rules import FillRules

PATTERN_BEAMS = 24  # many likely tokens start a match and lead nowhere, as "5" does for a time of two digits
BEAMS, JOINT_BEAMS = 4, 8  # for one blank, and for several, whose first fills must survive the later ones
REPEAT_PENALTY = 2.0  # nats by which a long draw shuns a word that it, or the text before it, has just used
NEAR = 20  # the words of that text which count

Fills = tuple[str, ...]  # a string for each blank


@dataclass(frozen=True)
class Candidate:
    fills: Fills
    score: float  # what it is ranked by: the search's log-probability, until it is re-scored
    logprob: float  # the model's, for one spelling of the fills
    # The text in which the fills would get that `logprob` as choices. There is none if the search told the model their
    # length, or spelled them in unusual tokens.
    scored_in: Blanked | None = None
    # What a causal half read during the search, from which the ranker reads on.
    cache: PrefixTrees | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Search:
    draft: Draft
    request: FillRequest  # for what a fill may be. The fields below say how this search looks for some
    top: int
    beams: int | None = None
    enough: int | None = None  # where the rest of the `top` fills are only candidates, and not worth waiting for
    temperature: float = 0.0
    seed: int | None = None
    margin: float = math.inf  # nats behind the best at which one of those others is dropped
    to_rank: bool = False  # whether its candidates keep the causal half's cache, which is tens of megabytes


@dataclass(frozen=True)
class Encoded:
    """A draft in its model's format."""

    source: list[int]
    prefix: list[int]  # of the target, before its first blank
    literals: list[list[int]]  # of the target, after each blank
    choices: list[dict[Tokens, str] | None]
    longest: list[int]  # the most tokens of each fill
    tells_lengths: bool


@dataclass(frozen=True)
class _Job:
    search: Search
    encoded: Encoded
    template: Template
    beams: int
    slots: int  # in the KV cache


def search(bundle: Bundle, searches: Sequence[Search], tokens: np.ndarray | None = None) -> list[list[Candidate]]:
    """Each search's candidates, best first, or none if it doesn't fit the model. `tokens` are those a fill may have."""
    runtime = bundle.runtime(writing=True)
    masks = _logit_masks(bundle, bundle.tokenizer.writable if tokens is None else tokens)
    jobs = [_job(bundle, each, masks) for each in searches]

    @torch.inference_mode()
    def run(batch: list[_Job]) -> list[list[Candidate]]:
        steps, width = max(job.template.steps for job in batch), batch[0].beams
        sources, prefixes = [job.encoded.source for job in batch], [job.encoded.prefix for job in batch]
        session = bundle.start(runtime, sources, prefixes, width, steps)
        results = fill_blanks(session, [job.template for job in batch], width, batch[0].search.top)
        caches = bundle.causal_caches(runtime, session) if any(job.search.to_rank for job in batch) else {}
        return [_candidates(bundle, job, results[at], caches.get(at)) for at, job in enumerate(batch)]

    def size(job: _Job) -> int:
        return len(job.encoded.source) + job.beams * job.template.steps

    def kind(job: _Job) -> tuple[int, ...]:
        layout = bundle.batch_key(len(job.encoded.source), len(job.encoded.prefix), job.template.steps)
        return job.search.top, job.beams, *layout

    found = iter(in_batches([job for job in jobs if job], size, run, kind, slots=lambda job: job.slots))
    return [next(found) if job else [] for job in jobs]


def answer_logprobs(bundle: Bundle, texts: Sequence[Blanked], answers: Sequence[Sequence[str]]) -> list[float | None]:
    """The decoder's log-probability of each text's answers, one for each blank. None for a text that is too long."""
    pinned = [_among(text, [each]) for text, each in zip(texts, answers, strict=True)]
    return [found[0].logprob if found else None for found in search(bundle, pinned)]


def choice_logprobs(bundle: Bundle, text: Blanked, options: Sequence[Fills]) -> dict[Fills, float]:
    """What each option gets as the choices of the text's blanks, if it can be given. In a word, it is the word's."""
    written = {option: option for option in options}
    if bundle.writes and text.is_inside_a_word:
        parts, text = text.word_parts, text.whole_words()
        written = {option: tuple(map(str.join, option, parts)) for option in options}
    spellings = {fills: _usual_spelling(bundle.tokenizer, text, fills) for fills in written.values()}
    possible = [
        fills for fills, runs in spellings.items() if all(run and (bundle.writes or not run[1:]) for run in runs)
    ]
    # A lone blank's fills share one search, unless two of them are the same tokens.
    together = possible and text.count == 1 and len(set(spellings.values())) == len(spellings)
    searches = [_among(text, possible)] if together else [_among(text, [fills]) for fills in possible]
    with bundle.searching():
        logprobs = {each.fills: each.logprob for found in search(bundle, searches) for each in found}
    return {option: logprobs[fills] for option, fills in written.items() if fills in logprobs}


def _among(text: Blanked, options: Sequence[Sequence[str]]) -> Search:
    draft = Draft.plain(text).with_choices(list(zip(*options, strict=True)))
    return Search(draft, FillRequest(), top=len(options), beams=1)


def fits(bundle: Bundle, draft: Draft, request: FillRequest) -> bool:
    try:
        encode(bundle, draft, request)
    except TooLong:
        return False
    return True


def encode(bundle: Bundle, draft: Draft, request: FillRequest) -> Encoded:
    """Raises `TooLong` unless the model has positions for the text and its longest fills."""
    tokenizer, format, pieces = bundle.tokenizer, bundle.format, draft.text.pieces
    check_texts(bundle, ["".join(pieces)])
    kept = [tokenizer.encode_before_word(piece.removesuffix(" "), not at) for at, piece in enumerate(pieces[:-1])]
    kept.append(tokenizer.encode_piece(pieces[-1]))
    source = format.sized_source(kept, [blank.length.told if blank.length else None for blank in draft.blanks])
    prefix, *literals = format.literals(kept)

    choices, longest = [], []
    for blank, spaced in zip(draft.blanks, _spacing(tokenizer, draft.text), strict=True):
        spelled = _spelled_choices(bundle, blank.choices, spaced) if blank.choices else None
        free = request.longest(blank.length or ANY) if bundle.writes else 1
        choices.append(spelled)
        longest.append(max(map(len, spelled)) if spelled else free)
    check_fit(bundle, len(source))
    check_fit(bundle, *bundle.positions(len(source), len(prefix), sum(longest) + sum(map(len, literals)), max(longest)))
    return Encoded(source, prefix, literals, choices, longest, source != format.sized_source(kept, []))


def _job(bundle: Bundle, search: Search, masks: dict[bool | None, Tensor]) -> _Job | None:
    tokenizer, format, draft, text = bundle.tokenizer, bundle.format, search.draft, search.draft.text
    try:
        encoded = encode(bundle, draft, search.request)
    except TooLong:
        return None
    blanks = []
    for at, (blank, spaced) in enumerate(zip(draft.blanks, _spacing(tokenizer, text), strict=True)):
        rules = FillRules(blank, text.pieces[at + 1]) if blank.length or blank.pattern or blank.avoid else None
        used = set(stems(" ".join(text.pieces[at].split()[-NEAR:]))) if blank.drawn else None
        constraints = Constraints(
            first=masks[spaced],
            later=masks[None],
            min_tokens=search.request.min_tokens,
            max_tokens=encoded.longest[at],
            spell=partial(_spell, tokenizer, rules),
            viable=partial(_viable, tokenizer, rules),
            narrow=blank.pattern is not None,
            penalty=partial(_penalty, tokenizer, used),
            choices=encoded.choices[at],
            echo=tuple(token for token in encoded.literals[at][:2] if token != format.end),
        )
        blanks.append(constraints)
    ending = format.other_ending(text.count)
    template = Template(blanks, encoded.literals, ending, search.temperature, search.seed, search.enough, search.margin)

    usual = PATTERN_BEAMS if any(blank.pattern for blank in draft.blanks) else JOINT_BEAMS if text.count > 1 else BEAMS
    beams = max(search.beams or usual, search.enough or search.top, draft.most_choices)
    slots = bundle.cache_slots(len(encoded.source), len(encoded.prefix), beams, template.steps)
    check_cache(bundle, slots, "Lower top, beams or max_tokens, or fill fewer blanks at once.")
    return _Job(search, encoded, template, beams, slots)


def _candidates(bundle: Bundle, job: _Job, finished: Sequence[Finished], cache: PrefixTrees | None) -> list[Candidate]:
    text, candidates = job.search.draft.text, []
    plainly_asked = not (job.encoded.tells_lengths or text.is_inside_a_word)
    for fills, total, spellings in finished:
        usual = _usual_spelling(bundle.tokenizer, text, fills)
        as_choices = (
            plainly_asked and usual in spellings
        ) or not bundle.writes  # whose fill is the token that it wrote
        logprob = spellings.get(usual, max(spellings.values()))
        candidates.append(Candidate(fills, total, logprob, text if as_choices else None, cache))
    return candidates


def _spacing(tokenizer: Tokenizer, text: Blanked) -> list[bool]:
    """Whether each fill's first token spells a space: the model sees one before a blank as part of that token."""
    return [tokenizer.spaced_after(piece or ("a" if at else "")) for at, piece in enumerate(text.pieces[:-1])]


def _usual_spelling(tokenizer: Tokenizer, text: Blanked, fills: Fills) -> tuple[Tokens, ...]:
    pairs = zip(fills, _spacing(tokenizer, text), strict=True)
    return tuple(tuple(tokenizer.encode_piece(" " * spaced + fill)) for fill, spaced in pairs)


def _logit_masks(bundle: Bundle, writable: np.ndarray) -> dict[bool | None, Tensor]:
    """What is added to the scores of a token that must start with a space, must not, or may."""
    spaced = bundle.tokenizer.spaced
    allowed = {True: writable & spaced, False: writable & ~spaced, None: writable}
    return {key: torch.from_numpy(tokens).float().log() for key, tokens in allowed.items()}


def _spell(tokenizer: Tokenizer, rules: FillRules | None, tokens: Tokens) -> str | None:
    text = tokenizer.decode_piece(tokens).removeprefix(" ")
    return text if is_fill(text) and (rules is None or rules.may_be(text)) else None


def _viable(tokenizer: Tokenizer, rules: FillRules | None, written: Tokens, tokens: Iterable[int]) -> Iterable[int]:
    if rules is None:
        return tokens
    fill, pieces = tokenizer.decode_piece(written), tokenizer.pieces
    if fill.endswith("\ufffd"):  # only the bytes together say what a character is
        return (token for token in tokens if rules.may_begin(tokenizer.decode_piece((*written, token))))
    return (token for token in tokens if rules.may_begin(fill, pieces[token]))


def _penalty(tokenizer: Tokenizer, used: set[str] | None, tokens: Tokens) -> float:
    """A small model that has just read a word is far too ready to write it again."""
    if used is None or not (last := stems(tokenizer.pieces[tokens[-1]])):
        return 0.0
    earlier = stems("".join(tokenizer.pieces[token] for token in tokens[:-1]))
    return REPEAT_PENALTY * (last[0] in used or last[0] in earlier)


def is_fill(text: str) -> bool:
    """A fill brings no whitespace to its edges, and no half of a character."""
    return bool(text) and text == text.strip() and "\ufffd" not in text


def _spelled_choices(bundle: Bundle, choices: Sequence[str], spaced: bool) -> dict[Tokens, str]:
    check_texts(bundle, choices)
    spelled: dict[Tokens, str] = {}
    for choice in choices:
        tokens = tuple(bundle.tokenizer.encode_piece(" " * spaced + choice))
        if not tokens or spelled.setdefault(tokens, choice) != choice:
            raise HybridError(f"{bundle.name} can't tell {choice!r} from {spelled.get(tokens, '')!r}. Leave it out.")
        if not bundle.writes and len(tokens) > 1:
            raise HybridError(
                f"{choice!r} is {len(tokens)} tokens, and a bare encoder fills one a blank. Pair it, or use a pairing."
            )
    return spelled
