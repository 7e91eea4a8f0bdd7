"""Chain egs of 128 sequences, beside a loop that splices one sequence at a time in NumPy."""

import struct
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch

import asrdata
from asrdata.formats.chain import read_archive, read_example_at
from asrdata.formats.fst import Fst
from asrdata.recipes.lfmmi import Denominator
from measure import DATA, cpu_seconds, drain, private_megabytes, show, show_speeds, use_one_thread

SEQUENCES, EXAMPLES = 128, 16


def integer(value: int) -> bytes:
    return struct.pack("<Bi", 4, value)


def indexes(triples: list[tuple[int, int]]) -> bytes:
    parts, before = [b"<I1V> ", integer(len(triples))], (0, 0)
    for n, t in triples:
        is_near = n == before[0] and abs(t - before[1]) < 125
        parts.append(struct.pack("b", t - before[1]) if is_near else b"\x7f" + integer(n) + integer(t) + integer(0))
        before = n, t
    return b"".join(parts)


def large_example(compressed: bool) -> bytes:
    """Repeat a real example of 4 sequences of 50 output frames, graph included."""
    examples = (example for _, _, example in read_archive(DATA / "kaldi/egs/merged/cegs.1.ark"))
    example = next(example for example in examples if example.outputs["output"].frames == 50)
    repeats, (graph,) = SEQUENCES // 4, example.outputs["output"].graphs
    features = np.tile(example.inputs["input"].matrix.decode(), (repeats, 1))
    matrix = b"FM " + integer(len(features)) + integer(43) + features.tobytes()
    if compressed:
        low, span = features.min(), np.ptp(features)
        knots = np.tile(np.array([0, 16448, 49344, 65535], "<u2"), 43)
        codes = ((features.T - low) / span * 255).astype(np.uint8)
        matrix = b"CM " + struct.pack("<ffii", low, span, *features.shape) + knots.tobytes() + codes.tobytes()
    inner = len(graph.final_costs) - 1  # each copy's last state is the next one's first
    arcs = np.concatenate([graph.arcs + inner * copy * np.array([1, 1, 0]) for copy in range(repeats)])
    entries = [struct.pack("<ifi", label, 1, target) for _, target, label in arcs.tolist()] + [
        struct.pack("<ifi", -1, 0, -1)
    ]
    offsets = np.append(arcs[:, 0].searchsorted(np.arange(inner * repeats + 1)), len(entries)).astype("<u4")
    fst = struct.pack(
        "<ii16si8siiQqqq", 2125659606, 16, b"compact_acceptor", 8, b"standard", 2, 0, 0, 0, len(offsets) - 1, len(arcs)
    )
    return b"".join(
        [
            b"\0B<Nnet3ChainEg> <NumInputs> " + integer(1) + b"<NnetIo> input ",
            indexes([(n, t) for n in range(SEQUENCES) for t in range(-29, 179)]) + matrix,
            b"</NnetIo> <NumOutputs> " + integer(1) + b"<NnetChainSup> output ",
            indexes([(n, t) for t in range(0, 150, 3) for n in range(SEQUENCES)]),
            b"<Supervision> <Weight> " + struct.pack("<Bf", 4, 1) + b"<NumSequences> " + integer(SEQUENCES),
            b"<FramesPerSeq> " + integer(50) + b"<LabelDim> " + integer(16) + b"<End2End> F",
            fst + offsets.tobytes() + b"".join(entries),
            b"</Supervision> </NnetChainSup> </Nnet3ChainEg> ",
        ]
    )


def splice_one_by_one(path: Path, offset: int, rng: np.random.Generator) -> torch.Tensor:
    """The baseline reads with asrdata's parser too, so only making the batch differs."""
    matrix = read_example_at(path, offset, "").inputs["input"].matrix.decode()
    spliced = []
    for frames in matrix.reshape(SEQUENCES, -1, matrix.shape[1]):
        shift = rng.choice([-1, 0, 1])
        kept = frames[1 + shift : len(frames) - 1 + shift]
        spliced.append(np.concatenate([kept[:-2], kept[1:-1], kept[2:]], axis=1))
    return torch.from_numpy(np.stack(spliced))


def compare(folder: str, compressed: bool) -> None:
    path, example = Path(folder, f"{compressed}.ark"), large_example(compressed)
    path.write_bytes(b"".join(f"eg{number} ".encode() + example for number in range(EXAMPLES)))
    loader = asrdata.load("data=chain", {"corpus.train": [path], "cache_dir": folder}).train_dataloader()
    offsets, rng = [offset for _, offset, _ in read_archive(path)], np.random.default_rng(0)
    contenders = {
        "asrdata, with supervision": lambda: drain(loader),
        "a NumPy loop": lambda: drain(splice_one_by_one(path, offset, rng) for offset in offsets),
    }
    show_speeds(
        "Compressed egs" if compressed else "Plain egs", EXAMPLES, "egs per second", cpu_seconds(contenders, rounds=30)
    )


def time_denominator(arcs: int) -> None:
    """One forward and backward pass of 64 sequences of 50 frames over a random graph."""
    rng, states, pdfs = np.random.default_rng(0), arcs // 10, 2000
    table = np.stack([np.arange(arcs) % states, rng.integers(states, size=arcs), rng.integers(1, pdfs + 1, arcs)], 1)
    denominator = Denominator(Fst(0, table, np.ones(arcs), np.zeros(states)))
    before, start = private_megabytes(psutil.Process()), time.process_time()
    total = denominator(torch.randn(50, 64, pdfs, requires_grad=True), 0.1).sum()
    held = private_megabytes(psutil.Process()) - before
    total.backward()
    show("LF-MMI denominator", [[arcs, time.process_time() - start, held]], ["arcs", "seconds", "MB held"])


if __name__ == "__main__":
    use_one_thread()
    with tempfile.TemporaryDirectory() as scratch:
        compare(scratch, compressed=False)
        compare(scratch, compressed=True)
    time_denominator(20_000)
