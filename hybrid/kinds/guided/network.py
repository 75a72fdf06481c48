"""An aligned network with a causal model and a gate: how they mix, and their teacher-forced pass."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hybrid.kinds.aligned.decoder import TargetPlaces
from hybrid.kinds.aligned.network import AlignedNetwork
from hybrid.kinds.autoregressive.network import AutoregressiveNetwork
from hybrid.kinds.guided.expectations import Expectations
from hybrid.kinds.guided.gate import Gate, signs
from hybrid.kinds.guided.packing import PackedReadings
from hybrid.kinds.guided.reading import Reading
from hybrid.kinds.guided.vocabularies import Vocabularies
from hybrid.nn.network import IGNORED, LanguageModel, Output
from hybrid.runtime.transfer import send

CHUNK = 256  # target tokens whose distributions are held at once


class Halves(NamedTuple):
    """What each half expects of N next tokens."""

    logprobs: Tensor  # [N, V], the aligned decoder's
    aligned: Tensor  # the same as probabilities, with no gradient
    expectations: Expectations  # the causal model's


class GuidedNetwork(AlignedNetwork):
    own_parts = ("decoder.", "gate.", "causal.")

    def __init__(self, aligned: AlignedNetwork, causal: AutoregressiveNetwork, vocabularies: Vocabularies) -> None:
        super().__init__(aligned.encoder, aligned.head, aligned.mask, aligned.rank, aligned.decoder)
        self.gate = Gate(self.config.width).to(aligned.device)
        self.causal, self.vocabularies = causal.requires_grad_(False).to(aligned.device), vocabularies

    @property
    def predictors(self) -> list[LanguageModel]:
        return [self, self.causal]

    def halves(self, hidden: Tensor, causal_hidden: Tensor) -> Halves:
        logprobs = self.head(hidden).log_softmax(1)
        with torch.no_grad():
            aligned, causal = logprobs.exp(), self.causal.head(causal_hidden).softmax(1)
            return Halves(logprobs, aligned, Expectations.of(self.vocabularies, causal, aligned))

    def mix(self, hidden: Tensor, halves: Halves, readings: Sequence[Reading]) -> tuple[Tensor, Tensor]:
        """The log-probabilities of each token [N, V] and of END [N].

        A token's score is a · log P_aligned + b · log P_causal, and the tokens share what END leaves.
        """
        vocabularies, (logprobs, aligned, expectations) = self.vocabularies, halves
        expected, closing = expectations.with_pending(readings, aligned), vocabularies.encoder.closing
        places = [(each.k, each.blanks[0].following, each.blanks[0].following in closing) for each in readings]
        k, following, ends_text = send(places, hidden.device).T
        next_token, new_line = following.clamp(min=0)[:, None], expectations.causal[:, vocabularies.window.newline]
        causal_following = expected.gather(1, next_token)[:, 0] + ends_text * new_line
        aligned_following = logprobs.gather(1, next_token)[:, 0]
        of_following = torch.stack([aligned_following, causal_following.log()]) * (following != IGNORED)

        with torch.autocast(hidden.device.type, enabled=False):
            expected_logprobs, hidden = expected.log(), hidden.float()
            seen = signs(readings, (logprobs, expected_logprobs), (aligned, expected), of_following)
            a, b, ending = self.gate(seen, hidden)
            end, go_on = self.decoder.ending(hidden, aligned_following, TargetPlaces(k, k, following), ending)
            return torch.addcmul(a * logprobs, b, expected_logprobs).log_softmax(1) + go_on[:, None], end

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        """Whatever trains in the causal model learns the text that it reads, as `generate` will write with it alone.

        That adds to the gradients, and not to the loss, which stays that of the blanks.
        """
        logprobs, causal_hidden, next_tokens = self.teacher_forced(source, source_lengths, target, target_lengths)
        total, count = -logprobs.sum(), (target != self.end).sum()
        if causal_hidden.requires_grad:
            own = self.causal.loss(causal_hidden, next_tokens)
            total = total + (own.loss - own.loss.detach()) * own.count
        return Output(total / count.clamp(min=1), count)

    def logprobs(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        return self.teacher_forced(source, source_lengths, target, target_lengths)[0]

    def teacher_forced(
        self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each target token's log-probability; and each state of the causal model, with the token that follows it."""
        hidden = self.predict(source, source_lengths, target, target_lengths)
        learning = torch.is_grad_enabled() and any(weight.requires_grad for weight in self.causal.parameters())
        readings, last_rows, packed = [], [], PackedReadings()
        for ids, written in _documents(source, source_lengths, target, target_lengths):
            *own, after = self.readings(ids, written)
            sequences = [reading.tokens for reading in own]
            last_rows += packed.add(sequences + [after.tokens] * learning)[: len(own)]
            readings += own
        causal_hidden, next_tokens = packed.run(self.causal.decoder)

        logprobs, causal_states = [], causal_hidden.detach()[send(last_rows, target.device)]
        for start in range(0, len(target), CHUNK):
            rows = slice(start, start + CHUNK)
            score = partial(self.score_chunk, readings, start, target[rows], causal_states[rows])
            again = hidden.requires_grad and len(target) > 2 * CHUNK
            logprobs.append(checkpoint(score, hidden[rows], use_reentrant=False) if again else score(hidden[rows]))
        return torch.cat(logprobs), causal_hidden, next_tokens

    def readings(self, source: list[int], target: list[int]) -> Iterator[Reading]:
        """Before each target token, and after the last. Nothing is pending in them."""
        reading = Reading.start(self.vocabularies, source)
        for token in target:
            yield reading
            reading = reading.next_blank() if token == self.end else reading.write(token)
        yield reading

    def score_chunk(
        self, readings: list[Reading], start: int, target: Tensor, causal_hidden: Tensor, hidden: Tensor
    ) -> Tensor:
        """It notes in `readings` what each token leaves pending for the next."""
        halves = self.halves(hidden, causal_hidden)
        written = halves.expectations.fetch(torch.arange(len(target), device=target.device), target)
        for later, each in enumerate(written, start + 1):
            if later < len(readings) and readings[later].k:
                readings[later] = readings[later].expecting(readings[later - 1].left_pending(*each))
        tokens, end = self.mix(hidden, halves, readings[start : start + len(target)])
        return torch.where(target == self.end, end, tokens.gather(1, target.clamp(max=self.end - 1)[:, None])[:, 0])


def _documents(*batch: Tensor) -> Iterator[tuple[list[int], list[int]]]:
    """Each document's source and target, from a packed batch, in one transfer."""
    source, source_lengths, target, target_lengths = torch.cat(batch).cpu().split([len(each) for each in batch])
    for ids, written in zip(source.split(source_lengths.tolist()), target.split(target_lengths.tolist()), strict=True):
        yield ids.tolist(), written.tolist()
