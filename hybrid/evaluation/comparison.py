"""Train the same encoder under several objectives, at equal compute, and probe each on one task."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.evaluation.probe import Probe
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.electra import with_detector
from hybrid.nn.linear import Linear
from hybrid.nn.network import IGNORED
from hybrid.objectives import Clm, Rtd
from hybrid.objectives.choosing import build_objective
from hybrid.objectives.collator import Collator
from hybrid.requests.evaluating import CompareRequest
from hybrid.requests.models import CreateRequest
from hybrid.requests.training import PretrainRequest
from hybrid.storage.creating import create_bundle
from hybrid.text.files import Corpus, read_texts
from hybrid.training import pretrain
from hybrid.training.settings import choose

BASELINE, UNTRAINED = "mlm", "untrained"
SAMPLE = 1000  # texts on which an objective's cost is counted
# The linear maps that run only where a token is predicted.
PREDICTING = ("head.", "generator.dense", "generator.out")


@dataclass
class Arm:
    """One size under one objective, with the probe's accuracy for each seed."""

    preset: str
    objective: str
    steps: int = 0
    tokens: int = 0
    flops: float = 0.0
    share: float = 0.0  # of the tokens, that carry loss
    accuracies: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Comparison:
    """At each size, every objective gets the compute that `steps` of the baseline take."""

    corpus: Corpus
    probe: Probe
    out: Path
    request: CompareRequest
    training: PretrainRequest  # for every run, apart from its objective, steps and seed
    device: str = "auto"

    def plan(self) -> list[Arm]:
        """Whatever is wrong with a preset, an objective or a setting is found here, before any training."""
        presets, objectives = self.request.presets, self.request.objectives
        for objective in objectives:
            build_objective(objective)
        reading: dict[str, Any] = self.training.model_dump(include={"column", "encoding", "unit"})
        texts = read_texts(self.corpus, **reading, on_broken=lambda _: None)  # the runs report broken rows
        sample = list(islice(texts, SAMPLE))
        arms = []
        for preset in dict.fromkeys(presets):
            bundle = self._create(preset, BASELINE)
            if bundle.writes:
                raise HybridError(f"{preset} isn't an encoder alone. Give a preset such as encoder-tiny.")
            settings = choose(bundle, self.training, fresh=True)
            budget = self.request.steps * cost(bundle, BASELINE, sample, settings.max_length)[0]
            arms.append(Arm(preset, UNTRAINED))
            for objective in dict.fromkeys(objectives):
                flops, share = cost(self._create(preset, objective), objective, sample, settings.max_length)
                steps = max(1, round(budget / flops))
                tokens = steps * settings.batch_tokens
                arms.append(Arm(preset, objective, steps, tokens, flops * tokens, share))
        return arms

    def run(self, arms: Sequence[Arm]) -> Iterator[Arm]:
        """Give each arm as it gains a seed. A run that is already in `out` is resumed, or just probed."""
        for seed in range(self.request.seeds):
            for arm in arms:
                bundle = self._create(arm.preset, arm.objective, seed).place(self.device)
                if arm.steps:
                    folder = self.out / Path(arm.preset).stem / re.sub(r"[^\w.]+", "-", arm.objective).strip(".-")
                    settings = {"objective": arm.objective, "steps": arm.steps, "seed": seed}
                    pretrain(bundle, self.corpus, folder / f"seed-{seed}", self.training.with_defaults(settings))
                arm.accuracies.append(self.probe.accuracy(bundle))
                yield arm

    def _create(self, preset: str, objective: str, seed: int = 0) -> Bundle:
        """For a causal objective the same stack looks only backwards."""
        built = None if objective == UNTRAINED else build_objective(objective)
        architecture = {"is_decoder": True} if isinstance(built, Clm) else {}
        creating = CreateRequest.taken_from(self.training).with_defaults({"seed": seed, "architecture": architecture})
        bundle = create_bundle(preset, self.corpus, creating)
        return with_detector(bundle, built, seed) if isinstance(built, Rtd) else bundle


def cost(bundle: Bundle, objective: str, texts: Sequence[str], max_length: int) -> tuple[float, float]:
    """FLOPs for each token of the corpus, and the share of its tokens that carry loss.

    A weight costs 6 FLOPs for each token that passes through it, forward and backward. Attention's scores, which are
    the same for every objective, are left out (Kaplan et al. 2020).
    """
    collator = Collator(bundle.format, objective, max_length, seed=0)
    documents = [{"input_ids": tokens} for tokens in bundle.tokenizer.encode(texts) if len(tokens) > 1]
    batch, tokens = collator(documents), sum(len(document["input_ids"]) for document in documents)
    read, predicted = max(len(batch["source"]), len(batch["target"])), int((batch["target"] != IGNORED).sum())
    passes = sum(
        module.weight.numel() * (predicted if name.startswith(PREDICTING) else read)
        for name, module in bundle.network.named_modules()
        if isinstance(module, Linear)
    )
    return 6 * passes / tokens, 1.0 if isinstance(collator.objective, Rtd) else min(1.0, predicted / tokens)
