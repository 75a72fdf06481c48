"""A model folder's tokenizer, and its decoder's where that has one of its own."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.storage.folders import read_json
from hybrid.storage.hub import DECODER_TOKENIZER, download, has_tokenizer, local_folder
from hybrid.text.tokenizer import Tokenizer


def read_tokenizer(folder: Path, name: str) -> Tokenizer:
    if not has_tokenizer(folder):
        raise HybridError(f"{name} has no tokenizer. Save the model's tokenizer into the same folder.")
    try:
        return Tokenizer(AutoTokenizer.from_pretrained(folder, trust_remote_code=False))
    except Exception as error:  # the tokenizers library raises bare Exceptions
        for file in *folder.glob("*token*.json"), folder / "vocab.json":
            read_json(file)  # names the one that is cut short
        raise HybridError(f"The tokenizer of {name} can't be read ({error}). Copy or download it again.") from error


def read_decoder_tokenizer(folder: Path, name: str, decoder: dict[str, Any]) -> Tokenizer:
    """transformers saves none, but notes in the decoder's config which model it was made from."""
    if has_tokenizer(folder / DECODER_TOKENIZER):
        return read_tokenizer(folder / DECODER_TOKENIZER, f"the decoder of {name}")
    advice = f"The decoder of {name} has no tokenizer. Save its GPT-2's into the subfolder {DECODER_TOKENIZER}."
    if not (origin := decoder.get("_name_or_path")):
        raise HybridError(advice)
    try:
        return read_tokenizer(local_folder(origin) or download(origin), origin)
    except HybridError as error:
        raise HybridError(f"{advice} It was made from {origin}, which can't be opened: {error}") from None


def write_tokenizer(bundle: Bundle, folder: Path) -> None:
    bundle.format.source_tokenizer.raw.save_pretrained(folder)
    if bundle.tokenizer is not bundle.format.source_tokenizer:
        bundle.tokenizer.raw.save_pretrained(folder / DECODER_TOKENIZER)
