"""Joining a Ray cluster, or starting one that only this process can use and that sends nothing anywhere."""

import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from ipaddress import ip_address
from pkgutil import resolve_name
from typing import Any

from asrdata.errors import ConfigError, import_extra

_TESTED_RAY = "2.61.0"
_CONNECT_SECONDS = 10
_LONGEST_TEMP_DIR = 20  # characters, as Ray's sockets lie deep in it and a socket's path has at most 107


@contextmanager
def joined_cluster(address: str) -> Iterator[Any]:
    """Give the module `ray`, connected to `auto` or `HOST:PORT`."""
    if address != "auto":
        _check_reachable(address)
    with _initialised(address=address) as ray:
        yield ray


@contextmanager
def private_cluster(cores: int, devices: Sequence[str]) -> Iterator[Any]:
    """Give the module `ray`, with a node that listens only on the loopback, and there asks for a token.

    Its GPUs are those among this process's `devices`.
    """
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _token()}
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_DIR else "/tmp"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [device.removeprefix("cuda:") for device in devices if device.startswith("cuda:")]
    gpus = [visible.split(",")[int(index)] for index in gpus] if visible else gpus
    with ExitStack() as stack:
        stack.enter_context(_environment(variables))
        ray = import_extra("ray", "ray")
        stack.enter_context(_replaced("ray_constants.ENABLE_RAY_CLUSTER", False))  # if imported before
        if not ip_address(ray.util.get_node_ip_address()).is_loopback:
            raise _unsupported("it would listen beyond the loopback")
        skipped = stack.enter_context(without_api_server())
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True))
        options = {"num_cpus": cores, "num_gpus": len(gpus), "include_dashboard": False, "_temp_dir": folder}
        with _environment({"CUDA_VISIBLE_DEVICES": ",".join(gpus)}):
            stack.enter_context(_initialised(address="local", **options))
        if not skipped:
            raise _unsupported("it starts its API server in another way")
        yield ray


@contextmanager
def without_api_server() -> Iterator[list[Any]]:
    """Ray has no switch for it. Even with no dashboard and no usage reports, it asks the clouds' metadata addresses.

    Give the list of the nodes that would have started one.
    """
    skipped: list[Any] = []
    with _replaced("node.Node.start_api_server", lambda node, *_, **__: skipped.append(node)):
        yield skipped


@contextmanager
def _replaced(private_name: str, value: object) -> Iterator[None]:
    owner, _, name = f"ray._private.{private_name}".rpartition(".")
    try:
        before = getattr(holder := resolve_name(owner), name)
    except (ImportError, AttributeError):
        raise _unsupported(f"it has no {owner}.{name}") from None
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)


def _unsupported(cause: str) -> ConfigError:
    return ConfigError(
        f"Ray {import_extra('ray', 'ray').__version__} cannot be kept private, as {cause}. Install ray=={_TESTED_RAY}, "
        "or start a cluster yourself and set engine.address."
    )


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@cache
def _token() -> str:
    """One for all the jobs of a sweep, as Ray reads it once in a process."""
    return secrets.token_hex(32)


@contextmanager
def _initialised(**options: Any) -> Iterator[Any]:
    if (ray := import_extra("ray", "ray")).is_initialized():
        raise ConfigError("This process is connected to Ray already. Leave out Hydra's Ray launcher, or engine=ray.")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(**options, log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise ConfigError(f"engine.address={options['address']}: {str(error).splitlines()[0]}") from None
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's own would end a job that is to be requeued
    try:
        yield ray
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray would try for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal() and int(port) < 65536):
        raise ConfigError("engine.address must be auto or HOST:PORT, as `ray start` prints it.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise ConfigError(
            f"engine.address={address} does not answer ({error.strerror or error}). Start the cluster, or leave the "
            "address out to start Ray on this machine."
        ) from None
