"""Refuses at start-up a card that the installed libraries, or the precision asked for, do not suit."""

from typing import Any

from caffepy.devices.cuda import compiler, libraries
from caffepy.devices.cuda.cudnn import Cudnn
from caffepy.devices.cuda.discovery import Card
from caffepy.errors import UserError
from caffepy.program import Precision

_MAXWELL, _TURING, _AMPERE, _BLACKWELL = 50, 75, 80, 100
_CUDNN_WITH_BLACKWELL, _CUDNN_WITHOUT_VOLTA = 90700, 91100
_OLD_CUDNN = "'nvidia-cudnn-cu12<9.11'"
_TAKE_CUDA_12 = (
    "run pip uninstall cupy-cuda13x nvidia-cudnn-cu13 nvidia-nccl-cu13 nvidia-cublas nvidia-cuda-nvrtc, "
    f"then pip install '.[cuda12]' {_OLD_CUDNN} in caffepy's checkout"
)
_UPGRADE = "install the cuda12 or cuda13 extra again, with pip's --upgrade --upgrade-strategy eager"


def has_tensor_cores(card: Card) -> bool:
    """Those for TF32 and bfloat16."""
    return card.capability >= _AMPERE


def require_precision(card: Card, precision: Precision | None) -> None:
    if precision is Precision.BF16 and not has_tensor_cores(card):
        raise UserError(f"{_named(card)} cannot multiply bfloat16; use precision: FP32")


def require_libraries_for(card: Card, nvrtc: Any) -> None:
    if card.capability < _MAXWELL:
        raise UserError(f"{_named(card)} is too old for CUDA 12; pass --cpu to run on the CPU")
    is_old = card.capability < _TURING
    version = compiler.nvrtc_version(nvrtc)
    if card.capability not in nvrtc.getSupportedArchs():
        remedy = _TAKE_CUDA_12 if is_old else _UPGRADE
        raise UserError(f"NVRTC {version} cannot compile for {_named(card)}; {remedy}")
    if _TURING <= card.capability < _BLACKWELL:
        return  # every cuDNN 9 serves these, and a net without convolutions need not load it
    if library := libraries.shared_library("cudnn"):
        cudnn = Cudnn(library).version
        is_supported = cudnn < _CUDNN_WITHOUT_VOLTA if is_old else cudnn >= _CUDNN_WITH_BLACKWELL
        if not is_supported:
            remedy = f"run pip install {_OLD_CUDNN}" if is_old else _UPGRADE
            raise UserError(f"cuDNN {libraries.dotted(cudnn)} does not support {_named(card)}; {remedy}")


def _named(card: Card) -> str:
    return f"GPU {card.id} ({card.name}, sm_{card.capability})"
