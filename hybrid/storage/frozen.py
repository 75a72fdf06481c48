"""What is known of a hub model that is a pairing's frozen half, kept so that its files needn't be read at each start.

A frozen weight then stays on the disk until it is needed, and transformers isn't imported.
"""

from pathlib import Path
from typing import Any

from hybrid.nn.network import Network
from hybrid.runtime.digests import digest, note_digest
from hybrid.runtime.disk_cache import cached_json, stamps, transformers_version
from hybrid.storage.tokenizer_files import read_tokenizer
from hybrid.storage.weights import fingerprint
from hybrid.text.tokenizer import Tokenizer

FORMAT = 2  # of a tokenizer's description, and of the weights' names and digests


def frozen_tokenizer(folder: Path, name: str) -> Tokenizer:
    def read() -> Any:
        tokenizer = read_tokenizer(folder, name)
        return tokenizer.description, tokenizer.pieces

    description, pieces = cached_json(("tokenizer", FORMAT, transformers_version(), stamps(folder)), read)
    tokenizer = Tokenizer(folder, description)
    tokenizer.pieces = pieces
    return tokenizer


def frozen_fingerprint(network: Network, folder: Path) -> str:
    """Of a network that was just mapped from `folder`. Each of its weights is given its digest, too."""
    weights = dict(network.named_parameters())

    def read() -> Any:
        digests = {}
        for name, weight in weights.items():
            digests[name] = digest(weight)
            note_digest(weight, digests[name])
        return fingerprint(network), digests

    found, digests = cached_json(("weights", FORMAT, list(weights), stamps(folder)), read)
    for name, weight in weights.items():
        note_digest(weight, digests[name])
    return str(found)
