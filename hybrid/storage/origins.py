"""Open the hub model that an adapter belongs to.

Its first opening leaves a copy in the cache folder, in float32 and with all that transformers was asked. Later ones map
that copy, so a frozen weight stays on the disk until it is needed, and transformers isn't imported.
"""

import json
from functools import partial
from pathlib import Path

import torch
from torch import nn

from hybrid.errors import HybridError
from hybrid.kinds.building import empty_bundle
from hybrid.kinds.bundle import Bundle, Origin
from hybrid.runtime.digests import digest, note_digest
from hybrid.runtime.disk_cache import MAPPED, cached, stamps
from hybrid.storage.checkpoints import open_checkpoint
from hybrid.storage.hub import download
from hybrid.storage.weights import fingerprint
from hybrid.text.tokenizer import Tokenizer

WEIGHTS, FACTS = f"weights{MAPPED}", "facts.json"


def open_origin(origin: Origin, adapter: Path) -> Bundle:
    folder = download(origin.name, origin.revision)
    key = origin, stamps([file for file in folder.iterdir() if file.is_file()])
    return cached(key, partial(_write, origin, folder, adapter), partial(_read, origin, folder))


def _write(origin: Origin, folder: Path, adapter: Path, copy: Path) -> None:
    bundle = open_checkpoint(folder, origin.name, from_hub=False)
    if fingerprint(bundle.network) != origin.fingerprint:
        raise HybridError(
            f"The adapter in {adapter} was trained on other weights than those now under the name {origin.name}. "
            "Delete that model from the Hugging Face cache to download it again, or use a copy saved with "
            "standalone=True."
        )
    weights = {name: weight.detach() for name, weight in bundle.network.named_parameters()}
    with (copy / WEIGHTS).open("wb") as file:
        torch.save(weights, file)
    facts = {"config": bundle.config, "tokenizer": bundle.tokenizer.description, "pieces": bundle.tokenizer.pieces}
    facts["digests"] = {name: digest(weight) for name, weight in weights.items()}
    (copy / FACTS).write_text(json.dumps(facts), encoding="utf-8")


def _read(origin: Origin, folder: Path, copy: Path) -> Bundle:
    facts = json.loads((copy / FACTS).read_bytes())
    tokenizer = Tokenizer(folder, facts["tokenizer"])
    tokenizer.pieces = facts["pieces"]
    bundle = empty_bundle(origin.name, facts["config"], tokenizer)
    network, weights = bundle.network, torch.load(copy / WEIGHTS, mmap=True, weights_only=True)
    if "head.out.weight" in weights:  # its checkpoint may untie what its config ties
        network.get_submodule("head.out").weight = nn.Parameter(torch.empty(0))
    for name, weight in list(network.named_parameters()):
        torch.utils.swap_tensors(weight, nn.Parameter(weights[name]))  # a swap keeps ties
        note_digest(weight, facts["digests"][name])
    bundle.origin = origin
    return bundle
