"""Switch off the usage reports that Hybrid's dependencies would send."""

import os
import sys


def switch_off_telemetry() -> None:
    """Both libraries read their variable as they are imported, so `import hybrid` calls this before anything else.

    Child processes inherit the variables. One that the user has set is left as it is. Gradio's analytics are an
    argument of the demo's page.
    """
    if not os.environ.get("ORT_DISABLE_TELEMETRY"):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        if onnxruntime := sys.modules.get("onnxruntime"):
            # The program's own import has started the uploader, and nothing stops it. Keep our graphs from it.
            onnxruntime.disable_telemetry_events()
    if not os.environ.get("HF_HUB_DISABLE_TELEMETRY"):
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # transformers and hf_xet follow it too
        if constants := sys.modules.get("huggingface_hub.constants"):
            vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True
