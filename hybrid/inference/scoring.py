"""How likely a text is: by the encoder's pseudo-log-likelihood (Salazar et al. 2020), or as the decoder's output."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import torch
from torch.nn import functional as F

from hybrid.errors import HybridError
from hybrid.inference.generating import writer_for
from hybrid.inference.healing import rescored_start
from hybrid.inference.running import check_fit, check_lm_head, check_texts, in_batches
from hybrid.kinds.bundle import Bundle
from hybrid.nn.rows import Rows
from hybrid.objectives import Example, pack
from hybrid.requests.writing import GenerateRequest, ScoreRequest
from hybrid.text.segmentation import at_boundaries
from hybrid.text.unspellable import Unspellable

log = logging.getLogger("hybrid")

SLOW = 512  # tokens in a text, beyond which a user should know why scoring takes so long


@dataclass(frozen=True)
class ScoredToken:
    text: str
    logprob: float
    expected: str | None = None  # what the encoder would have put there


@dataclass(frozen=True)
class Score:
    tokens: list[ScoredToken]  # their texts join to the input

    @property
    def logprob(self) -> float:
        return sum(token.logprob for token in self.tokens)

    @property
    def words(self) -> list[ScoredToken]:
        """The tokens joined into words. What a word expected is what its first token did."""
        words: list[ScoredToken] = []
        for token, starts in zip(self.tokens, at_boundaries([token.text for token in self.tokens]), strict=True):
            if words and (not starts or words[-1].text.isspace()):
                last = words.pop()
                token = ScoredToken(last.text + token.text, last.logprob + token.logprob, last.expected)
            words.append(token)
        return words


def score(bundle: Bundle, texts: Sequence[str], request: ScoreRequest) -> list[Score]:
    given = [request.given] * len(texts) if isinstance(request.given, str) else request.given
    if given is not None and len(given) != len(texts):
        raise HybridError(f"There are {len(texts)} texts and {len(given)} in given. Give one, or one each.")
    check_texts(bundle, [*texts, *(given or ())])
    check_lm_head(bundle)
    if given is not None:
        return _score_outputs(bundle, texts, given)
    if not bundle.has_mlm_head:
        raise HybridError(
            f"{bundle.name} has no masked-language head to score a text alone. Pass given= to score it as the "
            "model's output, or use an encoder or an aligned pairing."
        )
    tokenizer = bundle.tokenizer.plain
    documents, masked = tokenizer.encode(texts), []
    unspellable = Unspellable(tokenizer, bundle.name)
    for text, document in zip(texts, documents, strict=True):
        unspellable.note(text, document)
        check_fit(bundle, len(tokenizer.wrap(document)))
        starts = [*tokenizer.word_starts(document).tolist(), True]
        for at in range(len(document)):
            masked.append((document, at, starts.index(True, at + 1) if request.whole_words else at + 1))
    unspellable.warn()
    if (longest := max(map(len, documents), default=0)) > SLOW:
        log.warning("A text of %d tokens takes as many passes to score. Its sentences would be much quicker.", longest)
    results = iter(in_batches(masked, lambda each: len(each[0]), lambda batch: _predict(bundle, batch)))
    return [Score([ScoredToken(piece, *next(results)) for piece in tokenizer.spellings(text)]) for text in texts]


@torch.inference_mode()
def _predict(bundle: Bundle, batch: list[tuple[list[int], int, int]]) -> list[tuple[float, str]]:
    """Mask each document from a start to an end, and give the first hidden token's log-probability and the best."""
    network, tokenizer = bundle.runtime().network, bundle.tokenizer.plain
    assert tokenizer.mask is not None
    texts = [
        tokenizer.wrap([*text[:start], *[tokenizer.mask] * (end - start), *text[end:]]) for text, start, end in batch
    ]
    rows = Rows.joined(texts, bundle.device)
    masked = rows.tokens == tokenizer.mask
    first_masked = masked & ~F.pad(masked, (1, -1))
    logprobs = network.head(network.encoder.read(rows, wanted=first_masked).hidden).log_softmax(1)
    true = logprobs[range(len(batch)), [text[start] for text, start, _ in batch]].tolist()
    best = logprobs[:, : tokenizer.size].argmax(1).tolist()
    return [(logprob, tokenizer.pieces[token]) for logprob, token in zip(true, best, strict=True)]


def _score_outputs(bundle: Bundle, texts: Sequence[str], given: Sequence[str]) -> list[Score]:
    """Each text as what `generate` writes for its source: in the same stretches, each from a new encoding."""
    bundle, settings = writer_for(bundle, GenerateRequest(temperature=0.0))
    tokenizer, format = bundle.tokenizer, bundle.format
    stretches, outputs = [], list[list[int]]()
    starts: dict[int, list[ScoredToken]] = {}  # of the texts that finish their source's last word
    read = Unspellable(format.source_tokenizer, bundle.name)
    to_write = Unspellable(tokenizer, bundle.name, written=True)
    for text, source in zip(texts, given, strict=True):
        if bundle.ends_continuations and tokenizer.is_chat(text):
            raise HybridError(
                f"The text to score has a token of the chat template of {bundle.name}. Put the conversation up to the "
                "reply in given, and score only the reply's own words."
            )
        if settings.mode == "continue":
            spaced = " " * source.endswith(" ")
            prompt = bundle.encode_prompt(source)
            tokens = tokenizer.encode_piece(spaced + text) if source else tokenizer.encode([text])[0]
            if bundle.paired and (healed := rescored_start(bundle, source, text)):
                prompt, tokens, letters, logprob = healed
                starts[len(outputs)] = [ScoredToken(letters, logprob)]
            written = 0
            while part := tokens[written:][: format.stretch(len(prompt), written)]:
                stretches.append((bundle.continuation(prompt, tokens[:written], len(tokens), part), len(part)))
                written += len(part)
        else:
            prompt, tokens = tokenizer.encode([source])[0], answer_tokens(bundle, text)
            stretches.append((format.answer(prompt, tokens), len(tokens)))
        outputs.append(tokens)
        read.note(source)
        to_write.note(text, tokens)
    read.warn()
    to_write.warn()
    for example, count in stretches:
        source_length, prefix_length = len(example.source), len(example.target) - count
        check_fit(bundle, max(source_length, sum(bundle.positions(source_length, prefix_length, count))))
    scored = in_batches(stretches, lambda each: sum(map(len, each[0])), lambda batch: _forced(bundle, batch))
    logprobs = (logprob for stretch in scored for logprob in stretch)
    # An aligned decoder's end is past the vocabulary. It spells nothing.
    spelled = (tokenizer.texts_of([token for token in tokens if token < tokenizer.size]) for tokens in outputs)
    later = (
        [ScoredToken(text, next(logprobs)) for _, text in zip_longest(tokens, texts, fillvalue="")]
        for tokens, texts in zip(outputs, spelled, strict=True)
    )
    return [Score(starts.get(index, []) + each) for index, each in enumerate(later)]


def answer_tokens(bundle: Bundle, text: str) -> list[int]:
    """What the decoder writes to answer with `text`."""
    first = bundle.defaults.get("first_token")
    return [*([] if first is None else [first]), *bundle.format.encode_answer(text), bundle.format.end]


@torch.inference_mode()
def _forced(bundle: Bundle, batch: list[tuple[Example, int]]) -> list[list[float]]:
    """The log-probabilities of each example's last so many tokens."""
    examples, runtime = [example for example, _ in batch], bundle.runtime(writing=True)
    if runtime.on_engine and len(batch) > 1:  # it would score every pair of a packed row's tokens
        return [logprobs for each in batch for logprobs in _forced(bundle, [each])]
    logprobs = runtime.network.logprobs(**{name: each.to(bundle.device) for name, each in pack(examples).items()})
    parts = logprobs.split([len(example.target) for example in examples])
    return [part[-count:].tolist() for part, (_, count) in zip(parts, batch, strict=True)]
