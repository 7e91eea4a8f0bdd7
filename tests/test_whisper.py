"""Whisper's labels and recipe, on a small random model whose decoder has 32 places."""

import json
import re
from itertools import pairwise

import pytest
import torch
from tiny_models import write_whisper

import asrdata
from asrdata.errors import ConfigError, DataError
from asrdata.recipes.whisper import Whisper
from helpers import job, read_jsonl, run, write_jsonl, write_manifest

SPACE, NO_TIMES = 220, 50363


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("whisper"), bins=16)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Of the 13 training rows, a third are German, a third Turkish and the others have no language."""
    folder = tmp_path_factory.mktemp("languages")
    rows = read_jsonl(write_manifest(folder, "train", 13, durations=True))
    for number, row in enumerate(rows):
        row |= {"text": f"IRMAK {row['text']}", "language": ["", "de", "tr-TR"][number % 3]}
    rows[-1]["text"] = "word " * 28  # 33 tokens
    write_jsonl(folder / "mixed.jsonl", rows)
    write_jsonl(folder / "german.jsonl", [row for row in rows if row["language"] == "de"])
    write_jsonl(
        folder / "dev.jsonl", [row | {"language": "de"} for row in read_jsonl(write_manifest(folder, "dev", 3))]
    )
    return folder


@pytest.fixture(scope="module")
def preset(model, corpus):
    files = ["corpus=manifest", f"corpus.root={corpus}", "corpus.train=[mixed.jsonl]", "corpus.dev=[dev.jsonl]"]
    more = ["tokenizer.language=en", "allow=[dropped_audio]", "trainer.accelerator=cpu"]
    return ["experiment=whisper", f"recipe.pretrained={model}", *files, *more]


@pytest.fixture(scope="module")
def data(preset):
    shares = ["tokenizer.timestamps=0.5", "batching.unpacked_fraction=0"]
    return asrdata.load(*preset, *shares, "tokenizer.case=lower", "batching.max_batch_seconds=90")


@pytest.fixture(scope="module")
def tuned(preset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    short = ["corpus.train=[german.jsonl]", "trainer.max_epochs=1", "batching.eval_batch_size=2"]
    job(folder, *preset, *short, "recipe.lora_rank=2", "recipe.learning_rate=0.1", "recipe.freeze_encoder=true")
    return folder


def test_packed_labels_are_those_of_transformers_and_fit_the_decoder(data, corpus):
    theirs, rows = data.tokenizer.pretrained, {r["audio_filepath"][:-4]: r for r in read_jsonl(corpus / "mixed.jsonl")}
    assert list(data.pipeline.selection.exclusions.values()) == [1]
    loader, kinds = data.train_dataloader(), set()
    for _ in range(3):
        seen = []
        for batch in loader:
            assert batch.features.shape[1:] == (3000, 16) and batch.tokens.shape[1] <= 32
            for members, tokens, length in zip(batch.members, batch.tokens.tolist(), batch.token_lengths, strict=True):
                (language,) = {rows[name]["language"][:2] or "en" for name in members}
                texts = [rows[name]["text"].replace("I", "ı" if language == "tr" else "i").lower() for name in members]
                is_timed, edges = NO_TIMES not in tokens, [0.0]
                for name in members:
                    edges.append(edges[-1] + rows[name]["duration"])
                times = [f"<|{round(edge / 0.02) * 0.02:.2f}|>" if is_timed else "" for edge in edges]
                written = "".join(f"{a} {text}{b}" for text, (a, b) in zip(texts, pairwise(times), strict=True))
                theirs.set_prefix_tokens(language, "transcribe", predict_timestamps=is_timed)
                expected = theirs(written).input_ids
                assert tokens[:length] == expected[:4] + expected[4 + (expected[4] == SPACE) :]
                seen, kinds = seen + members, kinds | {(is_timed, len(members) > 1)}
        assert sorted(seen) == sorted(rows.keys() - {"train12"})
    assert {(True, True), (False, True)} <= kinds
    batch = next(iter(data.val_dataloader()))
    assert len(batch.ids) == 3 and (batch.tokens[:, :4] == torch.tensor([50258, 50261, 50359, NO_TIMES])).all()


def test_no_labels_lack_a_language(preset, model):
    with pytest.raises(DataError, match="no token for the language 'germn'. Did you mean 'german'"):
        asrdata.load(*preset, "tokenizer.language=germn")
    with pytest.raises(ConfigError, match="Set tokenizer.language"):
        asrdata.text.HuggingFaceTokenizer(path=model).encode("hello")


def test_beams_and_confidences(data, model):
    batch, said = next(iter(data.val_dataloader())), []
    for beams in (1, 3):
        recipe = Whisper(tokenizer=data.tokenizer, feature_dim=16, pretrained=str(model), beams=beams).eval()
        with torch.no_grad():
            said.append(recipe.transcribe(batch))
    assert [one.text for one in said[0]] != [one.text for one in said[1]]
    assert all(1 / 51865 < one.confidence < 1 and one.language == "de" for one in said[0])


def test_a_frozen_encoder_gets_no_gradient(data, model):
    recipe = Whisper(tokenizer=data.tokenizer, feature_dim=16, pretrained=str(model), freeze_encoder=True)
    recipe.loss(next(iter(data.val_dataloader()))).backward()
    for name, weights in recipe.named_parameters():
        assert weights.requires_grad == (weights.grad is not None) == name.startswith("model.model.decoder."), name


def test_the_saved_folder_has_the_language_and_only_the_decoders_adapters(tuned, model):
    from safetensors.torch import load_file

    before, after = (load_file(folder / "model.safetensors") for folder in (model, tuned / "model"))
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert before.keys() == after.keys() and changed and all("decoder" in name for name in changed)
    assert json.loads((tuned / "model/generation_config.json").read_text())["language"] == "de"


def test_a_plan_says_the_languages_and_needs_no_torch(preset, tmp_path):
    program = "import sys; from asrdata.cli import main; main(); assert 'torch' not in sys.modules"
    open_language = [*preset, "tokenizer.language=null"]
    done = run("-c", program, "task=plan", "task.examples=0", *open_language, cwd=tmp_path, extras=True, fresh=True)
    assert "detected for the 5 rows that name none (in a sample, when training starts)" in done.stdout
    assert "tr-TR (4)" in done.stdout and re.search("excluded +1 .*decoder", done.stdout)


@pytest.mark.parametrize(
    "override, cause",
    [
        ("features.num_bins=80", "takes 16 mel bins"),
        ("features.normalize=utterance", "features.normalize=none"),
        ("recipe.pretrained=/no/such/model", "no such folder"),
    ],
)
def test_mistakes_are_named(preset, tmp_path, override, cause):
    with pytest.raises((ConfigError, DataError), match=cause):
        job(tmp_path, *preset, override)
