"""Gives pytest-timeout a timer that also ends a hang inside torch.

Its own timers need Python to run, which a stuck kernel or a deadlock that holds the GIL prevents.
"""

import faulthandler
import os

TERMINAL = None


def pytest_configure():
    global TERMINAL
    TERMINAL = os.dup(2)  # During a test, 2 is pytest's file of captured output.


def pytest_timeout_set_timer(settings):
    faulthandler.dump_traceback_later(settings.timeout, exit=True, file=TERMINAL)
    return True


def pytest_timeout_cancel_timer():
    faulthandler.cancel_dump_traceback_later()
    return True
