"""The decoders that `hybrid bench decode` times. Each runs in a process of its own, so that its memory is its own."""

import tempfile
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
import transformers

import hybrid
from hybrid.bench import stock
from hybrid.bench.llama_cpp import continue_text, open_llama
from hybrid.storage.shipped import SMALL
from hybrid_kernels.bench.records import OURS

SHIPPED, GPT2, LLAMA_CPP = "pairing", "openai-community/gpt2", "llama.cpp"
# The causal model that each shipped pairing is timed beside: a guided one's own.
PEERS = {SHIPPED: "HuggingFaceTB/SmolLM2-360M", SMALL: GPT2}
INT8, EAGER, COMPILED = "int8", "with eager attention", "compiled"
AS_WRITTEN: dict[str, Any] = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}

Generate = Callable[[list[str], int, int], list[str]]  # texts, beams, tokens to write


class Entry(NamedTuple):
    library: str
    model: str
    variant: str  # "", INT8, or for transformers EAGER or COMPILED
    device: str
    threads: int

    @property
    def name(self) -> str:
        return f"{self.library} {self.variant}".strip() + " (GPT-2)" * (self.model == GPT2)


class Result(NamedTuple):
    seconds: float
    texts: list[str]
    gpu_bytes: int = 0  # the most that the process held on a GPU


def warm_up(entry: Entry, texts: list[str], beams: int, tokens: int) -> Result:
    """A CUDA graph is captured only after its step has run, and each length has its own."""
    if entry.device == "cuda" and (entry.library == OURS or entry.variant == COMPILED):
        for length in (tokens, 1, tokens, 1):
            run(entry, texts, beams, length)
    return run(entry, texts, beams, tokens)


def run(entry: Entry, texts: list[str], beams: int, tokens: int) -> Result:
    generate = _open(entry)
    start = time.perf_counter()
    written = generate(texts, beams, tokens)  # text, so the device has finished
    seconds = time.perf_counter() - start
    if entry.device == "cpu":
        return Result(seconds, written)
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return Result(seconds, written, peak)


@cache
def _open(entry: Entry) -> Generate:
    torch.set_num_threads(entry.threads)
    stock.silence()
    openers = {OURS: _ours, "transformers": _transformers, "CTranslate2": _ctranslate2, LLAMA_CPP: _llama_cpp}
    return openers[entry.library](entry)


def _ours(entry: Entry) -> Generate:
    model = hybrid.load(None if entry.model == SHIPPED else entry.model, entry.device, quantize=entry.variant or None)
    if entry.model not in PEERS:  # the peers have no penalties either
        model.bundle.defaults = {key: value for key, value in model.bundle.defaults.items() if key == "first_token"}

    def generate(texts: list[str], beams: int, tokens: int) -> list[str]:
        written = model.generate(texts, beams=beams, min_tokens=tokens, max_tokens=tokens)
        model.bundle.runtime(writing=True).prompts.clear()  # the peers read each prompt anew
        return list(written)

    return generate


def _llama_cpp(entry: Entry) -> Generate:
    llama = open_llama(entry.model, entry.threads)
    return lambda texts, _, tokens: [continue_text(llama, text, tokens) for text in texts]


def _transformers(entry: Entry) -> Generate:
    dtype = torch.float32 if entry.device == "cpu" else torch.bfloat16
    attention = "eager" if entry.variant == EAGER else None
    model = stock.load(entry.model, entry.device, dtype=dtype, attn_implementation=attention)
    seq2seq = model.config.is_encoder_decoder
    tokenizer = transformers.AutoTokenizer.from_pretrained(entry.model, padding_side="right" if seq2seq else "left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model.generation_config.update(no_repeat_ngram_size=0, forced_eos_token_id=None, early_stopping=False)
    compiling = transformers.CompileConfig(mode="reduce-overhead", dynamic=False)
    compiling._compile_all_devices = True  # type: ignore[assignment]

    @cache
    def static_cache(rows: int, length: int, tokens: int) -> Any:
        """One for each shape. Left to itself `generate` makes one a call, and new addresses need a new CUDA graph."""
        if not seq2seq:
            return transformers.StaticCache(model.config, length + tokens)
        config = model.config.get_text_config(decoder=True)
        return transformers.EncoderDecoderCache(*(transformers.StaticCache(config, n) for n in (1 + tokens, length)))

    def generate(texts: list[str], beams: int, tokens: int) -> list[str]:
        inputs = tokenizer(texts, return_tensors="pt", padding=len(texts) > 1).to(entry.device)
        length, options = inputs.input_ids.shape[1], {}
        if entry.variant == COMPILED:
            options = {"past_key_values": static_cache(len(texts) * beams, length, tokens), "compile_config": compiling}
            options["past_key_values"].reset()
        with torch.inference_mode(entry.variant != COMPILED):
            output = model.generate(**inputs, **options, num_beams=beams, min_new_tokens=tokens, max_new_tokens=tokens)
        return list(tokenizer.batch_decode(output if seq2seq else output[:, length:], **AS_WRITTEN))

    return generate


def _ctranslate2(entry: Entry) -> Generate:
    import ctranslate2

    tokenizer = transformers.AutoTokenizer.from_pretrained(entry.model)
    precision = entry.variant or ("float32" if entry.device == "cpu" else "bfloat16")
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(entry.model).convert(folder, force=True)
        translator = ctranslate2.Translator(folder, entry.device, compute_type=precision, intra_threads=entry.threads)

    def generate(texts: list[str], beams: int, tokens: int) -> list[str]:
        sources = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts).input_ids]
        results = translator.translate_batch(
            sources, beam_size=beams, min_decoding_length=tokens, max_decoding_length=tokens
        )
        texts = [result.hypotheses[0] for result in results]
        return [str(tokenizer.decode(tokenizer.convert_tokens_to_ids(text), **AS_WRITTEN)) for text in texts]

    return generate
