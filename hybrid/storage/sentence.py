"""Sentence-BERT folders: beside the encoder, a list of the modules that follow it, each in a subfolder."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import nn

from hybrid.errors import HybridError
from hybrid.kinds.bundle import WEIGHTS
from hybrid.nn.pooling import MODES, Normalise, Pooling, Projection
from hybrid.storage.folders import read_json, write_json
from hybrid.storage.weights import read_tensors, weight_files

MODULES, READING, PROMPTS = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
# Older folders have a switch for each mode, and join the modes in this order.
SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# A folder names classes to import. They are only looked up here, so that none of its code can run.
ACTIVATIONS = {kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid, nn.SiLU)}


def read_modules(folder: Path) -> list[tuple[str, Path]]:
    """Each module's class and folder. Other models than sentence models have none."""
    if not (path := folder / MODULES).is_file():
        return []
    try:
        listed = [(each["type"], folder / Path(each["path"]).name) for each in json.loads(path.read_bytes())]
        return [(kind.split(".")[-1] if kind.startswith("sentence_transformers.") else kind, at) for kind, at in listed]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise HybridError(f"{path} is cut short or damaged ({error}). Copy or download it again.") from None


def has_all_modules(folder: Path) -> bool:
    modules = read_modules(folder)
    described = all((at / "config.json").is_file() for kind, at in modules if kind in ("Pooling", "Dense"))
    return described and all(weight_files(at) for kind, at in modules if kind == "Dense")


def read_pooling(folder: Path) -> Pooling | None:
    if not (modules := read_modules(folder)):
        return None
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not {"Dense", "Normalize"}.issuperset(kinds[2:]):
        raise HybridError(
            f"{folder / MODULES} lists {', '.join(kinds)}. Hybrid runs a Transformer, a Pooling, and then any Dense "
            "and Normalize modules. Open this model with sentence-transformers."
        )
    if not has_all_modules(folder):
        raise HybridError(f"{folder} lacks some files of the modules in its {MODULES}. Copy it with its subfolders.")
    config, reading, prompts = map(read_json, (modules[1][1] / "config.json", folder / READING, folder / PROMPTS))
    modes = config.get("pooling_mode") or [mode for key, mode in SWITCHES.items() if config.get(key)] or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    width = config.get("embedding_dimension") or config.get("word_embedding_dimension")
    if not width or not MODES.keys() >= set(modes):
        raise HybridError(f"{modules[1][1]} needs an embedding_dimension, and modes among {', '.join(MODES)}.")
    pooling = Pooling(
        width,
        modes,
        max_length=reading.get("max_seq_length"),
        lowercase=reading.get("do_lower_case", False),
        prompt=(prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or "",
        pools_prompt=config.get("include_prompt", True),
    )
    for kind, at in modules[2:]:
        pooling.steps.append(_read_projection(at, pooling.size) if kind == "Dense" else Normalise())
    return pooling.eval()


def _read_projection(folder: Path, inputs: int) -> Projection:
    config, tensors = read_json(folder / "config.json"), read_tensors(*weight_files(folder))
    named = config.get("activation_function", "Tanh")
    if (activation := ACTIVATIONS.get(named.split(".")[-1])) is None or config.get("use_residual"):
        raise HybridError(
            f"{folder} has the activation {named}{' and a residual' * bool(config.get('use_residual'))}. Hybrid runs "
            f"a plain Dense with one of {', '.join(ACTIVATIONS)}. Open this model with sentence-transformers."
        )
    try:
        projection = Projection(nn.Linear(inputs, config["out_features"], config.get("bias", True)), activation())
        projection.load_state_dict(tensors)
    except (KeyError, RuntimeError):
        raise HybridError(f"The weights in {folder} don't fit it. Use the files that were saved together.") from None
    return projection


def write_pooling(pooling: Pooling, folder: Path) -> None:
    """In the older spelling, which every version of sentence-transformers since 3 reads."""
    modes = pooling.modes[0] if len(pooling.modes) == 1 else pooling.modes
    config = {"word_embedding_dimension": pooling.width, "pooling_mode": modes, "include_prompt": pooling.pools_prompt}
    listed: list[dict[str, Any]] = []

    def add(kind: str, config: dict[str, Any] | None = None) -> Path:
        index, path = len(listed), f"{len(listed)}_{kind}" if listed else ""
        listed.append({"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"})
        if config:
            (folder / path).mkdir()
            write_json(folder / path / "config.json", config)
        return folder / path

    add("Transformer")
    add("Pooling", config)
    for step in pooling.steps:
        if not isinstance(step, Projection):
            add("Normalize")
            continue
        linear, activation = step.linear, type(step.activation)
        config = {"in_features": linear.in_features, "out_features": linear.out_features}
        config |= {"bias": linear.bias is not None, "activation_function": f"torch.nn.{activation.__name__}"}
        save_file({name: weight.cpu() for name, weight in step.state_dict().items()}, add("Dense", config) / WEIGHTS)
    (folder / MODULES).write_text(json.dumps(listed, indent=2) + "\n", encoding="utf-8")
    write_json(folder / READING, {"max_seq_length": pooling.max_length, "do_lower_case": pooling.lowercase})
    if pooling.prompt:
        write_json(folder / PROMPTS, {"prompts": {"default": pooling.prompt}, "default_prompt_name": "default"})
