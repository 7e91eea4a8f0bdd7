"""These download facebook/wav2vec2-base-960h and Whisper's tokenizer, and skip where that cannot be done."""

import os

import pytest
import soundfile
import torch

import asrdata
from helpers import job, read_jsonl

MODEL = "facebook/wav2vec2-base-960h"


@pytest.fixture(scope="module")
def processor():
    from transformers import AutoProcessor

    try:
        return AutoProcessor.from_pretrained(MODEL)
    except OSError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{MODEL} cannot be downloaded: {error}")


def test_tokenizers_keep_their_own_ids(processor):
    tokenizer = asrdata.load("tokenizer=huggingface").tokenizer
    assert (tokenizer.pad_id, tokenizer.blank_id, tokenizer.eos_id, tokenizer.vocab_size) == (0, 0, None, 32)
    assert tokenizer.encode("HELLO ALL") == processor.tokenizer("HELLO ALL").input_ids
    assert tokenizer.decode(tokenizer.encode("HELLO ALL")) == "HELLO ALL"
    whisper = asrdata.load("tokenizer=huggingface", "tokenizer.path=openai/whisper-tiny").tokenizer
    ids = whisper.encode("Hello, all!")
    assert (ids[0], ids[-1], whisper.eos_id, whisper.blank_id) == (50258, 50257, 50257, None)
    assert whisper.decode(ids) == "Hello, all!"


def test_the_preset_says_what_the_models_own_processor_says(shared, processor, tmp_path):
    from transformers import AutoModelForCTC

    corpus = ["corpus=librispeech", f"corpus.root={shared}/LibriSpeech", "corpus.test=[]"]
    scores = job(tmp_path, "task=eval", "experiment=wav2vec2", *corpus, "trainer.accelerator=cpu")["splits"][
        "dev-clean"
    ]
    assert (scores["word_errors"], scores["words"]) == (4, 185)
    row = read_jsonl(tmp_path / "hypotheses.jsonl")[-1]
    samples, rate = soundfile.read(next(shared.glob(f"LibriSpeech/dev-clean/*/*/{row['id']}.flac")))
    with torch.no_grad():
        logits = AutoModelForCTC.from_pretrained(MODEL)(
            **processor(samples, sampling_rate=rate, return_tensors="pt")
        ).logits
    assert row["hypothesis"] == processor.decode(logits[0].argmax(-1))


def test_fine_tuning_changes_the_model_and_its_checkpoint_scores_alike(small, processor, tmp_path):
    from transformers import AutoModelForCTC

    options = [
        *small,
        "experiment=wav2vec2",
        "corpus.dev=[]",
        "trainer.limit_train_batches=2",
        "trainer.accelerator=cpu",
    ]
    result, checkpoint = job(tmp_path, *options), tmp_path / "checkpoints/last.ckpt"
    tuned = torch.load(checkpoint)["state_dict"]
    assert all(weights.isfinite().all() for weights in tuned.values()) and result["objective"] > 0
    assert not torch.equal(tuned["model.lm_head.weight"], AutoModelForCTC.from_pretrained(MODEL).lm_head.weight)
    assert job(tmp_path / "eval", "task=eval", f"ckpt_path={checkpoint}")["splits"] == result["splits"]
    checkpoint.unlink()  # over a gigabyte
