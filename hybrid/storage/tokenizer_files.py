"""A model folder's tokenizer, and its decoder's where that has one of its own."""

from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.storage.folders import read_json, write_json
from hybrid.text.tokenizer import Tokenizer, from_pretrained

DECODER_TOKENIZER = "decoder_tokenizer"


def has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in ("tokenizer.json", "vocab.*", "*.model"))


def read_tokenizer(folder: Path, name: str) -> Tokenizer:
    if not (folder / "tokenizer.json").is_file():
        stated = read_json(folder / "config.json") | read_json(folder / "tokenizer_config.json")
        if (kind := stated.get("tokenizer_class")) and _is_slow(kind):
            raise _no_fast_form(name, kind)
    if not has_tokenizer(folder):
        raise HybridError(f"{name} has no tokenizer. Save the model's tokenizer into the same folder.")
    try:
        raw = from_pretrained(folder)
        if hasattr(raw, "backend_tokenizer"):
            return Tokenizer(raw)
    except Exception as error:  # the tokenizers library raises bare Exceptions
        for file in *folder.glob("*token*.json"), folder / "vocab.json":
            read_json(file)  # names the one that is cut short
        raise HybridError(f"The tokenizer of {name} can't be read ({error}). Copy or download it again.") from error
    raise _no_fast_form(name, type(raw).__name__)


def _is_slow(class_name: str) -> bool:
    import transformers

    kind = getattr(transformers, class_name, None)
    return isinstance(kind, type) and not issubclass(kind, transformers.PreTrainedTokenizerFast)


def _no_fast_form(name: str, class_name: str) -> HybridError:
    return HybridError(
        f"{name} has a {class_name}, which has no fast form in the tokenizers library, and Hybrid runs only those. "
        "Open this model with transformers, or choose one with a tokenizer.json, such as FacebookAI/xlm-roberta-base."
    )


def write_tokenizer(bundle: Bundle, folder: Path) -> None:
    save_tokenizer(bundle.format.source_tokenizer.raw, folder, "left" if bundle.tuning.keep == "end" else "right")
    if bundle.tokenizer is not bundle.format.source_tokenizer:
        bundle.tokenizer.raw.save_pretrained(folder / DECODER_TOKENIZER)


def save_tokenizer(raw: Any, folder: Path, truncation_side: str) -> None:
    """`save_pretrained` leaves out a setting that was assigned after the tokenizer was made."""
    raw.save_pretrained(folder)
    assigned = {name: getattr(raw, name) for name in ("clean_up_tokenization_spaces", "split_special_tokens")}
    file = folder / "tokenizer_config.json"
    write_json(file, read_json(file) | assigned | {"truncation_side": truncation_side})
