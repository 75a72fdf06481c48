"""Make a new model: a vocabulary learned from a corpus, and random weights."""

import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.families.architecture import Architecture
from hybrid.families.family import Family, families
from hybrid.families.keys import defaults_of
from hybrid.kinds.building import empty_bundle
from hybrid.kinds.bundle import Bundle
from hybrid.nn.initial import initialise
from hybrid.requests.models import CreateRequest
from hybrid.requests.toml_files import presets, read_toml
from hybrid.settings import build, suggest
from hybrid.storage.caches import cache_entry, cache_folder
from hybrid.text.broken import skipping
from hybrid.text.files import Corpus, read_texts
from hybrid.text.paths import corpus_files, file_stamps
from hybrid.text.tokenizer import Tokenizer
from hybrid.text.vocabulary import Pieces, learn_pieces, make_tokenizer, sample_lines

log = logging.getLogger("hybrid")


@dataclass(frozen=True)
class Preset:
    """A preset's file."""

    vocabulary: int
    architecture: Mapping[str, Any]  # as in transformers' config.json
    pretraining: Mapping[str, Any] = field(default_factory=dict)  # defaults for the model's first run

    def __post_init__(self) -> None:
        if lengths := self.pretraining.keys() & {"steps", "minutes", "epochs"}:
            raise HybridError(f"A preset can't set a run's length. Move {min(lengths)} to a recipe or a flag.")


def create_bundle(name: str | os.PathLike[str], corpus: Corpus, asked: CreateRequest) -> Bundle:
    """The same preset, corpus and seed give the same model."""
    preset = _read_preset(name)
    size = preset.vocabulary if asked.vocabulary is None else asked.vocabulary
    config = {**preset.architecture, **asked.architecture}
    length = _check_architecture(config, str(name))
    family = families()[config["model_type"]]
    specials = family.specials
    assert specials is not None

    tokenizer = make_tokenizer(cached_pieces(corpus, specials.room(size), asked), specials, length)
    if tokenizer.size < size:
        log.info("The corpus is too small for a vocabulary of %d tokens, so it has %d.", size, tokenizer.size)

    config |= _token_settings(family, tokenizer) | {"pretraining": dict(preset.pretraining)}
    bundle = empty_bundle(Path(name).stem, config, tokenizer)
    initialise(bundle.network, bundle.network.config, asked.seed)
    bundle.fresh = True
    return bundle


def cached_pieces(corpus: Corpus, count: int, asked: CreateRequest) -> Pieces:
    """A vocabulary's pieces are cached, so that a run resumes without learning them again."""

    def sampled() -> list[str]:
        with skipping(asked.skip_broken) as on_broken:
            texts = read_texts(
                corpus, column=asked.column, encoding=asked.encoding, unit=asked.unit, on_broken=on_broken
            )
            return sample_lines(texts, count)

    def write(folder: Path) -> None:
        pieces = learn_pieces(lines if files is None else sampled(), count)
        (folder / "pieces.json").write_text(json.dumps(pieces), "utf-8")

    # Files are known by their stamps. An iterable is known only once it has been read.
    files = corpus_files(corpus)
    lines = sampled() if files is None else []
    key = lines, file_stamps(files or []), asked.column, asked.encoding, asked.unit, asked.skip_broken, count
    with cache_folder("vocabularies", asked.cache) as root:
        stored = json.loads((cache_entry(root, key, write) / "pieces.json").read_bytes())
    return [(piece, score) for piece, score in stored]


def _read_preset(name: str | os.PathLike[str]) -> Preset:
    if not isinstance(name, str | os.PathLike):
        raise HybridError(f"The preset is a {type(name).__name__}. Give its name first, then the corpus.")
    known = {preset: path for preset, path in presets().items() if path.parent.name == "models"}
    if name not in known and not os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113 (Path's can raise)
        raise HybridError(f"'{name}' is neither a model preset nor a TOML file. {suggest(str(name), known)}")
    return build(Preset, read_toml(known.get(str(name), name)), str(name))


def _check_architecture(config: dict[str, Any], where: str) -> int:
    """Refuse a slip before the corpus is read, and give the model's length."""
    creatable = [name for name, family in families().items() if family.specials]
    if (kind := config.get("model_type")) not in creatable:
        raise HybridError(f"{where}: model_type is {kind!r}. Choose from {', '.join(creatable)}.")
    known = {"is_decoder": False} | defaults_of(kind)
    for key, value in config.items():
        if key not in known:
            raise HybridError(f"{where}: a {kind} has no setting '{key}'. {suggest(key, known)}")
        if key == "vocab_size" or key.endswith("token_id"):
            raise HybridError(f"{where}: {key} follows from the vocabulary. Leave it out, and set vocabulary.")
        if type(known[key]) is int and not (type(value) is int and value > 0):
            raise HybridError(f"{where}: {key} is {value!r}. Use a whole number above 0.")
    try:
        architecture = Architecture(config)
        architecture.check()
        stacks = architecture.stacks.values()
    except Exception as error:  # transformers checks its settings with exceptions of the hub library's
        raise HybridError(f"{where}: {' '.join(str(error).split())} Correct the architecture.") from error
    for stack in stacks:
        if not families()[kind].any_head_size and stack.heads * stack.head_size != stack.width:
            raise HybridError(f"{where}: a width of {stack.width} doesn't divide into {stack.heads} heads. Change one.")
        if stack.positions == "rotary" and stack.head_size % 2:
            raise HybridError(f"{where}: rotary positions need an even head size, not {stack.head_size}. Change it.")
    return min(stack.max_length for stack in stacks)


def _token_settings(family: Family, tokenizer: Tokenizer) -> dict[str, int]:
    """Every id is stated, because transformers' defaults are those of its published vocabularies."""
    raw = tokenizer.raw
    ids = {"pad_token_id": tokenizer.pad, "bos_token_id": raw.bos_token_id, "eos_token_id": raw.eos_token_id}
    ids |= {alias: ids[key] for alias, key in family.token_aliases.items()}
    return {"vocab_size": tokenizer.size} | {key: id for key, id in ids.items() if id is not None}
