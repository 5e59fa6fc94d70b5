"""A program in a terminal of its own, where Ctrl-C is a key that reaches all of its processes."""

import contextlib
import os
import pty
import signal
import subprocess
import threading

from tests.streaming.watching import wait_for


class Terminal:
    def __init__(self, command, folder, variables):
        self._keyboard, screen = pty.openpty()
        self.shown = ""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command],
            cwd=folder,
            env=variables,
            stdin=screen,
            stdout=screen,
            stderr=screen,
            # A shell's background jobs inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(screen)
        threading.Thread(target=self._watch, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)
        if error is not None:
            error.add_note(self.shown)

    def wait_for(self, condition):
        """While the program runs."""
        wait_for(lambda: condition() or self.process.poll() is not None)
        assert self.process.poll() is None

    def press_ctrl_c(self):
        """Gives the exit status."""
        os.write(self._keyboard, b"\x03")
        return self.process.wait(30)

    def _watch(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._keyboard, 2**16):
                self.shown += data.decode(errors="replace")
