"""The `edgeproof` program."""

import atexit
import gc
import os
import signal


def main() -> None:
    # Until a command starts there is nothing to clean up, so Ctrl-C just ends the process.
    if signal.getsignal(signal.SIGINT) == signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Imports and graphs make many lasting objects, which the collector would walk over and over.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # NumPy's idle threads would spin for 2^28 cycles after its import and after each product.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    from edgeproof import cli

    cli.main(prog_name="edgeproof")


if __name__ == "__main__":
    main()
