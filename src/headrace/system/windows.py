"""Windows. `posix` says what each function promises."""

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import errno
import functools
import glob
import mmap
import msvcrt
import os
import re
import signal
import socket
import struct
import subprocess
from collections.abc import Mapping, Sequence
from ctypes import wintypes
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
RELOAD_SIGNAL: signal.Signals | None = None
HAS_COARSE_TIMEOUTS = True  # they end at a tick, every 16 ms, whereas time.sleep is exact

_NUMBER = struct.Struct("=Q")
_MEMORY_FOLLOWS = b"\xff"
_LOCKED_BYTE = 2**31 - 2  # a lock keeps readers out, so it lies far past the end
_DEVICE_NAME = re.compile(r"(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE)
_MOST_LIBRARIES = 4096


def has_linux_extras() -> bool:
    return False


# Processes


def start_python(
    arguments: Sequence[str], variables: Mapping[str, str], **settings: Any
) -> subprocess.Popen[bytes]:
    """A virtual environment's python.exe only starts the real one. Like multiprocessing, we skip it."""
    program = getattr(sys, "_base_executable", sys.executable)
    if program != sys.executable:
        variables = {**variables, "__PYVENV_LAUNCHER__": sys.executable}
    flags = subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen([program, *arguments], env=variables, creationflags=flags, **settings)


def start_python_with_socket(
    arguments: Sequence[str], variables: Mapping[str, str], given: socket.socket
) -> subprocess.Popen[bytes]:
    process = start_python(arguments, variables, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    assert process.stdin is not None
    with contextlib.suppress(OSError), process.stdin:  # if it has ended, the socket's other end will tell
        process.stdin.write(given.share(process.pid))
    return process


def socket_from_parent() -> socket.socket:
    return socket.fromshare(sys.stdin.buffer.read())


def is_parent_alive(parent: int) -> bool:
    try:
        return _winapi.WaitForSingleObject(_process(parent), 0) == _winapi.WAIT_TIMEOUT
    except OSError:
        return False


@functools.cache
def _process(number: int) -> int:
    """While the handle is open, no other process gets the number."""
    return _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, number)


def lower_thread_priority() -> None:
    """FFmpeg's threads would not inherit it."""


def interrupt_main_thread(number: int) -> None:
    signal.raise_signal(number)  # os.kill would end the process


def command_line() -> list[str]:
    """No shell has expanded them. click would, but it also halves the $$ and %% of a password."""

    def expanded(word: str) -> list[str]:
        is_pattern = ("*" in word or "?" in word) and "://" not in word
        return (is_pattern and sorted(glob.glob(word.replace("[", "[[]")))) or [word]  # noqa: PTH207

    return [each for word in sys.argv[1:] for each in expanded(word)]


# Sockets and shared memory


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """They are TCP over loopback, which would hold a short message back until the last is acknowledged."""
    pair = socket.socketpair()
    for end in pair:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return pair


def send_socket(channel: socket.socket, given: socket.socket, process: int) -> None:
    try:
        description = given.share(process)
    except OSError as error:
        if error.errno == errno.WSAEINVAL:  # the process has ended
            raise ConnectionResetError from None
        raise
    channel.sendall(_NUMBER.pack(len(description)) + description)


def receive_socket(channel: socket.socket) -> socket.socket | None:
    size = _receive(channel, _NUMBER.size)
    description = size and _receive(channel, *_NUMBER.unpack(size))
    return socket.fromshare(description) if description else None


def new_memory(size: int) -> tuple[int, mmap.mmap]:
    """Its descriptor is a random number that names it. Name and memory go with the last mapping."""
    descriptor = int.from_bytes(os.urandom(_NUMBER.size))
    return descriptor, map_memory(descriptor, size)


def map_memory(descriptor: int, size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, f"Local\\headrace-frames-{descriptor:x}")


def touch_memory(memory: mmap.mmap, start: int, size: int) -> None:
    """Pages are mapped as they are written."""


def close_memory(descriptor: int) -> None:
    pass


def send_memory(channel: socket.socket, descriptor: int, note: bytes) -> None:
    channel.sendall(_MEMORY_FOLLOWS + _NUMBER.pack(descriptor) + note)


def receive_memory(channel: socket.socket, note_bytes: int) -> tuple[int, bytes] | None:
    while (byte := channel.recv(1)) and byte != _MEMORY_FOLLOWS:
        pass
    data = _receive(channel, _NUMBER.size + note_bytes)
    return (_NUMBER.unpack_from(data)[0], data[_NUMBER.size :]) if data else None


def _receive(channel: socket.socket, size: int) -> bytes | None:
    data = b""
    while len(data) < size and (more := channel.recv(size - len(data))):
        data += more
    return data if len(data) == size else None


# Files and libraries

OPEN_BINARY = os.O_BINARY


def try_lock(descriptor: int) -> bool:
    place = os.lseek(descriptor, 0, os.SEEK_CUR)
    try:
        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except OSError as error:
        return not isinstance(error, PermissionError)
    finally:
        os.lseek(descriptor, place, os.SEEK_SET)
    return True


def is_reader_gone(error: OSError) -> bool:
    return error.errno in (errno.EPIPE, errno.EINVAL)


def is_device_name(name: str) -> bool:
    return bool(_DEVICE_NAME.fullmatch(name))


def library_with(function: str, extension: str) -> str:
    """A module offers only its own functions, and wheels rename libraries. So we ask all that are loaded."""
    modules, needed = (wintypes.HMODULE * _MOST_LIBRARIES)(), wintypes.DWORD()
    process = wintypes.HANDLE(_winapi.GetCurrentProcess())
    ctypes.WinDLL("psapi").EnumProcessModules(process, modules, ctypes.sizeof(modules), ctypes.byref(needed))
    for module in filter(None, modules):
        if hasattr(ctypes.CDLL("", handle=module), function):
            return _winapi.GetModuleFileName(module)
    raise OSError(f"no library that {extension} has loaded offers {function}")
