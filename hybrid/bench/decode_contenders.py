"""The decoders that `hybrid bench decode` times. Each runs in a process of its own, so that its memory is its own."""

import tempfile
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import psutil
import torch
import transformers

import hybrid
from hybrid_kernels.bench.records import OURS

SHIPPED, GPT2 = "pairing", "openai-community/gpt2"
AS_WRITTEN: dict[str, Any] = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}

Generate = Callable[[list[str], int, int], list[str]]  # texts, beams, tokens to write


class Entry(NamedTuple):
    library: str
    model: str
    device: str
    int8: bool = False

    @property
    def name(self) -> str:
        return self.library + " int8" * self.int8 + " (GPT-2)" * (self.model == GPT2)


class Result(NamedTuple):
    seconds: float
    texts: list[str]
    resident: int  # bytes that the process holds afterwards


def run(entry: Entry, threads: int, texts: list[str], beams: int, tokens: int) -> Result:
    torch.set_num_threads(threads)
    generate = _open(entry, threads)
    start = time.perf_counter()
    written = generate(texts, beams, tokens)
    return Result(time.perf_counter() - start, written, psutil.Process().memory_info().rss)


@cache
def _open(entry: Entry, threads: int) -> Generate:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if entry.library == OURS:
        return _ours(entry)
    return _transformers(entry) if entry.library == "transformers" else _ctranslate2(entry, threads)


def _ours(entry: Entry) -> Generate:
    name = None if entry.model == SHIPPED else entry.model
    model = hybrid.load(name, entry.device, quantize="int8" if entry.int8 else None)
    if name:  # the peers have no penalties either
        model.bundle.defaults = {key: value for key, value in model.bundle.defaults.items() if key == "first_token"}
    return lambda texts, beams, tokens: model.generate(texts, beams=beams, min_tokens=tokens, max_tokens=tokens)


def _transformers(entry: Entry) -> Generate:
    auto = transformers.AutoModelForCausalLM if entry.model == GPT2 else transformers.AutoModelForSeq2SeqLM
    dtype = torch.float32 if entry.device == "cpu" else torch.bfloat16
    model = auto.from_pretrained(entry.model, dtype=dtype).to(entry.device).eval()
    for weight in model.parameters():  # aligned in memory, as ours are; a mapped file's may not be
        weight.data = weight.data.clone()
    tokenizer = transformers.AutoTokenizer.from_pretrained(entry.model)
    model.generation_config.update(no_repeat_ngram_size=0, forced_eos_token_id=None, early_stopping=False)

    @torch.inference_mode()
    def generate(texts: list[str], beams: int, tokens: int) -> list[str]:
        inputs = tokenizer(texts, return_tensors="pt", padding=len(texts) > 1).to(entry.device)
        output = model.generate(**inputs, num_beams=beams, min_new_tokens=tokens, max_new_tokens=tokens)
        return list(tokenizer.batch_decode(output, **AS_WRITTEN))

    return generate


def _ctranslate2(entry: Entry, threads: int) -> Generate:
    import ctranslate2

    tokenizer = transformers.AutoTokenizer.from_pretrained(entry.model)
    precision = "int8" if entry.int8 else "float32" if entry.device == "cpu" else "bfloat16"
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(entry.model).convert(folder, force=True)
        translator = ctranslate2.Translator(folder, entry.device, compute_type=precision, intra_threads=threads)

    def generate(texts: list[str], beams: int, tokens: int) -> list[str]:
        sources = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts).input_ids]
        results = translator.translate_batch(
            sources, beam_size=beams, min_decoding_length=tokens, max_decoding_length=tokens
        )
        texts = [result.hypotheses[0] for result in results]
        return [str(tokenizer.decode(tokenizer.convert_tokens_to_ids(text), **AS_WRITTEN)) for text in texts]

    return generate
