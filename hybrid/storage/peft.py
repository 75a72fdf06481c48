"""A LoRA that PEFT saved. It is merged into its base model's tensors before those are loaded."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from hybrid.errors import HybridError
from hybrid.families.architecture import Architecture, Side
from hybrid.families.family import TASK_CLASSES
from hybrid.families.keys import keys, quoted, unhonoured
from hybrid.storage.folders import MANIFEST, read_json
from hybrid.storage.tensors import StoredTensors, read_tensors, weight_files

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors", "adapter_model.bin"

HONOURED = keys("""
    base_model_name_or_path revision task_type auto_mapping lora_alpha alpha_pattern use_rslora use_dora
""")
# The tensors show which modules have a LoRA, and of what rank. The rest is about training.
INERT = keys("""
    r rank_pattern target_modules exclude_modules modules_to_save layers_to_transform layers_pattern bias fan_in_fan_out
    peft_version inference_mode lora_dropout megatron_core qalora_group_size eva_config runtime_config
""")
DEFAULTS = {"peft_type": "LORA", "init_lora_weights": True}
PLAIN_STARTS = (False, "gaussian", "eva", "orthogonal")  # others, such as PiSSA, also change the base's weights
TASKS = {"SEQ_CLS": "classify", "TOKEN_CLS": "tag", "QUESTION_ANS": "answer"}
DOWN = re.compile(r"(.+)\.lora_(A\.weight|embedding_A)")
# What PEFT puts in the name of a weight that it has wrapped. It may store a module_to_save under all of its names.
WRAPPERS = re.compile(r"\.(base_layer|original_module|modules_to_save)(?=\.)")


@dataclass(frozen=True)
class Adapter:
    folder: Path
    config: dict[str, Any]

    @property
    def base(self) -> str:
        if not (name := self.config.get("base_model_name_or_path")):
            raise HybridError(
                f"{self.folder / ADAPTER_CONFIG} names no base model. Set its base_model_name_or_path to a hub name "
                "or a folder."
            )
        return str(name)

    def over(self, config: dict[str, Any]) -> dict[str, Any]:
        """The base's config.json, with the class that the adapter was trained in."""
        name = (self.config.get("auto_mapping") or {}).get("base_model_class")
        if task := TASKS.get(self.config.get("task_type") or ""):
            stem = re.split("For|LMHead", Architecture(config).transformers_class)[0]
            name = stem + TASK_CLASSES[task]
        return config | {"architectures": [name]} if name else config

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        if not (files := weight_files(self.folder, ADAPTER_WEIGHTS)):
            raise HybridError(f"{self.folder} has an {ADAPTER_CONFIG} but no weights. Add its {ADAPTER_WEIGHTS[0]}.")
        return {name.removeprefix("base_model.model."): tensor for name, tensor in read_tensors(*files).items()}

    def resize(self, tensors: StoredTensors, architecture: Architecture) -> dict[str, int]:
        """If tokens were added before training, give the base the tables that it had then. Gives the config's change.

        It comes before the ties are filled in: what was tied to a table that PEFT trains a copy of keeps the original.
        """
        if architecture.paired:
            return {}
        side: Side = "decoder" if "decoder" in architecture.stacks else "encoder"
        ours = [f"{side}.tokens.weight", *(["head.out.weight"] if architecture.family(side).head else [])]
        originals = {WRAPPERS.sub("", name): tensor for name, tensor in self._in_order("original_module")}
        stored, before = StoredTensors(originals, architecture.base), architecture.stacks[side].vocabulary
        tables = {name: stored.get(name) for each in ours for name in architecture.tensor_names(each).names}
        resized = {name: table for name, table in tables.items() if table is not None and len(table) != before}
        if not resized:
            return {}
        size = len(next(iter(resized.values())))
        for name, table in resized.items():
            for each in name, *architecture.copies().get(name, ()):
                tensors.put(each, table)
        if (bias := tensors.get("final_logits_bias")) is not None:  # BART's, which PEFT doesn't save
            tensors.put("final_logits_bias", F.pad(bias, (0, size - before)))
        return {"vocab_size": size}

    def _in_order(self, last: str) -> list[tuple[str, Tensor]]:
        """Its weights that aren't part of a LoRA. Those in the wrapper `last` come last, and so replace the others."""
        whole = [(name, tensor) for name, tensor in self.weights.items() if ".lora_" not in name]
        return sorted(whole, key=lambda each: f".{last}." in each[0])

    def merge_into(self, tensors: StoredTensors, architecture: Architecture) -> None:
        """What isn't part of a LoRA, such as a classifier, replaces the base's tensor of that name."""
        for name, tensor in self._in_order("modules_to_save"):
            if ".original_module." not in name:
                tensors.put(WRAPPERS.sub("", name), tensor)
        own = {name: tensor for name, tensor in self.weights.items() if ".lora_" in name}
        for found in filter(None, map(DOWN.fullmatch, list(own))):
            module, up = found[1], f"{found[1]}.lora_{found[2].replace('A', 'B')}"
            if up in own and (weight := tensors.get(f"{module}.weight")) is not None:
                transposed = "embedding" in found[2] or architecture.is_transposed(module)
                lora = own.pop(found[0]), own.pop(up), own.pop(f"{module}.lora_magnitude_vector", None)
                merged = self._merged(module, weight.t() if transposed else weight, *lora)
                tensors.put(f"{module}.weight", merged.t() if transposed else merged)
        for name, tensor in own.items():  # nothing will read these, so they are refused by name
            tensors.put(name, tensor)

    def _merged(self, module: str, weight: Tensor, down: Tensor, up: Tensor, magnitude: Tensor | None) -> Tensor:
        """`weight` is [outputs, inputs]. DoRA (Liu et al. 2024) gives each of its rows a length, `magnitude`."""
        if (len(up), *down.shape) != (len(weight), up.shape[1], weight.shape[1]):
            raise HybridError(
                f"The LoRA of {module} in {self.folder} doesn't fit its base model. Set base_model_name_or_path in "
                f"{ADAPTER_CONFIG} to the model that it was trained on."
            )
        patterns = (self.config.get("alpha_pattern") or {}).items()
        alphas = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
        alpha, rank = next(alphas, self.config.get("lora_alpha", 8)), len(down)
        scale = alpha / (math.sqrt(rank) if self.config.get("use_rslora") else rank)
        merged = weight.float() + scale * up.float() @ down.float()
        return merged if magnitude is None else merged * (magnitude.flatten() / merged.norm(dim=1))[:, None]


def read_adapter(folder: Path) -> Adapter | None:
    if not (path := folder / ADAPTER_CONFIG).is_file():
        return None
    if (folder / MANIFEST).is_file():
        raise HybridError(
            f"{folder} holds a model that Hybrid saved and also an {ADAPTER_CONFIG}, which may be merged in it "
            "already. Move the adapter's files to a folder of their own."
        )
    config = read_json(path)
    refused = unhonoured(config, HONOURED | INERT, DEFAULTS)
    if refused.get("init_lora_weights", True) in PLAIN_STARTS:
        del refused["init_lora_weights"]
    if "peft_type" in refused:  # its other settings are then beside the point
        refused = {"peft_type": refused["peft_type"]}
    if refused:
        raise HybridError(
            f"{path} has {quoted(refused)}. Hybrid runs LoRA, rsLoRA and DoRA adapters without that. Merge this one "
            "with PEFT's merge_and_unload(), and open what you save."
        )
    return Adapter(folder, config)
