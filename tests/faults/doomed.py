"""`qfl`, logging each file that it puts in place, and sending itself a signal before the n-th.

python doomed.py LOG SIGNAL N ARGUMENTS...
"""

import itertools
import os
import signal
import sys

from qfl_dask.cli.main import main

log, fatal, last = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND), *sys.argv[2:4]
renames = itertools.count(1)


def watch(event, arguments):
    if event == "os.rename" and "__pycache__" not in str(arguments[1]):
        if next(renames) == int(last):
            os.kill(os.getpid(), getattr(signal, fatal))
        os.write(log, f"{arguments[1]}\n".encode())


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    sys.addaudithook(watch)
    sys.argv[1:4] = []
    main()
