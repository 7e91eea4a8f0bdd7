"""Stands for `python ARGUMENTS`, which `fork_server.py` runs. It passes signals on and ends as that process does."""

import array
import json
import os
import signal
import socket
import sys


def main(address, python, executable, *arguments):
    arguments = arguments[1:] if arguments[0] == "-u" else arguments
    is_known_by_pid = "submitit.local._local" in arguments
    if is_known_by_pid or (arguments[0].startswith("-") and arguments[0] not in ("-m", "-c")):
        os.execv(python, [python, *arguments])
    files = [int(name) for name in os.listdir("/dev/fd") if os.path.lexists(f"/dev/fd/{name}")]  # noqa: PTH208
    order = {"arguments": arguments, "executable": executable, "files": files}
    message = json.dumps(order | {"folder": os.getcwd(), "environment": dict(os.environ)}).encode()  # noqa: PTH109
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    socket.send_fds(server, [b"%8d" % len(message)], files)
    server.sendall(message)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, lambda number, _: server.send(bytes([number])))
    (status,) = array.array("i", server.recv(4))
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


main(*sys.argv[1:])
