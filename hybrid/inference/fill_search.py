"""Search for the fills of texts that fit their model: from strings to the beam search's tokens, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hybrid.decoding.blanks import Blank, Finished, Template, Tokens, fill_blanks
from hybrid.decoding.fill_settings import Filling
from hybrid.errors import HybridError
from hybrid.inference.fill_rules import FillRules
from hybrid.inference.running import (
    TooLong,
    check_cache,
    check_fit,
    check_lm_head,
    check_texts,
    in_batches,
)
from hybrid.kinds.bundle import Bundle
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY, Length
from hybrid.text.tokenizer import Tokenizer

BEAMS, JOINT_BEAMS = 4, 8  # for one blank, and for several, whose first fills must survive the later ones
BEHIND = 4.0  # nats: a fill that is further behind the best isn't re-scored


@dataclass(frozen=True)
class Candidate:
    fills: tuple[str, ...]  # a string for each blank
    score: float  # what it is ranked by: the search's log-probability, until it is re-scored
    logprob: float  # the model's, for one spelling of the fills
    # Whether `logprob` is what the fills would get as choices: in their usual tokens, and with no length told.
    as_choice: bool


Found = list[Candidate]  # best first


@dataclass(frozen=True)
class Plan(Filling):
    """The settings for one text."""

    lengths: Sequence[Length] = ()  # for each blank; with none, any string will do
    needed: int | None = None  # where the rest of the `top` fills are only candidates, and not worth waiting for


@dataclass(frozen=True)
class _Request:
    source: list[int]
    prefix: list[int]
    template: Template
    top: int
    beams: int
    slots: int  # in the KV cache
    kind: tuple[int, ...]  # only requests of one kind share a batch
    spaced: list[bool]  # whether each blank's first token spells a space
    told: bool  # whether the source tells a blank's length


def search(bundle: Bundle, texts: Sequence[tuple[Blanked, Plan]]) -> list[Found | TooLong]:
    """Each text's fills under its own settings, or the reason why it doesn't fit."""
    found = search_among(bundle, texts, bundle.tokenizer.writable)
    for index in (index for index, fills in enumerate(found) if not (fills or texts[index][1].lengths)):
        # Every beam ended in whitespace or half a character, as an untrained model's can. These tokens can't.
        whole = [_is_fill(piece.removeprefix(" ")) for piece in bundle.tokenizer.pieces]
        [found[index]] = search_among(bundle, [texts[index]], bundle.tokenizer.writable & whole)
    return found


def search_among(bundle: Bundle, texts: Sequence[tuple[Blanked, Plan]], tokens: np.ndarray) -> list[Found | TooLong]:
    """`tokens` says which ones a fill may have."""
    check_lm_head(bundle)
    runtime, logit_masks = bundle.runtime(writing=True), _logit_masks(bundle, tokens)
    requests: list[_Request | TooLong] = []
    for text, settings in texts:
        try:
            requests.append(_request(bundle, text, settings, logit_masks))
        except TooLong as error:
            requests.append(error)

    @torch.inference_mode()
    def run(batch: list[_Request]) -> list[Found]:
        steps, width = max(each.template.steps for each in batch), batch[0].beams
        sources, prefixes = [each.source for each in batch], [each.prefix for each in batch]
        session = bundle.start(runtime, sources, prefixes, width, steps)
        results = fill_blanks(session, [each.template for each in batch], width, batch[0].top)
        return [
            [_candidate(bundle, request, each) for each in finished]
            for request, finished in zip(batch, results, strict=True)
        ]

    def size(request: _Request) -> int:
        return len(request.source) + request.beams * request.template.steps

    fitting = [each for each in requests if isinstance(each, _Request)]
    found = iter(in_batches(fitting, size, run, kind=lambda each: each.kind, slots=lambda each: each.slots))
    return [each if isinstance(each, TooLong) else next(found) for each in requests]


def _candidate(bundle: Bundle, request: _Request, finished: Finished) -> Candidate:
    fills, total, spellings = finished
    usual = tuple(map(partial(_usual_tokens, bundle.tokenizer), fills, request.spaced))
    logprob = spellings.get(usual, max(spellings.values()))
    return Candidate(fills, total, logprob, as_choice=usual in spellings and not request.told)


def _usual_tokens(tokenizer: Tokenizer, fill: str, spaced: bool) -> Tokens:
    return tuple(tokenizer.encode_piece(" " * spaced + fill))


def _request(bundle: Bundle, text: Blanked, settings: Plan, logit_masks: dict[bool | None, Tensor]) -> _Request:
    """The model sees one space before a blank as part of the fill's first token."""
    tokenizer, format = bundle.tokenizer, bundle.format
    check_texts(bundle, ["".join(text.pieces)])
    kept = [tokenizer.encode_before_word(piece.removesuffix(" "), not at) for at, piece in enumerate(text.pieces[:-1])]
    kept.append(tokenizer.encode_piece(text.pieces[-1]))
    source = format.sized_source(kept, [length.told for length in settings.lengths])
    prefix, *literals = format.literals(kept)

    if not bundle.writes and settings.min_tokens > 1:
        raise HybridError(f"{bundle.name} is a bare encoder, and fills one token a blank. Pair it to write more.")
    blanks, spacing = [], []
    for index, choices in enumerate(settings.choices_for(text.count)):
        before = text.pieces[index] or ("a" if index else "")
        spaced = tokenizer.spaced_after(before)
        spacing.append(spaced)
        allowed = choices and _spelled_choices(bundle, choices, spaced)
        echo = tuple(token for token in literals[index][:2] if token != format.end)
        rules = FillRules(text, index, settings.lengths[index]) if settings.lengths else None
        longest = settings.longest(rules.length if rules else ANY) if bundle.writes else 1
        masks, spell = (logit_masks[spaced], logit_masks[None]), partial(_spell, tokenizer, rules)
        viable = partial(_viable, tokenizer, rules)
        blanks.append(Blank(*masks, settings.min_tokens, longest, spell, allowed or None, echo, viable))
    ending = format.other_ending(text.count)
    template = Template(blanks, literals, ending, settings.temperature, settings.seed, settings.needed, BEHIND)

    longest_blank = max(Template([blank], []).steps for blank in blanks)
    check_fit(bundle, len(source))
    check_fit(bundle, *bundle.positions(len(source), len(prefix), template.steps, longest_blank))
    most, top = max(len(blank.choices or ()) for blank in blanks), settings.wanted(text.count)
    beams = max(settings.beams or (BEAMS if len(blanks) == 1 else JOINT_BEAMS), top, most)
    slots = bundle.cache_slots(len(source), len(prefix), beams, template.steps)
    check_cache(bundle, slots, "Lower top, beams or max_tokens, or fill fewer blanks at once.")
    kind = top, beams, *bundle.batch_key(len(source), len(prefix), template.steps)
    return _Request(source, prefix, template, top, beams, slots, kind, spacing, source != format.sized_source(kept, []))


def _logit_masks(bundle: Bundle, writable: np.ndarray) -> dict[bool | None, Tensor]:
    """What is added to the scores of a token that must start with a space, must not, or may."""
    spaced = bundle.tokenizer.spaced
    allowed = {True: writable & spaced, False: writable & ~spaced, None: writable}
    return {key: torch.from_numpy(tokens).float().log() for key, tokens in allowed.items()}


def _spell(tokenizer: Tokenizer, rules: FillRules | None, tokens: Tokens) -> str | None:
    text = tokenizer.decode_piece(tokens).removeprefix(" ")
    return text if _is_fill(text) and (rules is None or rules.may_be(text)) else None


def _viable(tokenizer: Tokenizer, rules: FillRules | None, tokens: Tokens) -> bool:
    return rules is None or rules.may_begin(tokenizer.decode_piece(tokens).removeprefix(" "))


def _is_fill(text: str) -> bool:
    """A fill brings no whitespace to its edges, and no half of a character."""
    return bool(text) and text == text.strip() and "\ufffd" not in text


def _spelled_choices(bundle: Bundle, choices: Sequence[str], spaced: bool) -> dict[Tokens, str]:
    check_texts(bundle, choices)
    spelled: dict[Tokens, str] = {}
    for choice in choices:
        tokens = _usual_tokens(bundle.tokenizer, choice, spaced)
        if not tokens or spelled.setdefault(tokens, choice) != choice:
            raise HybridError(f"{bundle.name} can't tell {choice!r} from {spelled.get(tokens, '')!r}. Leave it out.")
        if not bundle.writes and len(tokens) > 1:
            raise HybridError(
                f"{choice!r} is {len(tokens)} tokens, and a bare encoder fills one a blank. Pair it, or use a pairing."
            )
    return spelled
