"""Learn a SentencePiece vocabulary from a corpus, and make a tokenizer of it that loses nothing.

SentencePiece learns the pieces and their scores. They are then spelled in bytes, as GPT-2's are, and every single
byte is a piece to fall back on. SentencePiece's own spelling can't tell "▁" from a space, or "<0x41>" from a byte.
"""

import heapq
import io
import logging
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import tokenizers
from tokenizers.pre_tokenizers import ByteLevel

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.text.tokenizer import SENTINEL, Tokenizer, check_text

log = logging.getLogger("hybrid")

Pieces = list[tuple[str, float]]

PAD, END, START, MASK = "<pad>", "</s>", "<s>", "<mask>"
BYTES = 256
FEWEST_PIECES = 100
SAMPLE = 500  # characters of the corpus for each piece to learn
THREADS = 4  # fixed, because scores are summed by thread, and so depend on how many there are
NEVER = -1e4  # a score so low that no text is ever spelled with its piece
# SentencePiece skips a long line without a word, and learns nothing from control characters.
STRETCH = re.compile(r"[^\x00-\x1f]{1,1000}")


@dataclass(frozen=True)
class Specials:
    """Which special tokens a model needs. Padding and an end token are always there."""

    opens: bool = False  # whether a text is read with the start token before it
    closes: bool = False  # and the end token after it
    mask: bool = False
    sentinels: int = 0

    @property
    def named(self) -> dict[str, str]:
        start = {"bos_token": START} if self.opens else {}
        return {"pad_token": PAD, "eos_token": END} | start | ({"mask_token": MASK} if self.mask else {})

    def room(self, size: int) -> int:
        """How many pieces are left to learn in a vocabulary of `size`."""
        taken = len(self.named) + self.sentinels + BYTES
        if size < taken + FEWEST_PIECES:
            raise HybridError(
                f"vocabulary is {size}, and bytes and special tokens alone take {taken}. "
                f"Use {taken + FEWEST_PIECES} or more."
            )
        return size - taken


def make_tokenizer(pieces: Pieces, specials: Specials, max_length: int) -> Tokenizer:
    """Special tokens come first, and sentinels count down from the last id, as T5's do."""
    from transformers import PreTrainedTokenizerFast

    in_bytes = ByteLevel(add_prefix_space=False, use_regex=False)
    scores = {in_bytes.pre_tokenize_str(piece)[0][0]: score for piece, score in pieces}
    rare = min(scores.values(), default=0.0) - 10  # SentencePiece's own score for a character that it lacks
    scores = dict.fromkeys(sorted(ByteLevel.alphabet()), rare) | scores
    scores = dict.fromkeys(specials.named.values(), NEVER) | scores

    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(list(scores.items())))
    backend.pre_tokenizer, backend.decoder = in_bytes, tokenizers.decoders.ByteLevel()
    opening, closing = [START] * specials.opens, [END] * specials.closes
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=[*opening, "$A", *closing],
        pair=[*opening, "$A", *closing, "$B", *closing],
        special_tokens=[(token, backend.token_to_id(token)) for token in (*opening, *closing)],
    )
    # In transformers a blank swallows the space before it, which belongs to the word that it hides.
    blanks = [MASK] * specials.mask + [SENTINEL.format(index) for index in reversed(range(specials.sentinels))]
    backend.add_special_tokens([tokenizers.AddedToken(blank, lstrip=True, special=True) for blank in blanks])
    roles = specials.named | ({"cls_token": START, "sep_token": END} if specials.mask else {})
    return Tokenizer(PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=max_length, **roles))


def learn_pieces(sample: list[str], count: int) -> Pieces:
    """Up to `count` pieces beyond the bytes."""
    import sentencepiece  # here, so that `make gpu` runs on a machine without it

    model = io.BytesIO()
    if not sample:
        raise HybridError(
            f"The corpus has no text to learn a vocabulary from. Check its path, and {setting('column')}."
        )
    log.info("Learning a vocabulary from %s characters of the corpus.", f"{sum(map(len, sample)):,}")
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_without_rare_characters(sample, count * 3 // 4),
            model_writer=model,
            vocab_size=count + BYTES,  # more than enough, as some will be single bytes
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            split_digits=True,
            num_threads=THREADS,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise HybridError(
            f"SentencePiece can't learn {count:,} pieces from this corpus ({str(error).rpartition('] ')[2]}). "
            "Give it more text, or another vocabulary size."
        ) from None
    learned = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ordinary = (id for id in range(len(learned)) if not (learned.is_control(id) or learned.is_unknown(id)))
    pieces = [(learned.id_to_piece(id).replace("▁", " "), round(learned.get_score(id), 3)) for id in ordinary]
    pieces.sort(key=lambda piece: (-piece[1], piece[0]))
    single = [piece for piece in pieces if len(piece[0].encode()) == 1]
    return single + [piece for piece in pieces if len(piece[0].encode()) > 1][:count]


def _without_rare_characters(sample: list[str], most: int) -> Iterator[str]:
    """SentencePiece wants a piece for nearly every character, and a script may have more than there is room for."""
    rare = {ord(character): "\n" for character, _ in Counter("".join(sample)).most_common()[most:]}
    return (part for stretch in sample for part in stretch.translate(rare).split("\n") if part)


def sample_lines(texts: Iterable[str], pieces: int) -> list[str]:
    """Lines drawn evenly from the whole corpus, enough to learn so many `pieces`, in one pass and bounded memory."""
    rng, heap, size = random.Random(0), list[tuple[float, str]](), 0
    for text in texts:
        if not text.isascii():
            check_text(text)
        for stretch in filter(str.strip, STRETCH.findall(text)):
            heapq.heappush(heap, (rng.random(), stretch))
            size += len(stretch)
            while size > SAMPLE * pieces:
                size -= len(heapq.heappop(heap)[1])
    return [stretch for _, stretch in sorted(heap)]
