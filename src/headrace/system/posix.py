"""Linux and macOS. Beyond POSIX it uses only what `has_linux_extras` guards."""

import contextlib
import mmap
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

assert sys.platform != "win32"

import fcntl

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
RELOAD_SIGNAL: signal.Signals | None = signal.SIGHUP
HAS_COARSE_TIMEOUTS = False
PLAIN_VARIABLE = "HEADRACE_PLAIN_POSIX"

_NICENESS = 5
_POPULATE_READ = 22  # Linux's MADV_POPULATE_READ, which Python does not name


def has_linux_extras() -> bool:
    """The variable lets tests on Linux take the path that macOS takes."""
    return sys.platform == "linux" and PLAIN_VARIABLE not in os.environ


# Processes


def start_python(
    arguments: Sequence[str], variables: Mapping[str, str], **settings: Any
) -> subprocess.Popen[bytes]:
    """This interpreter as our own child, out of Ctrl-C's reach."""
    return subprocess.Popen([sys.executable, *arguments], env=variables, start_new_session=True, **settings)


def start_python_with_socket(
    arguments: Sequence[str], variables: Mapping[str, str], given: socket.socket
) -> subprocess.Popen[bytes]:
    """The child finds it with `socket_from_parent`."""
    number, nothing = given.fileno(), subprocess.DEVNULL
    return start_python(
        [*arguments, str(number)], variables, pass_fds=[number], stdin=nothing, stdout=nothing
    )


def socket_from_parent() -> socket.socket:
    return socket.socket(fileno=int(sys.argv[-1]))


def is_parent_alive(parent: int) -> bool:
    return os.getppid() == parent


def lower_thread_priority() -> None:
    """Also that of the threads that it starts. Only on Linux does this leave the rest of a process alone."""
    if has_linux_extras():
        os.nice(_NICENESS)


def interrupt_main_thread(number: int) -> None:
    os.kill(os.getpid(), number)


def command_line() -> list[str]:
    """The arguments, with wildcards expanded."""
    return sys.argv[1:]


# Sockets and shared memory


def socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair()


def send_socket(channel: socket.socket, given: socket.socket, process: int) -> None:
    """Keep it open until it has been received: macOS may close a socket that nobody holds meanwhile."""
    socket.send_fds(channel, [b"."], [given.fileno()])


def receive_socket(channel: socket.socket) -> socket.socket | None:
    """None if the sender has hung up."""
    _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    return socket.socket(fileno=descriptors[0]) if descriptors else None


def new_memory(size: int) -> tuple[int, mmap.mmap]:
    """With its descriptor. It has no name, so it goes with the last process that has it."""
    if sys.platform == "linux" and has_linux_extras():
        descriptor = os.memfd_create("headrace-frames")  # needs no room in /dev/shm
    else:
        # multiprocessing's wrapper around these starts a process that minds the name.
        import _posixshmem

        name = f"/headrace-frames{os.urandom(7).hex()}"  # macOS allows 31 characters
        descriptor = _posixshmem.shm_open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        _posixshmem.shm_unlink(name)
    try:
        os.ftruncate(descriptor, size)
        return descriptor, map_memory(descriptor, size)
    except OSError:
        close_memory(descriptor)
        raise


def map_memory(descriptor: int, size: int) -> mmap.mmap:
    return mmap.mmap(descriptor, size)


def touch_memory(memory: mmap.mmap, start: int, size: int) -> None:
    """Map pages that are about to be written, in a third of the time that a fault for each would take."""
    if has_linux_extras():
        with contextlib.suppress(OSError):  # before Linux 5.14
            memory.madvise(_POPULATE_READ, start, size)


def close_memory(descriptor: int) -> None:
    """Its mappings stay."""
    os.close(descriptor)


def send_memory(channel: socket.socket, descriptor: int, note: bytes) -> None:
    socket.send_fds(channel, [note], [descriptor])


def receive_memory(channel: socket.socket, note_bytes: int) -> tuple[int, bytes] | None:
    """The descriptor and its note, or None after a hang-up. Bytes under 128 that come first are skipped."""
    while True:
        data, descriptors, _, _ = socket.recv_fds(channel, 1024, 1)
        if descriptors:
            return descriptors[0], data[-note_bytes:]
        if not data:
            return None


# Files and libraries

OPEN_BINARY = 0


def try_lock(descriptor: int) -> bool:
    """False if another process has locked the file. A file system without locks lets everyone through."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def is_reader_gone(error: OSError) -> bool:
    """Of a write to a pipe."""
    return isinstance(error, BrokenPipeError)


def is_device_name(name: str) -> bool:
    """Whether no file can have it, although its characters are allowed."""
    return False


def library_with(function: str, extension: str) -> str:
    """What ctypes must open to call a function of a library that this extension module is linked to."""
    return extension
