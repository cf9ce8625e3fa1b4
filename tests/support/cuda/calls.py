"""How the stand-ins are called: as strictly as the libraries that they replace."""

import ctypes
import functools
import inspect


def typed(function):
    """Checks arguments against their annotations, as Cython does."""
    signature = inspect.signature(function)
    types = [parameter.annotation for parameter in signature.parameters.values()]

    @functools.wraps(function)
    def checked(*arguments):
        for value, wanted in zip(arguments, types, strict=False):
            assert wanted is signature.empty or isinstance(value, wanted), f"{function.__name__}: {value!r}"
        return function(*arguments)

    return checked


class NativeFunction:
    """A method called through C, so that arguments pass through the prototype that the device declares."""

    def __init__(self, method):
        self._method = method
        self.restype = self.argtypes = None

    def __call__(self, *arguments):
        assert self.argtypes is not None, f"{self._method.__name__} has no prototype"
        outcome = {}

        def callback(*converted):
            try:
                outcome["result"] = self._method(*converted) or 0
            except BaseException as error:  # ctypes would only print it
                outcome["error"] = error

        ctypes.CFUNCTYPE(None, *self.argtypes)(callback)(*arguments)
        if "error" in outcome:
            raise outcome["error"]
        return outcome["result"]


class NativeLibrary:
    def __init__(self, prefix):
        for name in dir(self):
            if name.startswith(prefix):
                setattr(self, name, NativeFunction(getattr(self, name)))
