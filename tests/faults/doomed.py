"""`qfl` in a child process, which logs each file that it puts in place, and can die before one."""

import itertools
import os
import resource
import signal
import sys

import dask.config

import qfl_dask as qfl
from qfl_dask.cli.main import main

# Children are forked from a server that has imported this module, and so start at once.
PRELOADED = qfl.predict, qfl.ingest, qfl.PixelClassifier, qfl.SceneClassifier


def run(command, fatal, at, environment, largest_file, log, errors):
    """Send the signal `fatal` to this process before its `at`-th rename."""
    os.environ.clear()
    os.environ.update(environment)
    dask.config.refresh()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(errors.fileno(), 2)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    renames = itertools.count(1)
    file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def watch(event, arguments):
        if event == "os.rename" and "__pycache__" not in str(arguments[1]):
            if next(renames) == at:
                os.kill(os.getpid(), getattr(signal, fatal))
            os.write(file, f"{arguments[1]}\n".encode())

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    sys.addaudithook(watch)
    sys.argv = ["qfl", *command.split()]
    main()
