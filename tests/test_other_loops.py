"""`lightning.pytorch`, Fabric and Accelerate, each on two real processes."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import PROGRAMS, run


@pytest.mark.parametrize("kind", ["trainer", "fabric", "accelerate"])
def test_an_epoch_is_whole_and_a_resume_is_exact(small, tmp_path, kind):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}

    def start(rank):
        env = group | {"RANK": rank, "LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": "2"}
        return run(PROGRAMS / "other_loops.py", kind, tmp_path, *small, "augment=full", env=env, extras=True).output

    with ThreadPoolExecutor() as pool:
        assert "batch_size" not in "".join(pool.map(start, "01"))
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    steps = len(ranks[0][0]["batches"]) // 3
    for epoch in range(3):
        batches = [batch for whole, _ in ranks for batch in whole["batches"][epoch * steps :][:steps]]
        seen = [name for batch in batches if not batch["filler"] for name in batch["ids"]]
        assert sorted(seen) == sorted(f"train{number}" for number in range(23))
    for whole, resumed in ranks:
        assert steps > 2 and resumed == whole | {"batches": whole["batches"][steps + 2 :]}
