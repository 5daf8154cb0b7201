"""Each operator at rank 4, one file a family. Importing this package registers them."""

from edgeproof.targets.tensorrt.dla.lowerings import (  # noqa: F401
    elementwise,
    movement,
    products,
    reductions,
    windows,
)
