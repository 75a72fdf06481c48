"""Which search each blank gets: beam search for a short fill, and draws for a long one."""

import math
from collections.abc import Sequence
from dataclasses import replace

from hybrid.decoding.fill_settings import Filling
from hybrid.decoding.settings import MAX_BEAMS
from hybrid.errors import HybridError
from hybrid.inference.drawing import draw
from hybrid.inference.fill_rules import could_be_a_sentence, ends_the_text, unmarked
from hybrid.inference.fill_search import Found, Plan, search
from hybrid.inference.healing import heal, is_inside_a_word
from hybrid.inference.rescoring import CANDIDATES, rescore
from hybrid.inference.running import TooLong
from hybrid.kinds.bundle import Bundle
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY, ENDING, SENTENCE, Length
from hybrid.text.segmentation import words

# A blank that could be a sentence gets a short fill if the best of those have this probability together. On training
# text, 38 of 40 missing sentences fell below it, and 17 of 25 missing words before a capital rose above it.
SURE = 0.1
SURER = 0.5  # before a common word, such as "Spring", whose capital is itself a sign that a sentence starts there
SHORTEST_SENTENCE = 8  # tokens

Asked = Sequence[Length | None]  # for each blank


def best_fills(
    bundle: Bundle, texts: Sequence[Blanked], asked: Sequence[Asked], settings: Filling
) -> list[Found | TooLong]:
    """Search for short fills first. Then draw the long ones, and any that the search left wanting."""
    plans = [_plan(bundle, text, lengths, settings) for text, lengths in zip(texts, asked, strict=True)]
    searching = [
        at
        for at, plan in enumerate(plans)
        if not (plan.temperature or all(each.drawn for each in plan.lengths or [ANY]))
    ]
    short = dict(zip(searching, _searched(bundle, [(texts[at], plans[at]) for at in searching]), strict=True))
    results = [_completed(bundle, text, asked[at], plans[at], short.get(at, [])) for at, text in enumerate(texts)]
    return [
        found if isinstance(found, TooLong) else _with_logprobs_as_choices(bundle, text, found)
        for text, found in zip(texts, results, strict=True)
    ]


def as_choices(bundle: Bundle, text: Blanked, fills: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], float]:
    """The log-probability that each of `fills` gets as the choices of the text's blanks, if a model can be given it."""
    spellings = {each: tuple(tuple(bundle.tokenizer.encode_piece(f" {fill}")) for fill in each) for each in fills}
    fills = [each for each in fills if all(map(bundle.tokenizer.encode_piece, each))]
    # A lone blank's fills share one search, unless two of them are the same tokens.
    together = fills and text.count == 1 and len(set(spellings.values())) == len(spellings)
    groups = [fills] if together else [[each] for each in fills]
    plans = [Plan(beams=1, choices=list(zip(*group, strict=True))) for group in groups]
    results = _searched(bundle, [(text, plan) for plan in plans])
    return {each.fills: each.logprob for found in results if not isinstance(found, TooLong) for each in found}


def _with_logprobs_as_choices(bundle: Bundle, text: Blanked, found: Found) -> Found:
    """A fill's `logprob` mustn't depend on how it was found. Most searches have computed it on their way."""
    if not bundle.writes:  # a bare encoder's fill is the one token that it wrote
        return found
    inside = is_inside_a_word(text)  # a choice there is scored as its whole word
    if not (others := [each.fills for each in found if inside or not each.as_choice]):
        return found
    logprobs = as_choices(bundle, text, others)
    return [replace(each, logprob=logprobs.get(each.fills, each.logprob)) for each in found]


def _plan(bundle: Bundle, text: Blanked, asked: Asked, settings: Filling) -> Plan:
    """A blank at the end finishes the text. A bare encoder's fills are left as its own likeliest tokens."""
    if any(length and choices for length, choices in zip(asked, settings.choices_for(text.count), strict=True)):
        raise HybridError("A blank has both choices and a length. Give it one of them.")
    if not (bundle.writes or any(asked)):
        return Plan(**vars(settings))
    lengths = [each or (ENDING if bundle.writes and ends_the_text(text, at) else ANY) for at, each in enumerate(asked)]
    return Plan(**vars(settings), lengths=lengths)


def _searched(bundle: Bundle, texts: Sequence[tuple[Blanked, Plan]]) -> list[Found | TooLong]:
    """Beam search, for more fills than are wanted wherever they will be ranked anew. Long blanks get a stopgap."""
    requests = []
    for text, plan in texts:
        plan = replace(plan, lengths=[ANY if each.drawn else each for each in plan.lengths])
        wanted, heals = plan.wanted(text.count), _heals(bundle, text, plan)
        if heals or _rescores(bundle, text, plan):
            plan = replace(plan, top=max(wanted, CANDIDATES), needed=None if heals or text.count > 1 else wanted)
        requests.append((text, plan))
    results = search(bundle, requests)
    for index, ((text, plan), found) in enumerate(zip(texts, results, strict=True)):
        if found and not isinstance(found, TooLong):
            if _heals(bundle, text, plan):
                results[index] = heal(bundle, text, found, replace(plan, lengths=()))
            elif _rescores(bundle, text, plan) and not _will_be_drawn(bundle, text, plan, found):
                results[index] = rescore(bundle, text, found)
    return results


def _heals(bundle: Bundle, text: Blanked, plan: Plan) -> bool:
    ranged = plan.max_tokens is not None or plan.min_tokens > 1  # in tokens, which healing would change
    sized = any(each.fewest for each in plan.lengths)
    return bundle.writes and not (ranged or sized) and is_inside_a_word(text)


def _rescores(bundle: Bundle, text: Blanked, plan: Plan) -> bool:
    judged = bundle.has_mlm_head or bundle.causal_half() is not None
    return plan.rescore and bundle.writes and judged and not any(plan.choices_for(text.count))


def _will_be_drawn(bundle: Bundle, text: Blanked, plan: Plan, short: Found) -> bool:
    """Whether a lone blank gets a sentence, so that the order of its short fills doesn't matter."""
    free = list(plan.lengths) in ([ANY], [ENDING]) and plan.longest(SENTENCE) >= SHORTEST_SENTENCE
    return free and could_be_a_sentence(text, 0) and not _is_sure(bundle, text, 0, short)


def _completed(bundle: Bundle, text: Blanked, asked: Asked, plan: Plan, short: Found | TooLong) -> Found | TooLong:
    """`short` is what beam search found, if it ran."""
    if isinstance(short, TooLong):
        return short
    wanted, choices, lengths = plan.wanted(text.count), plan.choices_for(text.count), list(plan.lengths)
    if bundle.writes and not any(choices) and plan.longest(SENTENCE) >= SHORTEST_SENTENCE:
        for at in range(text.count):
            if asked[at] is None and could_be_a_sentence(text, at) and not _is_short(bundle, text, at, plan, short):
                lengths[at] = SENTENCE
    short = short if any(choices) else _without_twins(text, short)

    found: Found | TooLong = short
    if not short or any(each.drawn for each in lengths):
        if short:  # the short blanks keep their best fills
            choices = [None if length.drawn else [fill] for length, fill in zip(lengths, short[0].fills, strict=True)]
        found = draw(bundle, text, replace(plan, lengths=lengths, choices=choices, top=wanted))
    elif len(short) < wanted and not all(choices) and not is_inside_a_word(text):
        found = _topped_up(bundle, text, plan, short)

    if not found and any(asked):
        raise HybridError("No fill of that length was found. Ask for another, or widen min_tokens and max_tokens.")
    if not found or (isinstance(found, TooLong) and short and not any(asked)):  # the place only suggested a length
        [found] = [short] if short else _searched(bundle, [(text, replace(plan, lengths=(), temperature=0.0))])
    return found if isinstance(found, TooLong) else found[:wanted]


def _topped_up(bundle: Bundle, text: Blanked, plan: Plan, found: Found) -> Found:
    """Draws make up the number. They follow what the search found, so none scores higher than its last."""
    drawn = draw(bundle, text, replace(plan, top=min(2 * plan.wanted(text.count), MAX_BEAMS)))
    if isinstance(drawn, TooLong):
        return found
    known, lowest = {each.fills for each in found}, found[-1].score
    return found + [replace(each, score=min(each.score, lowest)) for each in drawn if each.fills not in known]


def _is_short(bundle: Bundle, text: Blanked, at: int, plan: Plan, short: Found) -> bool:
    """Whether the model expects a few words in a blank that could be a sentence, as before a name or "I"."""
    if text.count > 1 or not short:
        alone = text.only(at, short[0].fills if short else ["…"] * text.count)
        [found] = search(bundle, [(alone, Plan(CANDIDATES, min_tokens=plan.min_tokens, lengths=[ANY]))])
        short = [] if isinstance(found, TooLong) else found
    return _is_sure(bundle, text, at, short)


def _is_sure(bundle: Bundle, text: Blanked, at: int, short: Found) -> bool:
    word = "".join(words(text.pieces[at + 1][:40])[:1])
    common = len(word) > 1 and len(bundle.tokenizer.encode_piece(f" {word.lower()}")) == 1
    inside_text = bool(text.pieces[at].strip())
    return sum(math.exp(each.score) for each in short) > (SURER if common and inside_text else SURE)


def _without_twins(text: Blanked, found: Found) -> Found:
    """Two blanks of a list mustn't get the same item, unless nothing else was found."""

    def twins(fills: Sequence[str]) -> int:
        lines = [unmarked(line) for line in text.join(fills).split("\n") if unmarked(line)]
        return len(lines) - len(set(lines))

    fewest = min((twins(each.fills) for each in found), default=0)
    return [each for each in found if twins(each.fills) == fewest] if text.count > 1 else found
