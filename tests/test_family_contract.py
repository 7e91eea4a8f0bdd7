"""What `experiment=pretrained` promises for every family, each as a tiny random model with its real processor."""

import socket

import numpy as np
import pytest
import soundfile
import torch
import transformers
from tiny_models import FAMILIES, write_family

import asrdata
from asrdata.config.assemble import build_data
from asrdata.config.compose import compose
from asrdata.runtime.model import build_recipe
from asrdata.transcribing.pretrained import hypotheses, model_inputs, row_losses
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


def assert_folder_says_the_same(folder, corpus):
    transcribe = transformers.pipeline("automatic-speech-recognition", str(folder / "model"))
    rows = read_jsonl(folder / "hypotheses.jsonl")
    said = [" ".join(transcribe(samples_of(corpus, row["id"]))["text"].split()) for row in rows]
    assert said == [row.get("raw_hypothesis", row["hypothesis"]) for row in rows] and len(said) == 3 and any(said)
    return transcribe.model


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
    batch = next(iter(data.train_dataloader()))
    written = [*map(data.tokenizer.decode, batch.tokens)], batch.texts
    assert len({tuple(text.lower().replace(".", "") for text in texts) for texts in written}) == 1


@each_family
@pytest.mark.parametrize("options", [[], ["recipe.lora_rank=2", "recipe.gradient_checkpointing=true"]], ids=len)
def test_the_loss_falls_and_all_that_is_trained_gets_a_gradient(models, common, family, options):
    data, recipe = built(*common, f"recipe.pretrained={models[family]}", "recipe.learning_rate=3e-3", *options)
    batch, optimizer = next(iter(data.train_dataloader())), recipe.configure_optimizers()
    statistics = {name: buffer.clone() for name, buffer in recipe.named_buffers() if "running" in name}
    losses = []
    for _ in range(3):
        torch.manual_seed(0)
        np.random.seed(0)
        optimizer.zero_grad()
        losses.append(recipe.loss(batch))
        losses[-1].backward()
        optimizer.step()
    assert losses[2] < losses[1] < losses[0] and recipe.model.is_gradient_checkpointing == bool(options)
    trained = [name for name, weights in recipe.named_parameters() if weights.requires_grad]
    assert trained == [name for name, weights in recipe.named_parameters() if weights.grad is not None]
    assert all("lora_" in name or "_head" in name for name in trained) == bool(options)
    assert all(torch.equal(recipe.get_buffer(name), before) for name, before in statistics.items())


@pytest.fixture(scope="module")
def on_two_ranks(models, common, tmp_path_factory):
    """One sweep, from shards through a store, with augmentation. A rank's second step needs all of its gradients."""
    folder = tmp_path_factory.mktemp("ranks")
    shards = folder / "shards"
    job(folder / "export", "task=export", "task.format=webdataset", f"task.dir={shards}", *common[1:5])
    files = ["corpus=webdataset", f"corpus.root={shards}", "corpus.train=[train-*.tar]", "corpus.dev=[dev-*.tar]"]
    data = [*files, "store=lmdb", "store.content=waveforms", "augment=robust", "batching.max_batch_seconds=1"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        launcher = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    sweep = ["-m", f"recipe.pretrained={','.join(map(str, models.values()))}", f"hydra.sweep.dir={folder}/runs"]
    options = [common[0], *data, *common[5:], *DDP, "trainer.devices=2", "batching.pack=false", *sweep[1:]]
    run("-m", "torch.distributed.run", *launcher, "-m", "asrdata", sweep[0], *options, cwd=folder, extras=True)
    return {family: folder / f"runs/{number}" for number, family in enumerate(models)}


@each_family
def test_two_ranks_train_and_leave_a_folder_that_gives_their_hypotheses(on_two_ranks, corpus, family):
    assert result_of(on_two_ranks[family])["final_step"] == 2
    assert_folder_says_the_same(on_two_ranks[family], corpus)


@each_family
def test_a_lora_run_is_saved_scored_and_used_to_transcribe_align_and_audit(models, common, corpus, tmp_path, family):
    lora = ["recipe.lora_rank=2", "recipe.learning_rate=0.02", "augment=full"]
    trained = job(tmp_path, *common, f"recipe.pretrained={models[family]}", *lora)
    merged, said = assert_folder_says_the_same(tmp_path, corpus), read_jsonl(tmp_path / "hypotheses.jsonl")
    again = [*common, f"recipe.pretrained={tmp_path}/model", "corpus.train=[]"]
    assert job(tmp_path / "eval", "task=eval", *again)["splits"] == trained["splits"]
    data = asrdata.load(*again, "batching.eval_batch_size=3")
    texts = [text for batch in data.val_dataloader() for text in hypotheses(merged, batch, data.tokenizer)]
    assert sorted(texts) == sorted(row.get("raw_hypothesis", row["hypothesis"]) for row in said)

    checkpoint = [f"ckpt_path={tmp_path}/checkpoints/last.ckpt", "recipe.compute_type=float32", *common[7:9]]
    recognizer = asrdata.load_recognizer(*checkpoint, "task.vad=false")
    row = max(said, key=lambda row: len(row["hypothesis"]))
    (segment,) = recognizer.transcribe(path := corpus / f"{row['id']}.wav")
    times = [time for word in segment.words for time in (word.start, word.end)]
    assert times == sorted(times) and 0 <= times[0] < times[-1] <= segment.end and 0 < segment.confidence <= 1
    if family != "whisper":  # which decodes again what a random model skips
        whole = row.get("raw_hypothesis", row["hypothesis"])
        assert segment.text == (whole[: len(segment.text)] if family == "speech2text" else whole)  # it ends in a loop
    assert recognizer.align(path, segment.text)
    assert job(tmp_path / "audit", "task=audit", *checkpoint[::2], "corpus.dev=[dev.jsonl]")["utterances"] == 3
