"""Stands for a Slurm job's interpreter. Its arguments are the fork servers' folder and the command."""

import shlex
import signal
import sys

import forking

if __name__ == "__main__":
    forking.Popen.sockets = sys.argv[1]
    # A SIGTERM must wait until it can be passed on, or the fork would outlive its job.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    fork = forking.Popen(shlex.split(sys.argv[2].removeprefix("exec ")), process_group=0)
    signal.signal(signal.SIGTERM, lambda *_: fork.terminate())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    sys.exit(fork.wait())
