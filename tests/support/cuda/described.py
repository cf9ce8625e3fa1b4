"""The real cuDNN, planning for an H100 that is only described to it."""

import ctypes
import json

from caffepy.devices.cuda import libraries
from caffepy.devices.cuda.cudnn import PROTOTYPES, Attribute, Kind, Type

H100 = {
    "deviceName": "described H100",
    "deviceVer": 900,
    "driverVer": 13000,
    "cudaDeviceId": 0,
    "pciDeviceId": 0,
    "isTccDriver": 0,
    "multiProcessorCount": 132,
    "warpSize": 32,
    "maxSharedMemoryPerBlock": 49152,
    "maxSharedMemoryPerBlockOptin": 232448,
    "reservedSharedMemoryPerBlock": 1024,
    "oversizedSharedMemoryPerBlock": 0,
    "maxRegistersPerSM": 65536,
    "regsPerBlock": 65536,
    "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024,
    "maxThreadsPerSM": 2048,
    "maxGridSize": [2147483647, 65535, 65535],
    "maxBlockSize": [1024, 1024, 64],
    "totalGlobalMem": 85_000_000_000,
    "l2CacheSize": 52428800,
    "smClockRateKHz": 1980000,
    "memClockRateKHz": 2619000,
    "memoryBusWidth": 5120,
    "supportCoopLaunch": 1,
}
_DEVICEPROP_DESCRIPTOR, _JSON, _TYPE_CHAR = 38, 2702, 24
_HEURISTICS_DEVICEPROP, _PLAN_DEVICEPROP = 204, 407


class DescribedCudnn:
    """Passes every call on, but puts the description where a handle would tell cuDNN of the GPU."""

    def __init__(self):
        self._real = real = libraries.declare(libraries.shared_library("cudnn"), PROTOTYPES)
        self._card, text = ctypes.c_void_p(), json.dumps(H100).encode()
        assert not real.cudnnBackendCreateDescriptor(_DEVICEPROP_DESCRIPTOR, ctypes.byref(self._card))
        assert not real.cudnnBackendSetAttribute(self._card, _JSON, _TYPE_CHAR, len(text), text)
        assert not real.cudnnBackendFinalize(self._card), (
            "CUDNN_LOGLEVEL_DBG=2 names what the description lacks"
        )
        # Functions, unlike methods, take the prototypes that the device sets on them.
        self.cudnnBackendCreateDescriptor = lambda *arguments: self._create(*arguments)
        self.cudnnBackendSetAttribute = lambda *arguments: self._set(*arguments)

    def __getattr__(self, name):
        return getattr(self._real, name)

    def _create(self, kind, reference):
        status = self._real.cudnnBackendCreateDescriptor(kind, reference)
        attribute = {Kind.ENGINEHEUR: _HEURISTICS_DEVICEPROP, Kind.EXECUTION_PLAN: _PLAN_DEVICEPROP}.get(kind)
        if attribute:
            assert not self._set(
                reference._obj, attribute, Type.BACKEND_DESCRIPTOR, 1, ctypes.byref(self._card)
            )
        return status

    def _set(self, descriptor, attribute, *value):
        if attribute in (Attribute.OPERATIONGRAPH_HANDLE, Attribute.EXECUTION_PLAN_HANDLE):
            return 0
        return self._real.cudnnBackendSetAttribute(descriptor, attribute, *value)
