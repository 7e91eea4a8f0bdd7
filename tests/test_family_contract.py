"""What `experiment=pretrained` promises for every family, each as a tiny random model with its real processor."""

import re
import socket
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
import transformers
from tiny_models import FAMILIES, write_family

import asrdata
from asrdata.config.assemble import build_data
from asrdata.config.compose import compose
from asrdata.pretrained.forward import hypotheses, model_inputs, row_losses
from asrdata.runtime.model import build_recipe
from helpers import DDP, job, read_jsonl, result_of, run, write_jsonl, write_manifest

each_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {family: write_family(folder / family, family) for family in FAMILIES}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The dev rows have an even number of Kaldi's frames, and one more 10 ms starts no further output of Parakeet.

    Otherwise `transformers.pipeline` would also decode a frame of its processor's padding.
    """
    folder = tmp_path_factory.mktemp("corpus")
    for seed, name in enumerate(("train", "dev")):
        rows = read_jsonl(path := write_manifest(folder, name, 3, seed=seed))
        write_jsonl(path, [row | {"text": row["text"].capitalize() + "."} for row in rows])
    for path in folder.glob("dev*.wav"):
        samples, rate = soundfile.read(path)
        soundfile.write(path, samples[: len(samples) // 1280 * 1280 - 320], rate)
    return folder


@pytest.fixture(scope="module")
def common(corpus):
    files = ["corpus=manifest", f"corpus.root={corpus}", "corpus.train=[train.jsonl]", "corpus.dev=[dev.jsonl]"]
    more = ["tokenizer.language=en", "allow=[dropped_audio]", "trainer.accelerator=cpu", "loader.num_workers=0"]
    return ["experiment=pretrained", *files, *more, "trainer.max_epochs=1", "batching.eval_batch_size=2"]


def built(*overrides):
    data = build_data(settings := compose(*overrides))
    return data, build_recipe(settings, data)


def samples_of(corpus, name):
    return soundfile.read(corpus / f"{name}.wav", dtype="float32")[0]


def decoded(folder):
    return {row["id"]: row.get("raw_hypothesis", row["hypothesis"]) for row in read_jsonl(folder / "hypotheses.jsonl")}


@each_family
def test_inputs_and_losses_are_those_of_transformers_in_any_batch(models, common, corpus, family):
    data, recipe = built(*common, f"recipe.pretrained={models[family]}", "batching.eval_batch_size=3")
    (batch,), model = data.val_dataloader(), recipe.model.eval()
    model.config.update({"ctc_loss_reduction": "sum", "pad_token_id": data.tokenizer.blank_id or 0})
    model.config.vocab_size = data.vocab_size if recipe.family.is_ctc else model.config.vocab_size
    processor = transformers.AutoFeatureExtractor.from_pretrained(models[family])
    with torch.no_grad():
        losses, counts = row_losses(model, batch, data.tokenizer)
        for row, name in enumerate(batch.ids):
            theirs = processor(samples_of(corpus, name), sampling_rate=16000, return_tensors="pt")
            frames = 3000 if family == "whisper" else batch.feature_lengths[row]
            ours = model_inputs(recipe.family, batch.features[row, None, :frames], batch.feature_lengths[row, None])
            assert ours.keys() == theirs.keys()
            assert "attention_mask" not in ours or ours["attention_mask"].sum() == theirs["attention_mask"].sum()
            key = model.main_input_name
            torch.testing.assert_close(ours[key], theirs[key][:, : ours[key].shape[1]], atol=1e-3, rtol=0)
            labels = batch.tokens[row, None, int(not recipe.family.is_ctc) :][:, : counts[row]]
            loss = model(**theirs, labels=labels).loss * (1 if recipe.family.is_ctc else counts[row])
            torch.testing.assert_close(losses[row], loss, rtol=1e-4, atol=0)
    assert len(set(batch.feature_lengths.tolist())) == 3
    click = replace(batch, features=batch.features[:, : 3000 if family == "whisper" else 1])
    assert len(hypotheses(model, replace(click, feature_lengths=torch.ones(3, dtype=int)), data.tokenizer)) == 3
    batch = next(iter(data.train_dataloader()))
    written = [*map(data.tokenizer.decode, batch.tokens)], batch.texts
    assert len({tuple(text.lower().replace(".", "") for text in texts) for texts in written}) == 1


@each_family
@pytest.mark.parametrize("options", [[], ["recipe.lora_rank=2", "recipe.gradient_checkpointing=true"]], ids=len)
def test_the_loss_falls_and_all_that_is_trained_gets_a_gradient(models, common, family, options):
    data, recipe = built(*common, f"recipe.pretrained={models[family]}", "recipe.learning_rate=3e-3", *options)
    batch, optimizer = next(iter(data.train_dataloader())), recipe.configure_optimizers()
    statistics = {name: buffer.clone() for name, buffer in recipe.named_buffers() if "running" in name}
    losses, calls = [], []
    layer = next(module for name, module in recipe.named_modules() if re.search(r"\.layers\.0\..*norm", name))
    layer.register_forward_pre_hook(lambda *_: calls.append(1))
    for _ in range(3):
        torch.manual_seed(0)
        np.random.seed(0)
        optimizer.zero_grad()
        losses.append(recipe.loss(batch))
        losses[-1].backward()
        optimizer.step()
    assert losses[2] < losses[1] < losses[0] and len(calls) == (6 if options else 3)
    trained = [name for name, weights in recipe.named_parameters() if weights.requires_grad]
    assert trained == [name for name, weights in recipe.named_parameters() if weights.grad is not None]
    assert all("lora_" in name or "_head" in name for name in trained) == bool(options)
    assert all(torch.equal(recipe.get_buffer(name), before) for name, before in statistics.items())


@pytest.fixture(scope="module")
def on_two_ranks(models, common, tmp_path_factory):
    """One sweep with LoRA, shards, a store and augmentation. A rank's second step needs all of its gradients."""
    folder = tmp_path_factory.mktemp("ranks")
    shards = folder / "shards"
    job(folder / "export", "task=export", "task.format=webdataset", f"task.dir={shards}", *common[1:5])
    files = ["corpus=webdataset", f"corpus.root={shards}", "corpus.train=[train-*.tar]", "corpus.dev=[dev-*.tar]"]
    data = [*files, "store=lmdb", "store.content=waveforms", "augment=robust", "batching.max_batch_seconds=1"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        launcher = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    sweep = ["-m", f"recipe.pretrained={','.join(map(str, models.values()))}", f"hydra.sweep.dir={folder}/runs"]
    training = ["trainer.devices=2", "batching.pack=false", "recipe.lora_rank=2", "recipe.learning_rate=0.02"]
    options = [common[0], *data, *common[5:], *DDP, *training, *sweep[1:]]
    run("-m", "torch.distributed.run", *launcher, "-m", "asrdata", sweep[0], *options, cwd=folder, extras=True)
    return {family: folder / f"runs/{number}" for number, family in enumerate(models)}


@each_family
def test_two_ranks_leave_a_folder_that_gives_their_hypotheses(on_two_ranks, common, corpus, family):
    folder = on_two_ranks[family]
    transcribe, said = transformers.pipeline("automatic-speech-recognition", str(folder / "model")), decoded(folder)
    assert result_of(folder)["final_step"] == 2 and len(said) == 3 and any(said.values())
    assert {name: " ".join(transcribe(samples_of(corpus, name))["text"].split()) for name in said} == said
    data, recipe = built(*common, f"recipe.pretrained={folder}/model", "batching.eval_batch_size=3")
    (batch,) = data.val_dataloader()
    with torch.no_grad():
        assert recipe.eval().evaluate(batch) == ([said[name] for name in batch.ids],)
    assert hypotheses(transcribe.model, batch, data.tokenizer) == [said[name] for name in batch.ids]


@each_family
def test_a_checkpoint_transcribes_aligns_and_audits(on_two_ranks, common, corpus, tmp_path, family):
    checkpoint = [f"ckpt_path={on_two_ranks[family]}/checkpoints/last.ckpt", *common[7:9]]
    recognizer = asrdata.load_recognizer(*checkpoint, "recipe.compute_type=float32", "task.vad=false")
    name, whole = max(decoded(on_two_ranks[family]).items(), key=lambda item: len(item[1]))
    (segment,) = recognizer.transcribe(path := corpus / f"{name}.wav")
    times = [time for word in segment.words for time in (word.start, word.end)]
    assert times == sorted(times) and 0 <= times[0] < times[-1] <= segment.end and 0 < segment.confidence <= 1
    if family != "whisper":  # which decodes again what a random model skips
        assert segment.text == (whole if recognizer.model.family.is_ctc else whole[: len(segment.text)])  # a loop
    assert recognizer.align(path, segment.text)
    listed = [*common[1:3], "corpus.test=[dev.jsonl]"]
    assert job(tmp_path, "task=audit", *checkpoint, *listed)["utterances"] == 3
