"""A model folder's tokenizer."""

from pathlib import Path

from transformers import AutoTokenizer

from hybrid.checkpoints.bundle import Bundle
from hybrid.checkpoints.hub import has_tokenizer
from hybrid.errors import HybridError
from hybrid.text.tokenizer import Tokenizer


def read_tokenizer(folder: Path, name: str) -> Tokenizer:
    if not has_tokenizer(folder):
        raise HybridError(f"{name} has no tokenizer. Save the model's tokenizer into the same folder.")
    try:
        return Tokenizer(AutoTokenizer.from_pretrained(folder, trust_remote_code=False))
    except Exception as error:  # the tokenizers library raises bare Exceptions
        raise HybridError(f"The tokenizer of {name} can't be read ({error}). Copy or download it again.") from error


def write_tokenizer(bundle: Bundle, folder: Path) -> None:
    bundle.tokenizer.raw.save_pretrained(folder)
