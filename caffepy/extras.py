"""Libraries that only some commands need."""

import importlib
from types import ModuleType

from caffepy.errors import UserError


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, or says which extra provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{error.name} is not installed; run  pip install '.[{extra}]'  in the caffepy checkout"
        ) from None
