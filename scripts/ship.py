"""Make a run's model the shipped pairing, with its adapter in float16: python scripts/ship.py runs/shipped"""

import shutil
import sys
from pathlib import Path

from safetensors.torch import load_file, save

from hybrid.kinds.aligned.pairing import ADAPTER
from hybrid.storage.folders import MANIFEST
from hybrid.storage.loading import SHIPPED

if __name__ == "__main__":
    model = Path(sys.argv[1]) / "model"
    halved = {name: weight.half() for name, weight in load_file(model / ADAPTER).items()}
    (SHIPPED / ADAPTER).write_bytes(save(halved))
    shutil.copyfile(model / MANIFEST, SHIPPED / MANIFEST)
