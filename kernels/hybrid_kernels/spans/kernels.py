"""Span corruption in Triton, bit for bit as in `reference.py`, which explains gaps, cuts and keys.

The draw has a program for each document. So has the packed layout, which is told where each one goes; the layout in
rows finds that out as it goes, and has a program for each row. All walk their tokens a tile at a time, so one compiled
kernel serves every length. Keys are never stored: hashing again is cheaper.
"""

import struct

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 1024
REGISTERS = 128  # left to itself, Triton 3.6's ptxas stops short on sm_80 and sm_120, and spills


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    x = (x ^ (x >> 15)) * 0x735A2D97
    return x ^ (x >> 15)


@triton.jit
def _round(x: tl.tensor) -> tl.tensor:
    """Half to even. It compares and never subtracts, as a fused multiply-add would skip the rounding of `x`."""
    whole = x.to(tl.int32)
    half = whole.to(tl.float64) + 0.5
    return whole + ((x > half) | ((x == half) & (whole % 2 == 1))).to(tl.int32)


@triton.jit
def _write_winners(
    out: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    wanted: tl.tensor,
    origin: tl.tensor,
    inner: tl.tensor,
    outer: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Write in order the `wanted` candidates of [first, end) that have the smallest keys, less `origin`."""
    # Bisect for a limit with just that many keys under it. Keys never tie, so there is one.
    limit = tl.zeros((), tl.int64)
    step = tl.full((), 1 << 32, tl.int64)
    found = tl.zeros((), tl.int32)
    while found < wanted:
        under = tl.zeros((TILE,), tl.int32)
        for tile in range(first, end, TILE):
            candidate = tile + tl.arange(0, TILE)
            key = _mix(_mix(candidate.to(tl.uint32) ^ inner) ^ outer).to(tl.int64)
            under += ((key < limit + step) & (candidate < end)).to(tl.int32)
        count = tl.sum(under)
        limit = tl.where(count <= wanted, limit + step, limit)
        found = tl.where(count <= wanted, count, found)
        step >>= 1

    for tile in range(first, end, TILE):
        candidate = tile + tl.arange(0, TILE)
        key = _mix(_mix(candidate.to(tl.uint32) ^ inner) ^ outer).to(tl.int64)
        wins = ((key < limit) & (candidate < end)).to(tl.int32)
        tl.store(out + tl.cumsum(wins) - 1, candidate - origin, mask=wins == 1)
        out += tl.sum(wins)


@triton.jit
def _opens_word(word_starts: tl.tensor, place: tl.tensor, length: tl.tensor) -> tl.tensor:
    marked = tl.load(word_starts + place, mask=place < length, other=0) != 0
    return (marked | (place == 0)).to(tl.int32)


@triton.jit(do_not_specialize=["lengths", "seeds", "documents", "width", "density_bits", "mean_span_bits"])
def draw_kernel(
    lengths: tl.tensor,
    seeds: tl.tensor,
    word_starts: tl.tensor,
    scratch: tl.tensor,
    numbers: tl.tensor,
    documents: tl.tensor,
    width: tl.tensor,
    density_bits: tl.tensor,
    mean_span_bits: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    row, document = (program // documents).to(tl.int64), program % documents
    before = tl.zeros((TILE,), tl.int64)
    for tile in range(0, document, TILE):
        earlier = tile + tl.arange(0, TILE)
        sizes = tl.load(lengths + row * documents + earlier, mask=earlier < document, other=0)
        before += tl.minimum(tl.maximum(sizes, 0), width)
    start = tl.minimum(tl.sum(before), width).to(tl.int32)
    length = tl.minimum(tl.maximum(tl.load(lengths + program), 0), width - start).to(tl.int32)
    offset = row * width + start

    units = length
    if word_starts is not None:
        units = tl.zeros((), tl.int32)
        for tile in range(0, length, TILE):
            units += tl.sum(_opens_word(word_starts + offset, tile + tl.arange(0, TILE), length))
    noise = _round(units.to(tl.float64) * density_bits.to(tl.float64, bitcast=True))
    noise = tl.maximum(tl.minimum(tl.maximum(noise, 1), units - 1), 0)
    gaps = units - noise + 1
    spans = _round(noise.to(tl.float64) / mean_span_bits.to(tl.float64, bitcast=True))
    spans = tl.minimum(tl.minimum(tl.maximum(spans, 1), gaps), noise)

    # Span t has kept_before[t] kept units and hidden_before[t] hidden ones before it. A last entry ends the last span.
    kept_before = scratch + 2 * offset
    hidden_before = kept_before + length
    if spans > 0:
        seed = tl.load(seeds + program)
        low = _mix(seed.to(tl.uint32) ^ 0x3C6EF372)
        outer = _mix((seed >> 32).to(tl.uint32) ^ low)
        inner = _mix(low ^ _mix(outer ^ 0x1B873593))
        _write_winners(kept_before, 0, gaps, spans, 0, inner, outer, TILE)
        _write_winners(hidden_before + 1, gaps, units, spans - 1, gaps - 1, inner, outer, TILE)
        tl.store(hidden_before, 0)
        tl.store(hidden_before + spans, noise)
    tl.debug_barrier()  # each thread goes on to read what the others wrote

    words = tl.zeros((), tl.int32)
    written = tl.where(document == documents - 1, width - start, length)  # the last document clears the padding
    for tile in range(0, written, TILE):
        place = tile + tl.arange(0, TILE)
        unit = place
        if word_starts is not None:
            opens = _opens_word(word_starts + offset, place, length)
            unit = words + tl.cumsum(opens) - 1
            words += tl.sum(opens)
        # Bisect for how many spans begin at or before each unit.
        begun = tl.zeros((TILE,), tl.int32)
        unsure = spans
        while unsure > 0:
            probe = begun + (unsure - 1) // 2
            begun = tl.where(tl.load(kept_before + probe) + tl.load(hidden_before + probe) <= unit, probe + 1, begun)
            unsure //= 2
        end = tl.load(kept_before + begun - 1, mask=begun > 0, other=0)
        end += tl.load(hidden_before + begun, mask=begun > 0, other=0)
        number = tl.where((unit < end) & (place < length), begun, 0)
        tl.store(numbers + offset + place, number, mask=place < written)


@triton.jit
def _fill(out: tl.tensor, first: tl.tensor, end: tl.tensor, value: tl.tensor, TILE: tl.constexpr) -> None:
    for tile in range(first, end, TILE):
        place = tile + tl.arange(0, TILE)
        tl.store(out + place, value, mask=place < end)


@triton.jit
def _lay_out_document(
    tokens: tl.tensor,
    numbers: tl.tensor,
    inputs: tl.tensor,
    targets: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    in_end: tl.tensor,
    out_end: tl.tensor,
    widths: tl.tuple,
    sentinels: tl.tensor,
    TABLE: tl.constexpr,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Write the source and target of tokens [start, end) from `in_end` and `out_end` on, and give their new ends.

    With `TABLE`, `sentinels` points to them all. Otherwise it is the first, and they count down.
    """
    input_width, target_width = widths
    for tile in range(start, end, TILE):
        place = tile + tl.arange(0, TILE)
        token = tl.load(tokens + place, mask=place < end)
        number = tl.load(numbers + place, mask=place < end, other=0)
        previous = tl.load(numbers + place - 1, mask=(place < end) & (place > start), other=0)
        hidden = number > 0
        opens = hidden & (number != previous)
        shown = (place < end) & (opens | (number == 0))

        # One scan places both sides: the source's count is the low half, and the target's the high half.
        counts = shown.to(tl.int32) + ((hidden.to(tl.int32) + opens.to(tl.int32)) << 16)
        through, total = tl.cumsum(counts), tl.sum(counts)
        in_at = in_end + (through & 0xFFFF) - 1
        out_at = out_end + (through >> 16) - 1
        marker = tl.load(sentinels + number - 1, mask=opens) if TABLE else sentinels + 1 - number
        tl.store(inputs + in_at, tl.where(opens, marker, token), mask=shown & (in_at < input_width))
        tl.store(targets + out_at - 1, marker, mask=opens & (out_at < target_width))
        tl.store(targets + out_at, token, mask=hidden & (out_at < target_width))
        in_end += total & 0xFFFF
        out_end += total >> 16
    return in_end, out_end


@triton.jit(
    do_not_specialize=["documents", "width", "input_width", "target_width", "sentinel", "eos", "pad", "target_pad"]
)
def layout_kernel(
    tokens: tl.tensor,
    lengths: tl.tensor,
    numbers: tl.tensor,
    inputs: tl.tensor,
    targets: tl.tensor,
    input_lengths: tl.tensor,
    target_lengths: tl.tensor,
    documents: tl.tensor,
    width: tl.tensor,
    input_width: tl.tensor,
    target_width: tl.tensor,
    sentinel: tl.tensor,
    eos: tl.tensor,
    pad: tl.tensor,
    target_pad: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    tokens += row * width
    numbers += row * width
    inputs += row * input_width
    targets += row * target_width
    start = tl.zeros((), tl.int32)
    in_end = tl.zeros((), tl.int32)
    out_end = tl.zeros((), tl.int32)
    widths = input_width, target_width

    for document in range(documents):
        index = row * documents + document
        end = start + tl.minimum(tl.maximum(tl.load(lengths + index), 0), width - start).to(tl.int32)
        in_start, out_start = in_end, out_end
        in_end, out_end = _lay_out_document(
            tokens, numbers, inputs, targets, start, end, in_end, out_end, widths, sentinel, False, TILE
        )
        if end > start:
            tl.store(inputs + in_end, eos, mask=in_end < input_width)
            tl.store(targets + out_end, eos, mask=out_end < target_width)
            in_end += 1
            out_end += 1
        tl.store(input_lengths + index, in_end - in_start)
        tl.store(target_lengths + index, out_end - out_start)
        start = end

    _fill(inputs, in_end, input_width, pad, TILE)
    _fill(targets, out_end, target_width, target_pad, TILE)


@triton.jit
def _extent(ends: tl.tensor, document: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    start = tl.load(ends + document - 1, mask=document > 0, other=0)
    return start.to(tl.int32), tl.load(ends + document).to(tl.int32)


@triton.jit(do_not_specialize=["tokens", "ends", "markers", "opening", "closing", "eos"])
def packed_layout_kernel(
    tokens: tl.tensor,
    numbers: tl.tensor,
    ends: tl.tensor,
    markers: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    opening: tl.tensor,
    closing: tl.tensor,
    eos: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    document, documents = tl.program_id(0), tl.num_programs(0)
    start, end = _extent(ends, document)
    in_start, in_end = _extent(ends + documents, document)
    out_start, out_end = _extent(ends + 2 * documents, document)
    for index in range(opening):
        tl.store(source + in_start + index, tl.load(markers + index))
    for index in range(closing):
        tl.store(source + in_end - closing + index, tl.load(markers + opening + index))
    tl.store(target + out_end - 1, eos)
    in_start += opening
    sentinels = markers + opening + closing
    _lay_out_document(
        tokens, numbers, source, target, start, end, in_start, out_start, (in_end, out_end), sentinels, True, TILE
    )


def _bits(value: float) -> int:
    """A Python float would reach the kernel as fp32, and round some counts the other way."""
    return struct.unpack("q", struct.pack("d", value))[0]


def draw(
    lengths: Tensor, seeds: Tensor, width: int, density: float, mean_span: float, word_starts: Tensor | None
) -> Tensor:
    rows, documents = lengths.shape
    numbers = lengths.new_empty(rows, width, dtype=torch.int32)
    if not lengths.numel() or not width:
        return numbers.zero_()
    words = None if word_starts is None else word_starts.contiguous().view(torch.uint8)
    tensors = lengths.contiguous(), seeds.contiguous(), words, numbers.new_empty(rows, 2 * width), numbers
    with torch.cuda.device_of(lengths):
        rates = _bits(density), _bits(mean_span)
        draw_kernel[(rows * documents,)](*tensors, documents, width, *rates, TILE, maxnreg=REGISTERS)
    return numbers


def lay_out(
    tokens: Tensor,
    lengths: Tensor,
    spans: Tensor,
    widths: tuple[int, int],
    first_sentinel: int,
    eos: int,
    pads: tuple[int, int],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, width = tokens.shape
    inputs, targets = (tokens.new_empty(rows, size) for size in widths)
    input_lengths, target_lengths = (spans.new_empty(lengths.shape) for _ in widths)
    results = inputs, targets, input_lengths, target_lengths
    given = tokens.contiguous(), lengths.contiguous(), spans.contiguous()
    if rows:
        with torch.cuda.device_of(tokens):
            sizes = lengths.shape[1], width, *widths
            layout_kernel[(rows,)](*given, *results, *sizes, first_sentinel, eos, *pads, TILE, maxnreg=REGISTERS)
    return results


def lay_out_packed(
    tokens: Tensor, spans: Tensor, ends: Tensor, markers: Tensor, frame: tuple[int, int, int], widths: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    source, target = (tokens.new_empty(size) for size in widths)
    with torch.cuda.device_of(tokens):
        grid = (ends.shape[0] // 3,)
        packed_layout_kernel[grid](tokens, spans, ends, markers, source, target, *frame, TILE, maxnreg=REGISTERS)
    return source, target
