"""JAX's compilation cache, in sealed files. JAX never replaces a damaged file of its own."""

import os
from pathlib import Path

import jax
from jax._src import compilation_cache

from idealobs.models._core.sealed import SealedFiles


class _Files(SealedFiles):
    @property
    def _path(self) -> Path:
        return self.folder


def keep_compiled_code() -> None:
    """In the folder that the command line chose for itself and its workers, if it chose one."""
    folder = os.environ.get("IDEALOBS_JAX_CACHE")
    if folder and not jax.config.jax_compilation_cache_dir:
        compilation_cache.get_file_cache = lambda path: (_Files(Path(path)), path)  # type: ignore[assignment, return-value]
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()
