"""A phone's NPU, as probed with Qualcomm's compiler and emulator.

The compiler says what it takes. The table holds what it takes and then gets wrong.
"""

from edgeproof.targets.litert.accelerator import Accelerator

NPU = Accelerator("NPU", (), buffer_bytes=1 << 31, sums_in_half=False)
