"""Put what a run trained into a shipped pairing: python scripts/ship.py runs/base base

That is the heads and prefixes of the operations that follow, as in `runs/heads base fill`, or else the adapter, in
float16. A pairing with another causal model than the run's gets the heads without the prefixes.
"""

import sys
from pathlib import Path

from safetensors.torch import load_file, save

from hybrid.kinds.aligned.pairing import ADAPTER
from hybrid.kinds.guided.prefix import SUFFIX
from hybrid.storage.folders import MANIFEST, read_json, write_json
from hybrid.storage.heads import HEADS
from hybrid.storage.shipped import SHIPPED

if __name__ == "__main__":
    model, shipped, operations = Path(sys.argv[1]) / "model", SHIPPED / sys.argv[2], sys.argv[3:]
    manifest = read_json((shipped if operations else model) / MANIFEST)
    same_causal = read_json(model / MANIFEST).get("causal") == manifest.get("causal")
    for operation in operations:
        heads = load_file(model / HEADS / f"{operation}.safetensors")
        kept = {name: weight for name, weight in heads.items() if same_causal or not name.endswith(SUFFIX)}
        (shipped / HEADS).mkdir(exist_ok=True)
        (shipped / HEADS / f"{operation}.safetensors").write_bytes(save(kept))
    if not operations:
        halved = {name: weight.half() for name, weight in load_file(model / ADAPTER).items()}
        (shipped / ADAPTER).write_bytes(save(halved))
    write_json(shipped / MANIFEST, manifest | {"files": [ADAPTER] + [HEADS] * (shipped / HEADS).is_dir()})
