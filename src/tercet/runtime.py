"""ONNX Runtime, set up as tercet needs it."""

from typing import Any

from tercet.errors import TercetError
from tercet.processes import cores


def open_session(graph: bytes, name: str, threads: int = 0) -> Any:
    """With `threads` 0, it uses every core that this process may."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads or cores()
    # A thread that spins while it waits takes its core from the decoders, or from a server.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower base
        raise TercetError(f"ONNX Runtime cannot load {name}: {error}") from error
