"""Makes the process that draws answer with blank pictures. Python imports this from PYTHONPATH."""

import os
import sys

if sys.orig_argv[-1] == "sciworld_lib.report.drawing":
    import pickle

    BLANK = b'<svg xmlns="http://www.w3.org/2000/svg" width="312" height="200"/>'
    while sys.stdin.buffer.peek():
        _, formats = pickle.load(sys.stdin.buffer)
        pickle.dump([BLANK] * len(formats), sys.stdout.buffer)
        sys.stdout.buffer.flush()
    os._exit(0)
