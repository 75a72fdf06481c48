"""Make a run's model a shipped pairing, with its adapter in float16: python scripts/ship.py runs/base base"""

import shutil
import sys
from pathlib import Path

from safetensors.torch import load_file, save

from hybrid.kinds.aligned.pairing import ADAPTER
from hybrid.storage.folders import MANIFEST
from hybrid.storage.shipped import SHIPPED

if __name__ == "__main__":
    model, shipped = Path(sys.argv[1]) / "model", SHIPPED / sys.argv[2]
    halved = {name: weight.half() for name, weight in load_file(model / ADAPTER).items()}
    shipped.mkdir(exist_ok=True)
    (shipped / ADAPTER).write_bytes(save(halved))
    shutil.copyfile(model / MANIFEST, shipped / MANIFEST)
