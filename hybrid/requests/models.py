"""The settings of opening, pairing and creating a model."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from hybrid.requests.reading import CorpusReading
from hybrid.settings import Request, option


def _dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


Dtype = Annotated[Literal["auto", "float32", "bfloat16", "float16"], BeforeValidator(_dtype_name)]
Quantize = Literal["auto", "int8", "none"]


class Hardware(Request):
    device: Any = option(  # a name, or whatever else torch.device takes
        "auto",
        "cpu, cuda, cuda:N, mps, or auto: CUDA or Apple's MPS if it agrees with the CPU on a tiny input.",
        "Hardware",
    )
    backend: Literal["auto", "triton", "sdpa", "reference"] = option("auto", "Which kernels run.", "Hardware")


class Placement(Hardware):
    """Where a model runs, and in what precision."""

    dtype: Dtype = option(
        "auto",
        "auto is bfloat16 on a CUDA GPU that has it, and float32 elsewhere. A T5 overflows float16, and refuses it.",
        "Hardware",
    )
    quantize: Quantize = option(
        "auto",
        "With auto, a pairing like the shipped ones writes in int8 on a CPU, unless a dtype or a backend is named. "
        "With int8, any model writes, scores and embeds in int8.",
        "Hardware",
    )


class LoadRequest(Placement):
    revision: str | None = option(None, "A hub model's branch, tag or commit.", "Model")


class ExportRequest(Request):
    to: Literal["transformers", "peft"] = option(
        "transformers", "A whole model with its training merged in, or only that training, as a LoRA for PEFT."
    )
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], BeforeValidator(_dtype_name)] = option(
        "float32", "Of the weights. In 16 bits they take half the space, and merging rounds part of a LoRA away."
    )
    base: str | None = option(
        None, "For peft, the hub name or folder of the model that was trained.", shown="the hub model that it came from"
    )


class PairRequest(Request):
    rank: int = option(8, "The rank of an aligned decoder's LoRA.", ge=1)
    guided: bool | None = option(None, "Whether a causal model is mixed in by a gate.", shown="unless it is a GPT-2")


class CreateRequest(CorpusReading):
    seed: int = option(0, "Decides the weights.", ge=0, lt=1 << 63)
    vocabulary: int | None = option(None, "How many tokens the vocabulary has.", shown="the preset's")
    architecture: Mapping[str, Any] = option({}, "Changes to the preset's, in the keys of transformers' config.")
