"""Sentence-BERT folders: beside the encoder, a list of the modules that follow it, each in a subfolder."""

import json
import logging
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import nn

from hybrid.errors import HybridError
from hybrid.families.keys import keys, quoted, unhonoured
from hybrid.kinds.bundle import WEIGHTS
from hybrid.nn.pooling import MODES, SIMILARITIES, Normalise, Pooling, Projection
from hybrid.storage.folders import read_json, write_json
from hybrid.storage.tensors import read_tensors, weight_files

log = logging.getLogger("hybrid")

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

# For each module's file, the keys that are honoured or can't change a vector. Any other must have its default.
KNOWN = {
    "Transformer": keys("max_seq_length do_lower_case unpad_inputs"),
    "Pooling": keys("pooling_mode embedding_dimension word_embedding_dimension include_prompt") | SWITCHES.keys(),
    "Dense": keys("in_features out_features bias activation_function"),
    "Normalize": keys(""),
}
ON_VECTORS = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
KNOWN_OF_MODEL = keys("""
    prompts default_prompt_name truncate_dim similarity_fn_name activation_fn model_type __version__
    keep_in_fp32_modules
""")
CURE = "Open this model with sentence-transformers."


def _transformer_defaults(task: str, method_output: str, output: str) -> dict[str, Any]:
    text = {"method": "forward", "method_output_name": method_output}
    return {"transformer_task": task, "modality_config": {"text": text}, "module_output_name": output}


EMBEDS = _transformer_defaults("feature-extraction", "last_hidden_state", "token_embeddings")
CLASSIFIES = _transformer_defaults("sequence-classification", "logits", "scores")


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


def is_sentence_model(folder: Path) -> bool:
    """A CrossEncoder lists only its Transformer, which is a classifier."""
    return len(read_modules(folder)) > 1


def check_modules(folder: Path) -> None:
    """Refuse a module or a setting that Hybrid doesn't run. It reads no weights."""
    if not (modules := read_modules(folder)):
        return
    kinds = [kind for kind, _ in modules]
    embeds = kinds[:2] == ["Transformer", "Pooling"] and {"Dense", "Normalize"}.issuperset(kinds[2:])
    if not embeds and kinds != ["Transformer"]:
        raise HybridError(
            f"{folder / MODULES} lists {', '.join(kinds)}. Hybrid runs a Transformer, a Pooling, and then any Dense "
            f"and Normalize modules. {CURE}"
        )
    for kind, at in modules:
        if kind == "Transformer":
            file, defaults = _reading_file(folder), EMBEDS if embeds else CLASSIFIES
        else:
            file, defaults = at / "config.json", ON_VECTORS
        if refused := unhonoured(read_json(file), KNOWN[kind], defaults):
            raise HybridError(f"{file} has {quoted(refused)}, which Hybrid doesn't run. {CURE}")
    stated = read_json(folder / PROMPTS)
    prompt, similarity = stated.get("default_prompt_name"), stated.get("similarity_fn_name")
    if prompt and not (embeds and prompt in (stated.get("prompts") or {})):
        raise HybridError(
            f"{folder / PROMPTS} has default_prompt_name={prompt!r}. Hybrid needs it to be among the prompts, and "
            f"reads none in a CrossEncoder. {CURE}"
        )
    if similarity and similarity not in SIMILARITIES:
        raise HybridError(
            f"{folder / PROMPTS} has similarity_fn_name={similarity!r}. Hybrid has {', '.join(SIMILARITIES)}. {CURE}"
        )


def _reading_file(folder: Path) -> Path:
    """The oldest folders name it after the family, as in sentence_roberta_config.json."""
    return next(folder.glob(READING), None) or min(folder.glob("sentence_*_config.json"), default=folder / READING)


def cross_encoder_config(folder: Path) -> dict[str, Any]:
    """A CrossEncoder's activation as a key of config.json, where sentence-transformers also looks for it."""
    activation = read_json(folder / PROMPTS).get("activation_fn")
    return {"sentence_transformers": {"activation_fn": activation}} if activation else {}


def read_pooling(folder: Path) -> Pooling | None:
    check_modules(folder)
    if not is_sentence_model(folder):
        return None
    if not has_all_modules(folder):
        raise HybridError(f"{folder} lacks some files of the modules in its {MODULES}. Copy it with its subfolders.")
    modules = read_modules(folder)
    config, reading, stated = map(read_json, (modules[1][1] / "config.json", _reading_file(folder), folder / PROMPTS))
    if others := unhonoured(stated, KNOWN_OF_MODEL, {}):
        log.warning("Neither sentence-transformers nor Hybrid reads %s in %s.", ", ".join(others), folder / PROMPTS)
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
        settings={key: value for key, value in stated.items() if key != "__version__"},
        pools_prompt=config.get("include_prompt", True),
    )
    for kind, at in modules[2:]:
        pooling.steps.append(_read_projection(at, pooling.size) if kind == "Dense" else Normalise())
    return pooling.eval()


def _read_projection(folder: Path, inputs: int) -> Projection:
    config, tensors = read_json(folder / "config.json"), read_tensors(*weight_files(folder))
    named = config.get("activation_function", "Tanh")
    if (activation := ACTIVATIONS.get(named.split(".")[-1])) is None:
        raise HybridError(f"{folder} has the activation {named}. Hybrid has {', '.join(ACTIVATIONS)}. {CURE}")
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
    if pooling.settings:
        write_json(folder / PROMPTS, pooling.settings)
