"""Stands for a Slurm job's interpreter. Its arguments are the fork servers' folder and the command."""

import shlex
import signal
import sys

import forking

if __name__ == "__main__":
    forking.Popen.sockets = sys.argv[1]
    fork = forking.Popen(shlex.split(sys.argv[2].removeprefix("exec ")), start_new_session=True)
    signal.signal(signal.SIGTERM, lambda *_: fork.terminate())
    sys.exit(fork.wait())
