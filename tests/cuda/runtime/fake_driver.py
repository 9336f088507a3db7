"""A CUDA driver with several GPUs, as far as contexts go. It answers as `cuda.bindings.driver` does."""

import functools

from cuda.bindings import driver as real

from primdesc.cuda.runtime import array_interface, contexts
from primdesc.engine import discovery

OK, NO_CONTEXT = real.CUresult.CUDA_SUCCESS, real.CUresult.CUDA_ERROR_INVALID_CONTEXT
# A context's handle is one of these, plus the index of its GPU.
PRIMARY, GREEN, OWN = 100, 200, 300


class FakeDriver:
    CUpointer_attribute = real.CUpointer_attribute

    def __init__(self, monkeypatch):
        self.current, self.version = 0, 13000
        self.created, self.waits, self.at_exit = set(), [], []  # GPUs; (context, stream); functions
        self.exclusive, self.capturing, self.allocations = set(), set(), {}  # GPUs; streams; GPUs by address
        for module in (contexts, array_interface):
            monkeypatch.setattr(module, "driver", self)
        monkeypatch.setattr(contexts, "_primary", functools.cache(contexts._primary.__wrapped__))
        monkeypatch.setattr(contexts.atexit, "register", lambda *call: self.at_exit.append(functools.partial(*call)))
        monkeypatch.setattr(discovery, "_survey", lambda: discovery._Survey("", ("", "")))

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGet(self, index):
        return OK, real.CUdevice(index)

    def cuDevicePrimaryCtxRetain(self, device):
        if int(device) in self.exclusive:
            return real.CUresult.CUDA_ERROR_DEVICE_UNAVAILABLE, None
        self.created.add(int(device))
        return OK, real.CUcontext(PRIMARY + int(device))

    def cuCtxGetCurrent(self):
        return OK, real.CUcontext(self.current)

    def cuCtxSetCurrent(self, context):
        self.current = context
        return (OK,)

    def cuCtxGetDevice(self):
        return (OK, real.CUdevice(self.current % 100)) if self.current else (NO_CONTEXT, None)

    def cuStreamGetGreenCtx(self, stream):
        assert self.version >= 12040, "the driver has no such function"
        return OK, real.CUgreenCtx(int(GREEN <= self.current < OWN))

    def cuStreamIsCapturing(self, stream):
        return OK, real.CUstreamCaptureStatus(int(stream in self.capturing))

    def cuStreamSynchronize(self, stream):
        self.waits.append((self.current, stream))
        return (OK if self.current else NO_CONTEXT,)

    def cuPointerGetAttribute(self, attribute, address):
        assert attribute == real.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        if address not in self.allocations:
            return real.CUresult.CUDA_ERROR_INVALID_VALUE, None
        return OK, self.allocations[address]
