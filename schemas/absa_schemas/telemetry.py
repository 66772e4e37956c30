"""The opt-outs of the dependencies that send usage data by default. docs/cluster.md lists what each would send."""

import os
import sys

TELEMETRY_OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_XET_TELEMETRY_ENABLED": "0",
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}


def disable_telemetry() -> None:
    """Set `TELEMETRY_OPT_OUTS` for this process and its children. ONNX Runtime reads its variable on import."""
    os.environ.update(TELEMETRY_OPT_OUTS)
    # huggingface_hub copies its variable on import, and the calling program may have imported it already.
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
