"""A config's `rope_parameters`."""

from typing import Any

from hybrid.errors import HybridError
from hybrid.families.keys import quoted, unhonoured
from hybrid.nn.config import RopeScaling

# The parameters of each `rope_type`, in the order of RopeScaling's fields.
SCALINGS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"),
}


def read_rope(parameters: dict[str, Any], types: tuple[str, ...] = ("default",)) -> tuple[float, RopeScaling | None]:
    """Theta, and the scaling if there is one. `types` are those that the family runs."""
    rope_type = parameters["rope_type"]
    if rope_type not in types:
        others = {"rope_type": rope_type}
    else:
        known = ("rope_type", "type", "rope_theta", *SCALINGS[rope_type])
        others = unhonoured(parameters, known, {"partial_rotary_factor": 1.0})
    if others:
        raise HybridError(
            f"Hybrid can't run rope_parameters (or rope_scaling) with {quoted(others)}. For this family it runs the "
            f"rope_type {', '.join(types)}, on whole heads. Open this model with transformers."
        )
    scaling = [parameters[name] for name in SCALINGS[rope_type]]
    return parameters["rope_theta"], RopeScaling(*scaling) if scaling else None
