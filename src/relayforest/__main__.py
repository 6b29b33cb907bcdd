"""The program `relayforest`: the command line, in a process that does nothing else."""

import atexit
import gc
import os


def run() -> None:
    # OpenBLAS's threads busy-wait from the moment that it is loaded, and the matrices are too small to need them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Most objects come of imports, and stay. Searching them for garbage would take a fifth of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from relayforest.cli import main

    main(prog_name="relayforest")


if __name__ == "__main__":
    run()
