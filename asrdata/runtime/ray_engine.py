"""`engine=ray`. Each bundle is a task, or a call to an actor with the model. Ray places it, and retries it if lost."""

import io
import logging
import pickle
import socket
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.core.engine import MODEL_CORES, TRIES, Backlog, Done, Engine, Report, Stage, Work, received, serve
from asrdata.core.machine import asked_cores, available_cores
from asrdata.core.tables import Table
from asrdata.errors import AsrDataError, ConfigError, check_range, import_extra
from asrdata.runtime.ray_cluster import joined_cluster, private_cluster

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2  # between looks at the cluster's size
# A process that has run other tasks may have started CUDA with all of its node's GPUs.
_NEW_PROCESS = {"env_vars": {"ASRDATA_WORKER": "model"}}


@dataclass(kw_only=True)
class RayEngine(Engine):
    """Joins the cluster at `address`, or starts Ray on this machine. `workers` limits the tasks that run at once."""

    workers: int | None = None
    address: str | None = None
    _connection: ExitStack = field(default_factory=ExitStack, init=False, repr=False)
    _ray: Any = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        check_range("engine.workers", self.workers, 1)

    def close(self) -> None:
        self._ray = None
        self._connection.close()

    def check_shared(self, folder: Path) -> None:
        if self.address:
            with _marked(folder) as marker:
                self._ask_nodes(_Shared(marker, ()))

    def _run(self, stage: Stage[Any], report: Report) -> None:
        with _marked(stage.folder) as marker:
            self._ask_nodes(shared := _Shared(marker, stage.inputs))
            self._run_tasks(stage, shared, report)

    def _run_tasks(self, stage: Stage[Any], shared: "_Shared", report: Report) -> None:
        ray, needs = self._connected(), self._needs(stage)
        if not self._nodes():
            log.warning("The Ray cluster has no CPU, so the job waits for a node.")
        sent = ray.put(_Sent.of(stage.work, shared, by_value=bool(self.address)))
        scope = ray.put(self.scope)  # once, as it may hold a signature for every row
        task = ray.remote(max_retries=TRIES, **needs)(_task)
        actors = ray.remote(max_restarts=-1, max_task_retries=TRIES, runtime_env=_NEW_PROCESS, **needs)(_ModelWorker)
        backlog = Backlog(stage.on_gpus() if "num_gpus" in needs else stage, lambda: slots)
        running = dict[Any, tuple[Any, range]]()

        def give(actor: Any, bundle: range) -> None:
            chunks, call = [stage.chunks[number] for number in bundle], task if actor is None else actor.run
            running[call.remote(sent, chunks, scope, needs)] = actor, bundle

        def stop(call: Any) -> None:
            actor, _ = running.pop(call)
            ray.cancel(call, force=True) if actor is None else ray.kill(actor)

        try:
            while backlog or running:
                slots = self._slots(needs)
                # Those that wait are for a node that joins, and tell an autoscaler to start one.
                while backlog and len(running) < min(self.workers or 2 * slots, len(stage.chunks)):
                    # An actor gets chunks only once it has answered, as it may never be placed.
                    give(actors.remote(), range(0)) if stage.model else give(None, backlog.take())
                for finished in self._finished(list(running)):
                    actor, bundle = running[finished]
                    try:
                        messages = ray.get(finished)
                    except ray.exceptions.RayTaskError:
                        raise
                    except ray.exceptions.RayError as error:  # Ray has given up
                        # It spends an actor's retries on a lost node, before it has noticed that the node is lost.
                        if bundle:
                            backlog.lose(bundle, tries=1) if actor is None else backlog.lose(bundle)
                        elif not isinstance(error, ray.exceptions.ActorUnavailableError):
                            raise AsrDataError(f"{stage.description}: a worker cannot start. {error}") from None
                        stop(finished)
                        continue
                    for done in received(messages):
                        report(done)
                    if actor is not None:
                        give(actor, backlog.take() if backlog else range(0))
                    del running[finished]
                for call in [call for call, (_, bundle) in running.items() if not (bundle or backlog)]:
                    stop(call)  # an actor that is to restart may be waiting for its GPU
        finally:
            for call in list(running):
                stop(call)

    def _finished(self, running: list[Any]) -> list[Any]:
        self._ray.wait(running, timeout=_LOOK_SECONDS)
        return self._ray.wait(running, num_returns=len(running), timeout=0)[0]

    def _connected(self) -> Any:
        if self._ray is None:
            cores = self.workers * asked_cores() if self.workers else available_cores()
            cluster = joined_cluster(self.address) if self.address else private_cluster(cores, self.devices or ())
            self._ray = self._connection.enter_context(cluster)
        return self._ray

    def _nodes(self) -> list[dict[str, Any]]:
        return [node for node in self._connected().nodes() if node["Alive"] and node["Resources"].get("CPU")]

    def _needs(self, stage: Stage[Any]) -> dict[str, int]:
        """Return a task's resources. It has several cores for a model, or where there are few chunks to share them."""
        nodes = [node["Resources"] for node in self._nodes()]
        if with_gpus := [node for node in nodes if node.get("GPU") and stage.model and self.devices is not None]:
            cores = min(MODEL_CORES, *(node["CPU"] // node["GPU"] for node in with_gpus))
            return {"num_gpus": 1, "num_cpus": max(int(cores), 1)}
        cpus = [int(node["CPU"]) for node in nodes] or [1]
        if not stage.model:
            wanted = (self.workers * asked_cores() if self.workers else sum(cpus)) // len(stage.chunks)
            return {"num_cpus": max(min(wanted, *cpus), 1)}
        wanted = asked_cores(MODEL_CORES if stage.model.takes_any_threads and not self.workers else 1)
        memory = min([stage.model.memory, *(int(node.get("memory", 0)) for node in nodes)])
        return {"num_cpus": max(min(wanted, *cpus), 1), "memory": 0 if self.workers else memory}

    def _slots(self, needs: dict[str, int]) -> int:
        resource, each = ("GPU", 1) if "num_gpus" in needs else ("CPU", needs["num_cpus"])
        slots = max(int(self._ray.cluster_resources().get(resource, 0) // each), 1)
        return min(slots, self.workers or slots)

    def _ask_nodes(self, shared: "_Shared") -> None:
        """A node that joins later is asked when it gets its first task."""
        ray, asked = self._connected(), {}
        ask = ray.remote(num_cpus=0, max_retries=0)(_fault)
        for node in self._nodes() if self.address else ():
            there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            asked[node["NodeManagerAddress"]] = ask.options(scheduling_strategy=there).remote(shared)
        for address, answer in asked.items():
            try:
                if fault := ray.get(answer):
                    raise ConfigError(fault)
            except ray.exceptions.RayTaskError as error:
                raise ConfigError(
                    f"The node {address} cannot run asrdata ({str(error).strip().splitlines()[-1]}). Install the "
                    "same version on every node."
                ) from None
            except ray.exceptions.RayError:
                log.warning("The node %s has left the cluster.", address)


@dataclass(frozen=True)
class _Shared:
    """What every worker must see."""

    marker: Path | None  # a new file in the folder that they write
    inputs: Sequence[str]


@contextmanager
def _marked(folder: Path | None) -> Iterator[Path | None]:
    """Give a new file in the folder. A worker that lacks it has another folder of that name, or none."""
    if marker := folder and folder / f".shared-{uuid.uuid4().hex}":
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    try:
        yield marker
    finally:
        if marker:
            marker.unlink(missing_ok=True)


def _fault(shared: _Shared) -> str:
    node = f"The node {import_extra('ray', 'ray').util.get_node_ip_address()} ({socket.gethostname()})"
    if shared.marker and not shared.marker.exists():
        return (
            f"{node} does not see the folder {shared.marker.parent}. Set resume.dir, task.dir or store.dir to a "
            "folder that every node mounts at the same path."
        )
    lacking = [path for path in shared.inputs if not Path(path).exists()]
    return f"{node} does not see {lacking[0]}. Every node must mount it at the same path." if lacking else ""


@dataclass(frozen=True)
class _Sent:
    """A stage's work. Its arrays lie once in each node's shared memory, where the workers map them."""

    token: str
    shared: _Shared = field(compare=False)
    pieces: list[np.ndarray] = field(compare=False)

    @classmethod
    def of(cls, work: Work[Any], shared: _Shared, by_value: bool) -> "_Sent":
        """With `by_value`, it holds the manifests and not their paths, so that the nodes need not share the cache."""

        class Pickler(import_extra("ray.cloudpickle", "ray").CloudPickler):  # type: ignore[misc]
            def reducer_override(self, value: Any) -> Any:
                is_table = by_value and type(value) is Table
                return (object.__new__, (Table,), vars(value)) if is_table else super().reducer_override(value)

        file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        Pickler(file, protocol=5, buffer_callback=buffers.append).dump(work)
        pieces = [np.frombuffer(data, np.uint8) for data in (file.getbuffer(), *(one.raw() for one in buffers))]
        return cls(uuid.uuid4().hex, shared, pieces)


@lru_cache(maxsize=1)
def _opened(sent: _Sent) -> Work[Any]:
    """Ray gives a process one task after another, so it opens the work once."""
    if fault := _fault(sent.shared):
        raise ConfigError(fault)
    return pickle.loads(sent.pieces[0].data, buffers=sent.pieces[1:])


def _task(sent: _Sent, chunks: Sequence[Any], scope: Callable[[], Any], needs: dict[str, int]) -> list[Any]:
    """Ray shows a process only the GPU that it has been given."""
    device, messages = "cuda:0" if "num_gpus" in needs else "cpu", list[Any]()

    def send(message: Any) -> None:
        """They all go at the end, so plain steps of progress are summed."""
        if messages and all(isinstance(one, Done) and one[1:] == (None, None) for one in (message, messages[-1])):
            message = Done(message.size + messages.pop().size)
        messages.append(message)

    serve(partial(_opened, sent), chunks, send, scope=scope, cores=needs["num_cpus"], device=device)
    return messages


class _ModelWorker:
    """An actor, so that the model stays in one process, which keeps its GPU and its memory for the whole stage."""

    def run(self, sent: _Sent, chunks: Sequence[Any], *others: Any) -> list[Any]:
        return _task(sent, chunks, *others) if chunks else []
