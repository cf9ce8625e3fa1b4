"""Reads the arrays that PyTorch saved of a model. No code in a file is ever run."""

import importlib.util
from pathlib import Path

import numpy as np

from caffepy.errors import UserError
from caffepy.extras import require
from caffepy.files import open_input
from caffepy.interchange.model import Array


def read_state_dict(path: Path) -> dict[str, Array]:
    return _read_safetensors(path) if path.suffix.lower() == ".safetensors" else _read_checkpoint(path)


def _read_safetensors(path: Path) -> dict[str, Array]:
    safetensors = require("safetensors", extra="safetensors")
    with open_input(path) as file:
        try:
            with safetensors.safe_open(file.name, "numpy") as stored:
                return {key: stored.get_tensor(key).astype(np.float32) for key in stored.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise UserError(
                f"{path}: this is not a whole safetensors file ({error}); copy it again"
            ) from None


def _read_checkpoint(path: Path) -> dict[str, Array]:
    if not importlib.util.find_spec("torch"):
        raise UserError(f"{path}: only PyTorch reads this file; install torch, or give a .safetensors file")
    torch = importlib.import_module("torch")
    if torch.__version__ < "2.6":  # Before that, a file could get round the weights-only loader.
        raise UserError(
            f"{path}: PyTorch {torch.__version__} cannot read this file safely; install 2.6 or later"
        )
    remedy = "where you trust it, save its model's state_dict() alone"
    with open_input(path) as file:
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # The loader's errors have no common base.
            raise UserError(
                f"{path}: it is damaged, or holds more than weights; copy it again or, {remedy}"
            ) from None
    if not isinstance(stored, dict):
        raise UserError(f"{path}: it holds a {type(stored).__name__}, not a state dict; {remedy}")
    # The checkpoints of AdaFace and of arcface_torch hold the state dict among other things.
    stored = stored.get("state_dict") or stored.get("state_dict_backbone") or stored
    return {
        str(key): values.detach().float().numpy() for key, values in stored.items() if torch.is_tensor(values)
    }
