"""The JSON files beside a model's weights, as metadata."""

from contextlib import suppress
from math import isfinite
from pathlib import PureWindowsPath

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.documents import flattened, read_json
from tensorloupe.formats.common.folder import Folder
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding, Severity
from tensorloupe.tensor.snapshot import Plain
from tensorloupe.tensor.text import listed

# Where two give the same key, the earlier one holds.
_CONFIGS = {
    "config.json": "config",
    "quantize_config.json": "config.quantization_config",
    "quant_config.json": "config.quantization_config",
    "hf_quant_config.json": "hf_quant_config",  # ModelOpt
}


def add_configs(contents: Contents, folder: Folder) -> None:
    for file, prefix in _CONFIGS.items():
        add_json(contents, folder, file, prefix)


def add_adapter_config(contents: Contents, folder: Folder) -> None:
    """Only to an adapter: its folder may hold the base model too."""
    files = {entry.file for entry in contents.entries.values()}
    is_named = any(PureWindowsPath(file).name.startswith("adapter") for file in files)
    if is_named or not files or any("lora_" in name for name in contents.entries):
        add_json(contents, folder, "adapter_config.json", "adapter", "warning")  # It scales LoRA.
        if odd := [key for key, value in contents.metadata.items() if _is_odd_scale(key, value)]:
            keys = listed([key.removeprefix("adapter.") for key in odd], 3)
            message = (
                f"The adapter_config.json in {folder.name} has the wrong kind of value for {keys}, "
                "so the adapter's scale is not known."
            )
            contents.findings.append(Finding("config", "warning", (), message))


def _is_odd_scale(key: str, value: Plain) -> bool:
    if key == "adapter.lora_alpha" or key.startswith("adapter.alpha_pattern."):
        with suppress(ValueError, OverflowError):
            return isinstance(value, bool | list | None) or not isfinite(float(value))
        return True
    return key in ("adapter.use_rslora", "adapter.fan_in_fan_out") and isinstance(value, str)


def add_json(
    contents: Contents, folder: Folder, name: str, prefix: str, severity: Severity = "info"
) -> None:
    if not folder.has(file := folder.find(name)):
        return
    try:
        with folder.peek(file) as storage:
            config = flattened(read_json(storage, contents.findings), prefix)
    except Error as error:
        message = f"{error} The weights were read without it."
        contents.findings.append(Finding("config", severity, (), message))
    else:
        contents.metadata |= {k: v for k, v in config.items() if k not in contents.metadata}
