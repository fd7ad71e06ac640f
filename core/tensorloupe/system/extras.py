"""The optional parts, and the command that installs each."""

import sys

# A command names these, never `tensorloupe[extra]`: on PyPI that name could be a stranger's, and an
# install from a wheel or a repository leaves no folder to point at.
REQUIREMENTS = {
    "cluster": ["distributed>=2025.1"],
    "llama-cpp": ["llama-cpp-python>=0.3.16"],
    "onnx": ["onnx>=1.20", "onnxruntime>=1.22", "tokenizers>=0.23.3"],
    "orbax": ["tensorstore>=0.1.76"],
    "remote": ["fsspec>=2025.3", "httpx2>=2.18", "huggingface_hub>=2", "s3fs>=2025.3"],
    "transformers": ["transformers[torch]>=5"],
}


def needs_extra(extra: str) -> str:
    """The end of a sentence. It names this Python, since the `pip` on the path may be another."""
    if getattr(sys, "frozen", False):  # A bundle is built with every extra, and has no pip.
        return f"needs the {extra} extra, which this bundle cannot load; unpack the bundle afresh."
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    wanted = " ".join(f'"{requirement}"' for requirement in REQUIREMENTS[extra])
    return f"needs the {extra} extra; run `{python} -m pip install {wanted}`."
