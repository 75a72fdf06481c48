"""Span corruption in PyTorch. It defines the bits that the kernels must give, and is also the fast path on a CPU.

A document of n units with `kept` of them left in view is described by two subsets. Its spans lie in
`spans` of the `kept + 1` *gaps* before, between and after the kept units, and its hidden units are
divided among the spans at `spans - 1` of the `noise - 1` *cuts* between them. Every arrangement of spans
that don't touch is exactly one such pair, so uniform subsets give a uniform arrangement.

There are n gaps and cuts together. Candidate u gets the key `hash(seed, u)`, the first `kept + 1`
candidates are the gaps, and the smallest keys of each kind win.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

LOW_32 = 0xFFFFFFFF
HAS_FLOAT64 = ("cpu", "cuda")  # Apple's GPUs and some of Intel's don't


def _mix(x: Tensor) -> Tensor:
    """A permutation of 32-bit values, with constants from the hash-prospector project. Products fit in int64."""
    x = (x ^ (x >> 16)) * 0x21F0AAAD & LOW_32
    x = (x ^ (x >> 15)) * 0x735A2D97 & LOW_32
    return x ^ (x >> 15)


def _round_keys(seeds: Tensor) -> tuple[Tensor, Tensor]:
    """Two 32-bit keys, each of which depends on every bit of the seed."""
    low = _mix((seeds & LOW_32) ^ 0x3C6EF372)
    outer = _mix((seeds >> 32 & LOW_32) ^ low)
    return _mix(low ^ _mix(outer ^ 0x1B873593)), outer


def _counts(units: Tensor, width: int, density: float, mean_span: float) -> tuple[Tensor, Tensor]:
    """`span_counts` for every document, none of which has more than `width` units."""
    if units.device.type in HAS_FLOAT64:
        return _float64_counts(units, density, mean_span)
    # float32 would round some counts the other way, so the host tabulates them for every possible length.
    table = torch.stack(_float64_counts(torch.arange(width + 1, device="cpu"), density, mean_span)).to(units.device)
    return table[0][units], table[1][units]


def _float64_counts(units: Tensor, density: float, mean_span: float) -> tuple[Tensor, Tensor]:
    noise = (units.double() * density).round().long().clamp(min=1).minimum(units - 1).clamp(min=0)
    # On CUDA, dividing by a Python number multiplies by its reciprocal, which can move a tie.
    spans = (noise / torch.full_like(noise, mean_span, dtype=torch.float64)).round().long()
    return noise, spans.clamp(min=1).minimum(units - noise + 1).minimum(noise)


def _bounds(lengths: Tensor, width: int) -> Tensor:
    """[B, N + 2]: where each document starts, then the padding, which acts as one more, then the row's end."""
    ends = lengths.long().clamp(0, width).cumsum(1).clamp(max=width)
    return F.pad(F.pad(ends, (1, 0)), (0, 1), value=width)


def _owners(bounds: Tensor, width: int) -> Tensor:
    """[B, L]: the document that holds each place."""
    marks = bounds.new_zeros(len(bounds), width + 1)
    starts = bounds[:, 1:-1]
    return marks.scatter_add_(1, starts, torch.ones_like(starts)).cumsum(1)[:, :width]


def _running(values: Tensor) -> Tensor:
    """[B, L + 1]: the sum of the values before each place."""
    return F.pad(values.cumsum(1), (1, 0))


def _draw(bounds: Tensor, seeds: Tensor, width: int, density: float, mean_span: float) -> Tensor:
    """[B, L]: the span number of each unit."""
    place = torch.arange(width, device=bounds.device).expand(len(bounds), width)
    owner = _owners(bounds, width)
    units = bounds.diff()
    noise, spans = _counts(F.pad(units[:, :-1], (0, 1)), width, density, mean_span)
    inner, outer = _round_keys(F.pad(seeds, (0, 1)))
    start, gaps, noise, spans, inner, outer = (
        x.gather(1, owner) for x in (bounds, units - noise + 1, noise, spans, inner, outer)
    )

    # Keys are a permutation of the candidate's number, so they never tie. One sort ranks every kind in every document.
    candidate = place - start
    is_gap = candidate < gaps
    first_of_kind = torch.where(is_gap, start, start + gaps)
    order = (first_of_kind << 32 | _mix(_mix(candidate ^ inner) ^ outer)).argsort(1)
    wins = torch.zeros_like(is_gap).scatter_(1, order, place - first_of_kind < spans - 1 + is_gap.long())

    # Span t of a document keeps its facts at `start + t`. Losers write to a spare last column.
    won = _running(wins)
    slot = start + won[:, :-1] - won.gather(1, first_of_kind)
    table = bounds.new_zeros(len(bounds), width + 1)
    kept_before = table.scatter(1, torch.where(wins & is_gap, slot, width), candidate)[:, :-1]
    hidden_before = table.scatter(1, torch.where(wins & ~is_gap, slot + 1, width), candidate - gaps + 1)
    hidden_through = torch.where(candidate == spans - 1, noise, hidden_before[:, 1:])

    # The span's number steps up where it begins and back down where it ends.
    number = torch.where(candidate < spans, candidate + 1, 0)
    table.scatter_add_(1, (start + kept_before + hidden_before[:, :-1]).clamp(0, width), number)
    table.scatter_add_(1, (start + kept_before + hidden_through).clamp(0, width), -number)
    return table[:, :-1].cumsum(1, dtype=torch.int32)


def draw(
    lengths: Tensor, seeds: Tensor, width: int, density: float, mean_span: float, word_starts: Tensor | None
) -> Tensor:
    """lengths and seeds [B, N], word_starts [B, L] → span numbers [B, L]."""
    bounds = _bounds(lengths, width)
    if word_starts is None:
        return _draw(bounds, seeds, width, density, mean_span)
    words = _running(F.pad(word_starts, (0, 1)).scatter(1, bounds, True)[:, :-1])
    return _draw(words.gather(1, bounds), seeds, width, density, mean_span).gather(1, words[:, 1:] - 1)


def lay_out(
    tokens: Tensor,
    lengths: Tensor,
    spans: Tensor,
    widths: tuple[int, int],
    first_sentinel: int,
    eos: int,
    pads: tuple[int, int],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """tokens and spans [B, L], lengths [B, N] → T5's sources and targets, and each document's length in them."""
    width = tokens.shape[1]
    bounds = _bounds(lengths, width)
    owner = _owners(bounds, width)
    place = torch.arange(width, device=tokens.device)
    real = owner < lengths.shape[1]
    hidden = spans > 0
    opens = hidden & ((spans != spans.roll(1, 1)) | (place == bounds.gather(1, owner)))
    closes_document = real & (place + 1 == bounds.gather(1, owner + 1))
    sentinels = (first_sentinel + 1 - spans).to(tokens.dtype)

    def side(shown: Tensor, size: int, pad: int) -> tuple[Tensor, Tensor]:
        """Each token writes up to three things in turn: its span's sentinel, itself, and its document's EOS."""
        at = _running(opens.long() + shown + closes_document)
        rows = tokens.new_full((len(tokens), size + 1), pad)
        rows.scatter_(1, torch.where(opens, at[:, :-1], size), sentinels)
        rows.scatter_(1, torch.where(shown, at[:, :-1] + opens, size), tokens)
        rows.scatter_(1, torch.where(closes_document, at[:, 1:] - 1, size), eos)
        return rows[:, :-1].clone(memory_format=torch.contiguous_format), at.gather(1, bounds[:, :-1]).diff().int()

    inputs, input_lengths = side(real & ~hidden, widths[0], pads[0])
    targets, target_lengths = side(hidden, widths[1], pads[1])
    return inputs, targets, input_lengths, target_lengths


def lay_out_packed(
    tokens: Tensor, spans: Tensor, ends: Tensor, markers: Tensor, frame: tuple[int, int, int], widths: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """tokens [L] and spans [1, L] → the sources [S] and the targets [T], end to end.

    `ends` [3 · N] says where each document ends, then each source, then each target. `markers` holds the tokens that
    open a source, those that close it, and the sentinels. `frame` is how many open it, how many close it, and EOS.
    """
    opening, closing, eos = frame
    bounds = F.pad(ends.view(3, -1), (1, 0))
    owner = _owners(bounds[:1], len(tokens))[0]
    numbers = spans[0].long()
    hidden = numbers > 0
    place = torch.arange(len(tokens), device=tokens.device)
    opens = hidden & ((numbers != numbers.roll(1)) | (place == bounds[0, owner]))
    sentinels = F.pad(markers[opening + closing :], (1, 0))[numbers]

    def side(shown: Tensor, framing: Tensor, size: int) -> Tensor:
        """Each token writes its span's sentinel, then itself, past `framing` markers. The rest go to a spare place."""
        written = opens.long() + shown
        at = written.cumsum(0) - written + framing
        run = tokens.new_full((size + 1,), eos)
        run.scatter_(0, torch.where(opens, at, size), sentinels)
        return run.scatter_(0, torch.where(shown, at + opens, size), tokens)[:-1]

    source = side(~hidden, owner * (opening + closing) + opening, widths[0])
    for index in range(opening):
        source[bounds[1, :-1] + index] = markers[index]
    for index in range(closing):
        source[bounds[1, 1:] - closing + index] = markers[opening + index]
    return source, side(hidden, owner, widths[1])
