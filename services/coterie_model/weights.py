"""Locates a model's files, and downloads them on first use."""

import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError, LocalEntryNotFoundError

from coterie.errors import InvalidInput, Unavailable

# An allow-list, because repositories often contain the same weights in several formats.
DOWNLOAD_PATTERNS = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.*",
    "model*.safetensors",
    "model.safetensors.index.json",
]
REQUIRED_PATTERNS = ["config.json", "tokenizer.json", "*.safetensors"]


def resolve_model_directory(model: str) -> Path:
    """Return the absolute directory of `model`, which is a directory or a Hugging Face id."""
    model_directory = Path(model).expanduser()
    if not model_directory.is_dir():
        model_directory = _download_model(model)
    if missing_files := _find_missing_files(model_directory):
        raise InvalidInput(
            f"the model {model} has no {' and no '.join(missing_files)}; "
            "specify a chat model in the safetensors format"
        )
    return model_directory.absolute()


def _find_missing_files(model_directory: Path) -> list[str]:
    return [pattern for pattern in REQUIRED_PATTERNS if not any(model_directory.glob(pattern))]


def _download_model(model: str) -> Path:
    try:
        model_directory = Path(
            snapshot_download(model, allow_patterns=DOWNLOAD_PATTERNS, local_files_only=True)
        )
        if not _find_missing_files(model_directory):
            return model_directory
    except LocalEntryNotFoundError:
        pass
    except HFValidationError:
        raise InvalidInput(
            f"the model {model!r} is neither a directory nor a Hugging Face id such as owner/name"
        ) from None
    print(f"Downloading {model} from Hugging Face. This is done once.", file=sys.stderr)
    try:
        return Path(snapshot_download(model, allow_patterns=DOWNLOAD_PATTERNS))
    except Exception as error:  # huggingface_hub propagates its HTTP and storage clients' errors.
        cause = " ".join(str(error).split())
        raise Unavailable(
            f"cannot download the model {model}: {cause} "
            "(check its name, the network and the disk, or specify a local directory)"
        ) from None
