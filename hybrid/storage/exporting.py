"""Write the part of a model that other tools can run: whole for transformers, or as a LoRA for PEFT."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.kinds.bundle import WEIGHTS, Bundle
from hybrid.kinds.task_head import stated_task
from hybrid.requests.models import ExportRequest
from hybrid.storage.atomic import beside, whole_folder
from hybrid.storage.folders import CARD, locked, write_json
from hybrid.storage.hub import local_folder
from hybrid.storage.loading import load_bundle
from hybrid.storage.peft import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from hybrid.storage.saving import write_configs
from hybrid.storage.sentence import write_pooling
from hybrid.storage.tokenizer_files import write_tokenizer
from hybrid.storage.weights import export_weights, fingerprint, plain_weights

RANKS = 16, 64, 256  # the ranks up to which a LoRA is looked for, in turn, as a low one is found far sooner
ROUNDING = 1e-6  # what float32 leaves of a change that is taken away again, as a share of the matrix's norm

Lora = tuple[Tensor, Tensor]  # up [outputs, rank] and down [rank, inputs]


def export_bundle(
    bundle: Bundle,
    folder: str | os.PathLike[str],
    to: Literal["transformers", "peft"] = "transformers",
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    base: str | os.PathLike[str] | None = None,
) -> str:
    """Gives a few sentences that say what was written, and what was left behind. They are also the folder's card."""
    request = ExportRequest.of(to=to, dtype=dtype, base=None if base is None else os.fspath(base))
    if request.base and request.to != "peft":
        raise HybridError(f"A whole model has no base. Leave that out, or give {setting('to', 'peft')}.")
    part, called, left = _runnable_part(bundle)
    part.check_dtype(request.dtype)
    with _new_folder(folder) as new:
        write = _write_adapter if request.to == "peft" else _write_merged
        report = [write(part, called, request, new), f"Left behind: {'; '.join(left) or 'nothing'}."]
        write_tokenizer(part, new)
        (new / CARD).write_text(_card(part, request.to, report), encoding="utf-8")
    return "\n".join(report)


def _runnable_part(bundle: Bundle) -> tuple[Bundle, str, list[str]]:
    """The part that transformers has an architecture for, what to call it, and the rest in words."""
    part, called, left = bundle, "the model", []
    if causal := bundle.causal_half():
        part, called = causal, "the causal half"
        left.append("the encoder, its adapter and the gate, so the export continues a text but fills no blank")
    elif bundle.paired and not bundle.cross_attends:
        part, called = bundle.masked_lm(), "the encoder"
        left.append("the decoder's adapter and all that it learned, so the export fills one token a mask")
    if part.task and not _opens_its_head(part):
        called = "the encoder"
        left.append(f"its head for the task '{part.task}', which transformers doesn't have for this family")
    left += [f"its {Path(file).stem}" for file in part.extra_weights() if file != WEIGHTS]
    if operations := sorted({name.partition(".")[0] for name in bundle.heads}):
        left.append(f"the learned heads of {', '.join(operations)}")
    return part, called, left


def _opens_its_head(part: Bundle) -> bool:
    return stated_task(part.config) == part.task


def _write_merged(part: Bundle, called: str, request: ExportRequest, folder: Path) -> str:
    head = part.extra_weights().get(WEIGHTS, {}) if _opens_its_head(part) else {}
    _write_tensors(export_weights(part.network, part.architecture) | head, request.dtype, folder / WEIGHTS)
    write_configs(part, folder, request.dtype)
    if part.pooling:
        write_pooling(part.pooling, folder)
    wrote = f"Exported {called} for transformers, in {request.dtype}"
    if part.origin and part.origin.fingerprint == fingerprint(part.network):
        return f"{wrote}. No training has changed it: its weights are those of {part.origin.name}."
    if request.dtype != "float32":
        return f"{wrote}, with any training merged in. Rounding to 16 bits loses the smallest changes that it made."
    return f"{wrote}, with any training merged in."


def _write_adapter(part: Bundle, called: str, request: ExportRequest, folder: Path) -> str:
    """A run that finishes merges its LoRA, so the LoRA is worked out from how the weights differ from the base's."""
    if not part.has_lm_head or (part.paired and part.cross_attends):
        raise _no_adapter(f"{part.name} has parts that its base hasn't, such as a task's head or a new decoder")
    name, revision = _base_of(part, request.base)
    loras = _loras(part, load_bundle(name, revision, frozen=True))
    rank, tensors = max(len(down) for _, down in loras.values()), {}
    for module, (up, down) in loras.items():  # with one rank for all, as servers that load adapters expect
        spare = rank - len(down)
        tensors[f"base_model.model.{module}.lora_A.weight"] = torch.nn.functional.pad(down, (0, 0, 0, spare))
        tensors[f"base_model.model.{module}.lora_B.weight"] = torch.nn.functional.pad(up, (0, spare))
    _write_tensors(tensors, request.dtype, folder / ADAPTER_WEIGHTS[0])

    local = local_folder(name)
    config: dict[str, Any] = {
        "peft_type": "LORA",
        "base_model_name_or_path": str(local.resolve()) if local else name,
        "revision": revision,
        "r": rank,
        "lora_alpha": rank,
        "target_modules": sorted(loras),
        "fan_in_fan_out": any(map(part.architecture.is_transposed, loras)),
        "inference_mode": True,
    }
    if part.writes:
        config["task_type"] = "SEQ_2_SEQ_LM" if part.cross_attends else "CAUSAL_LM"
    else:  # PEFT has no task for a masked model
        model_class = part.architecture.transformers_class
        config["auto_mapping"] = {"base_model_class": model_class, "parent_library": "transformers"}
    write_json(folder / ADAPTER_CONFIG, config)
    shown = "a local model" if local else name
    return f"Exported the training of {called} for PEFT, as a LoRA of rank {rank} in {request.dtype}, over {shown}."


def _base_of(part: Bundle, given: str | None) -> tuple[str, str | None]:
    """A name and a revision. A wrong base does no harm, as no LoRA would make up the difference."""
    if given:
        return given, None
    if part.origin:
        return part.origin.name, part.origin.revision
    if hub_models := part.provenance.hub_models:  # a pairing's causal model is the last
        return hub_models[-1 if part.writes else 0], None
    raise HybridError(
        f"{part.name} didn't come from a hub model, and a saved model names no folder. Say which model was trained "
        f"with {setting('base')}, or use {setting('to', 'transformers')}."
    )


def _loras(part: Bundle, base: Bundle) -> dict[str, Lora]:
    """The change to each linear map, by its name in transformers."""
    if _shapes(part) != _shapes(base) or base.paired:
        raise _no_adapter(f"{base.name} has another architecture, so it isn't the base")
    loras: dict[str, Lora] = {}
    for (name, weight), (_, start) in zip(plain_weights(part.network), plain_weights(base.network), strict=True):
        change = weight.cpu().float() - start.float()
        if not change.any():
            continue
        place = part.architecture.tensor_names(name)
        is_linear_map = ".blocks." in name and change.dim() == 2
        if not (lora := is_linear_map and _factors(change, ROUNDING * weight.float().norm().item())):
            raise _no_adapter(f"{place.names[0]} differs from that of {base.name} by more than a LoRA could")
        up, down = lora
        shares = place.shares or [1] * len(place.names)  # our one map may be several of theirs
        ups = up.split([len(up) * share // sum(shares) for share in shares])
        loras |= {theirs.removesuffix(".weight"): (each, down) for theirs, each in zip(place.names, ups, strict=True)}
    if not loras:
        raise HybridError(
            f"The part of {part.name} that PEFT could run has the weights of {base.name}, so its adapter would be "
            "empty. Use that model as it is, or train this one first."
        )
    return loras


def _shapes(bundle: Bundle) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in bundle.network.named_parameters() if "lora" not in name}


def _factors(change: Tensor, tolerance: float) -> Lora | None:
    """The thinnest two matrices whose product is `change`, to within `tolerance` in norm, if there are any."""
    generator, change = torch.Generator().manual_seed(0), change.double()
    for most in RANKS:
        # A randomised SVD (Halko et al. 2011), with 8 columns to spare. torch's own would use the global generator.
        probe = torch.randn(change.shape[1], most + 8, generator=generator, dtype=torch.float64)
        basis = torch.linalg.qr(change @ probe).Q
        left, values, right = torch.linalg.svd(basis.T @ change, full_matrices=False)
        rank = max(1, int((values > tolerance / 8).sum()))
        scales = values[:rank].sqrt()
        up, down = basis @ left[:, :rank] * scales, scales[:, None] * right[:rank]
        if rank <= most and (change - up @ down).norm() <= tolerance:
            return up.float(), down.float()
    return None


def _no_adapter(cause: str) -> HybridError:
    return HybridError(
        f"No LoRA can hold this model's training: {cause}. Use {setting('to', 'transformers')}. If it was trained with "
        f"{setting('train', 'lora')} from another model, name that one with {setting('base')}."
    )


def _write_tensors(tensors: dict[str, Tensor], dtype: str, path: Path) -> None:
    for name, tensor in tensors.items():  # in place, so that the model isn't held once more
        tensors[name] = tensor.detach().to("cpu", getattr(torch, dtype), copy=True).contiguous()
    save_file(tensors, path, {"format": "pt"})


def _card(part: Bundle, library: str, report: list[str]) -> str:
    from huggingface_hub import ModelCardData

    data = ModelCardData(library_name=library, base_model=part.origin.name if part.origin else None, tags=["hybrid"])
    limits = "It may repeat parts of its training text. The licence of its base applies to it."
    return "\n\n".join([f"---\n{data.to_yaml()}\n---", "# An export from Hybrid", *report, limits]) + "\n"


@contextmanager
def _new_folder(given: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a folder to write in, which then takes the place of `given`. An export replaces no file of the user's."""
    folder = Path(os.path.expanduser(given)).resolve()  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    new, busy = beside(folder, "new"), f"Another process is saving a model in {given}. Choose another folder."
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(beside(folder, "lock"), busy), whole_folder(folder, new):
            if folder.exists() and (folder.is_file() or any(folder.iterdir())):
                raise HybridError(f"{given} isn't an empty folder. Choose a new one, or delete it first.")
            new.mkdir()
            yield new
            for file in new.glob("*.safetensors"):
                shutil.copymode(new / CARD, file)  # safetensors leaves its files to their owner, whatever the umask
    except (OSError, SafetensorError) as error:
        raise HybridError(
            f"The model couldn't be exported to {given} ({error}). Free some space, or choose a folder that you may "
            "write to."
        ) from error
