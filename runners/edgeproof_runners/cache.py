"""Where results that take long to make are kept between runs."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("EDGEPROOF_CACHE") or user_cache_path("edgeproof")) / kind
