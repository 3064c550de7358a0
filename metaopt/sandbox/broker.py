"""Makes a job's connections for it, which gives it a loopback of its own on a shared network.

seccomp pauses the job in `bind` and `connect`. A job's servers are put on an address in
127.0.0.0/8 that is its own, and its connections to localhost are led there. What must be checked
is done on a new socket here, which then replaces the job's, so the job cannot change it midway.
"""

from __future__ import annotations

import asyncio
import errno
import fcntl
import functools
import os
import re
import secrets
import select
import socket
import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import NamedTuple

from metaopt.concurrency import cancel_all
from metaopt.sandbox.forking import Confinement
from metaopt.sandbox.launcher import kernel, wire

# libseccomp cannot hand a descriptor to the job, so its notifications are read directly too.
RECEIVE, NOTIFICATION = 0xC0502100, struct.Struct("QIIiIQ6Q")
SEND, RESPONSE = 0xC0182101, struct.Struct("QqiI")
ADD_FD, NEW_FD = 0x40182103, struct.Struct("QIIII")
CONTINUE, AT_THAT_NUMBER = 1, 1
LONGEST_ADDRESS = 128  # bytes
FIRST_ADDRESS, ADDRESS_PAIRS = IPv4Address("127.2.0.0"), 2**22


@functools.cache
def can_broker() -> bool:
    """A process can have only one broker, and WSL or a container's runtime may have taken it."""

    def try_filter() -> None:  # It binds only the thread that loads it.
        from metaopt.sandbox import seccomp

        kernel.forbid_new_privileges()
        program = seccomp.program(network=True, is_confined=False, is_brokered=True)
        os.close(kernel.enforce_seccomp(seccomp.number("seccomp"), program, listens=True))

    # pyseccomp raises the last two where libseccomp is missing, or too old.
    with (
        suppress(OSError, ImportError, RuntimeError, AttributeError),
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(try_filter).result()
        return True
    return False


def filter_order(network: bool, is_confined: bool, is_brokered: bool) -> wire.Message:
    from metaopt.sandbox import seccomp

    program = seccomp.program(network, is_confined, is_brokered).hex()
    return {"seccomp": {"syscall": seccomp.number("seccomp"), "program": program}}


def broker_sockets(
    confinement: Confinement,
    stack: AsyncExitStack,
    gateway: int,
    network: bool,
    unix_folders: Sequence[Path] | None,
) -> None:
    """`unix_folders` hold the Unix sockets that it may reach. None: its namespaces see to that."""
    ours, theirs = map(stack.enter_context, socket.socketpair())
    confinement.order |= filter_order(network, unix_folders is not None, is_brokered=True)
    confinement.fds["broker"] = theirs.fileno()
    stack.push_async_callback(Broker(ours, gateway, network, unix_folders).close)


class Call(NamedTuple):
    """A paused system call on one of the job's descriptors."""

    id: int
    pid: int
    syscall: int
    fd: int
    pointer: int
    length: int

    def address(self) -> bytes:
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:  # noqa: PTH123
            return os.pread(memory.fileno(), min(self.length, LONGEST_ADDRESS), self.pointer)

    @property
    def file(self) -> Path:
        return Path(f"/proc/{self.pid}/fd/{self.fd}")

    def protocol(self) -> bytes:
        return os.getxattr(self.file, "system.sockprotoname").rstrip(b"\0")

    def fact(self, name: str) -> str:
        text = Path(f"/proc/{self.pid}/fdinfo/{self.fd}").read_text()
        found = re.search(rf"^{name}:\s*(\S+)", text, re.MULTILINE)
        return found[1] if found else ""


class Broker:
    def __init__(
        self,
        channel: socket.socket,
        gateway: int,
        network: bool,
        unix_folders: Sequence[Path] | None,
    ) -> None:
        from metaopt.sandbox import seccomp

        self._gateway, self._network, self._unix_folders = gateway, network, unix_folders
        handlers = {"bind": self._bind, "connect": self._connect, "listen": self._listen}
        handlers["ioctl"] = self._open_terminal
        self._handlers = {seccomp.number(name): handler for name, handler in handlers.items()}
        # One address for each family, since a server may listen on both with the same port.
        first = FIRST_ADDRESS + 2 * secrets.randbelow(ADDRESS_PAIRS)
        self._hosts = {socket.AF_INET: str(first), socket.AF_INET6: str(first + 1)}
        self._ports: dict[tuple[int, int], tuple[str, int]] = {}  # by family and the job's port
        self._bound: set[int] = set()  # sockets, by inode
        self._abstract: set[bytes] = set()  # the names of the job's abstract Unix sockets
        self._tasks: set[asyncio.Task[None]] = set()
        self._channel, self._listener = channel, -1
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(channel, self._take_listener)

    async def close(self) -> None:
        self._loop.remove_reader(self._channel)
        if self._listener >= 0:
            self._loop.remove_reader(self._listener)
            await cancel_all(self._tasks)
            os.close(self._listener)

    def _take_listener(self) -> None:
        self._loop.remove_reader(self._channel)
        self._listener = wire.receive(self._channel)["fds"]["listener"]
        self._poll = select.poll()
        self._poll.register(self._listener, select.POLLIN)
        self._loop.add_reader(self._listener, self._receive)

    def _receive(self) -> None:
        """Receiving blocks if no call waits, as when the loop wakes because the job has ended."""
        events = dict(self._poll.poll(0)).get(self._listener, 0)
        if events & select.POLLHUP:
            self._loop.remove_reader(self._listener)
        elif events & select.POLLIN:
            with suppress(FileNotFoundError):  # The caller was killed meanwhile.
                data = fcntl.ioctl(self._listener, RECEIVE, bytes(NOTIFICATION.size))
                key, pid, _, syscall, _, _, *arguments = NOTIFICATION.unpack(data)
                fd, pointer, length = arguments[0] % 2**32, arguments[1], arguments[2] % 2**32
                task = asyncio.create_task(
                    self._answer(Call(key, pid, syscall, fd, pointer, length))
                )
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def _answer(self, call: Call) -> None:
        """A handler gives the call's result, or None to let the kernel go on with it."""
        result, error = None, 0
        try:
            result = await self._handlers[call.syscall](call)
        except OSError as failure:
            error = failure.errno or errno.EINVAL
        except (ValueError, OverflowError, struct.error):
            error = errno.EINVAL
        flags = CONTINUE if result is None and not error else 0
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._listener, SEND, RESPONSE.pack(call.id, result or 0, -error, flags))

    async def _bind(self, call: Call) -> int | None:
        address, family = call.address(), _tcp_family(call)
        if not family:
            self._abstract.add(address[2:])
            return None
        is_local, port = _destination(address)
        if self._network and not (is_local and port):
            return None
        if not is_local:
            raise OSError(errno.EADDRNOTAVAIL, "")
        return self._bind_own(call, family, port)

    def _bind_own(self, call: Call, family: socket.AddressFamily, port: int) -> int:
        host, real_port = self._ports.get((family, port), (self._hosts[family], port))
        with _tcp_socket(family) as bound:
            try:
                bound.bind(_in_family(family, host, real_port))
            except OSError:
                if (family, port) in self._ports:  # The job has clashed with itself.
                    raise
                bound.bind(_in_family(family, host, 0))  # The machine uses the port, or guards it.
            real_port = bound.getsockname()[1]
            for known in {port, real_port} - {0}:
                self._ports[family, known] = host, real_port
            self._bound.add(os.fstat(bound.fileno()).st_ino)
            return self._replace(call, bound)

    async def _listen(self, call: Call) -> int | None:
        """With no `bind` before it, this would listen on every address of the machine."""
        if (family := _tcp_family(call)) and call.file.stat().st_ino not in self._bound:
            self._bind_own(call, family, 0)
        return None

    async def _connect(self, call: Call) -> int | None:
        if not (family := _tcp_family(call)):
            is_unix = call.protocol().startswith(b"UNIX")
            if self._unix_folders is None or (self._network and not is_unix):
                return None
            return self._connect_unix(call, self._unix_folders)
        address = call.address()
        is_local, port = _destination(address)
        own = self._ports.get((family, port)) or self._ports.get((_other(family), port))
        if not (is_local and own):
            if self._network:
                return None
            if not (is_local and port == self._gateway):
                raise OSError(errno.ECONNREFUSED if is_local else errno.ENETUNREACH, "")
            own = "127.0.0.1", port
        with _tcp_socket(family) as connected:
            connected.setblocking(False)
            await self._loop.sock_connect(connected, _in_family(family, *own))
            return self._replace(call, connected)

    def _connect_unix(self, call: Call, folders: Sequence[Path]) -> int:
        name = call.address()[2:]
        with socket.socket(socket.AF_UNIX) as connected:
            connected.setblocking(False)
            if name.startswith(b"\0"):
                if name not in self._abstract:
                    raise OSError(errno.ECONNREFUSED, "")
                connected.connect(name)
                return self._replace(call, connected)
            path = Path(f"/proc/{call.pid}/cwd", os.fsdecode(name.partition(b"\0")[0]))
            found = os.open(path, os.O_PATH)
            try:
                place = Path(f"/proc/self/fd/{found}")
                if not any(place.readlink().is_relative_to(folder.resolve()) for folder in folders):
                    raise OSError(errno.EACCES, "")
                connected.connect(str(place))
            finally:
                os.close(found)
            return self._replace(call, connected)

    async def _open_terminal(self, call: Call) -> int:
        """A rule for /dev/pts would open the user's terminals too, so only this one is given."""
        opened = os.open(f"/dev/pts/{int(call.fact('tty-index'))}", os.O_RDWR | os.O_NOCTTY)
        try:
            return self._add(call, opened, 0, 0, call.length & os.O_CLOEXEC)
        finally:
            os.close(opened)

    def _replace(self, call: Call, new: socket.socket) -> int:
        flags = int(call.fact("flags"), 8)
        new.setblocking(not flags & os.O_NONBLOCK)
        self._add(call, new.fileno(), AT_THAT_NUMBER, call.fd, flags & os.O_CLOEXEC)
        return 0

    def _add(self, call: Call, *fields: int) -> int:
        source, how, number, flags = fields
        request = bytearray(NEW_FD.pack(call.id, how, source, number, flags))
        return int(fcntl.ioctl(self._listener, ADD_FD, request))


def _tcp_family(call: Call) -> socket.AddressFamily | None:
    return {b"TCP": socket.AF_INET, b"TCPv6": socket.AF_INET6}.get(call.protocol())


def _other(family: socket.AddressFamily) -> socket.AddressFamily:
    return socket.AF_INET6 if family == socket.AF_INET else socket.AF_INET


def _destination(address: bytes) -> tuple[bool, int]:
    """Whether a `sockaddr` names this machine's loopback, and its port."""
    (family,), (port,) = struct.unpack_from("H", address), struct.unpack_from("!H", address, 2)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return False, port
    host: IPv4Address | IPv6Address = IPv4Address(address[4:8])
    if family == socket.AF_INET6:
        host = IPv6Address(address[8:24]).ipv4_mapped or IPv6Address(address[8:24])
    return host.is_loopback or host.is_unspecified, port


def _tcp_socket(family: socket.AddressFamily) -> socket.socket:
    """The job's own options are lost, so it gets those that nearly all programs set."""
    new = socket.socket(family)
    new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    new.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if family == socket.AF_INET6:
        new.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
    return new


def _in_family(family: socket.AddressFamily, host: str, port: int) -> tuple[str, int]:
    return host if family == socket.AF_INET else f"::ffff:{host}", port
