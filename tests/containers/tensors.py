"""A tensor of another library, known only through DLPack."""

from types import SimpleNamespace

import numpy as np

from gpudds.containers.dlpack import tensor_head


def to_bfloat16(values):
    """The bits, and the values that they stand for."""
    bits = (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return bits, (bits.astype(np.uint32) << 16).view(np.float32)


class Tensor:
    """With `code`, it exports its array under that DLPack type code: 4 is bfloat."""

    def __init__(self, array, code=None, device=None):
        self.array, self.code, self.device = array, code, device or array.__dlpack_device__()

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **options):
        capsule = getattr(self.array, "hidden", self.array).__dlpack__(**options)
        if self.code is not None:
            tensor_head(capsule).code = self.code
        return capsule

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Tensor)
