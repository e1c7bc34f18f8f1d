"""`weir`, killed at its nth commit of rows to the lake: `dying.py before|after N run …`."""

import os
import signal
import sys
from itertools import count

from batch.stores import delta_commit
from stream_service.cli import main


def arm(moment, number):
    commit, calls = delta_commit.commit, count(1)

    def dying_commit(*arguments, **options):
        if next(calls) < number:
            return commit(*arguments, **options)
        if moment == "after":
            commit(*arguments, **options)
        return os.kill(os.getpid(), signal.SIGKILL)

    delta_commit.commit = dying_commit


if __name__ == "__main__":
    arm(sys.argv.pop(1), int(sys.argv.pop(1)))
    main()
