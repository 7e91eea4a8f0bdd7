"""Whisper on CTranslate2. Its faults are planted in a fake model, and whisper-tiny gets real speech."""

from copy import deepcopy
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from tiny_models import downloaded, write_whisper

import asrdata
from asrdata.core.cache import Cache
from asrdata.recipes.whisper import Whisper
from asrdata.text import HuggingFaceTokenizer
from asrdata.transcribing.precision import _BlockAttention
from asrdata.transcribing.whisper import WhisperDecoder
from asrdata.transcribing.whisper_model import ConvertedWhisper

WORD_FRAMES = 40


class Reader:
    """Reads each word's number from the features' first bin. `fault` changes what it first writes."""

    def __init__(self, fault, limit=448, no_speech=0.0, probability=0.9):
        self.fault, self.no_speech, self.probability = fault, no_speech, probability
        self.prompts = SimpleNamespace(token_limit=limit)

    def encode(self, features):
        return np.rint((np.stack(features)[:, :, 0] + 1) * 1000).clip(0).astype(int)

    def generate(self, encoded, languages, frames, beams):
        fault, self.fault, limit = self.fault, list, self.prompts.token_limit // 2
        return [(fault(row[self.onsets(row)].tolist())[:limit], self.no_speech) for row in encoded]

    def onsets(self, row):
        return np.flatnonzero(np.diff(row, prepend=0) > 0)

    def align(self, encoded, language, tokens, frames):
        starts = [-WORD_FRAMES]
        for token in tokens:
            later = [start for start in self.onsets(encoded) if start > starts[-1] and encoded[start] == token]
            starts.append(later[0] if later else starts[-1])
        return np.clip([*starts[1:], starts[-1] + WORD_FRAMES], 0, frames), np.full(len(tokens), self.probability)


def transcribed(model, numbers):
    features = np.full((1, 3000, 2), -1.0)
    for position, number in enumerate(numbers):
        features[0, position * WORD_FRAMES :][:30] = number / 1000 - 1, 1.0
    tokenizer = SimpleNamespace(decode=lambda tokens: " ".join(f"w{token}" for token in tokens))
    frames = [len(numbers) * WORD_FRAMES]
    return WhisperDecoder(model, tokenizer).transcribe(features, model.encode(features), frames, ["en"])[0]


@pytest.mark.parametrize(
    "fault, limit",
    [
        pytest.param(list, 448, id="none"),
        pytest.param(lambda tokens: tokens[:20], 448, id="stops early"),
        pytest.param(lambda tokens: tokens[:20] + tokens[35:], 448, id="skips a sentence"),
        pytest.param(lambda tokens: tokens[12:50], 448, id="starts late"),
        pytest.param(list, 40, id="runs out of tokens"),
        pytest.param(lambda tokens: tokens[:20] + tokens[17:20] * 99, 448, id="loops"),
        pytest.param(lambda tokens: tokens[:20] + tokens[17:20] * 6, 448, id="loops and stops"),
    ],
)
def test_every_word_is_written_once_at_its_time(fault, limit):
    one = transcribed(Reader(fault, limit), range(1, 71))
    expected = [(f"w{n + 1}", round(n * 0.4, 2), round(n * 0.4 + 0.3, 2)) for n in range(70)]
    assert [word[:3] for word in one.words] == expected and one.text.split() == [word for word, _, _ in expected]


def test_a_loop_lowers_the_confidence_and_spoken_repeats_are_no_loop():
    spoken = transcribed(Reader(list), [1, 2, 3] * 8)
    assert spoken.text.split() == ["w1", "w2", "w3"] * 8 and spoken.confidence == pytest.approx(0.9)
    looped = transcribed(Reader(lambda tokens: tokens * 99), [1, 2, 3])
    assert looped.text == "w1 w2 w3" and looped.confidence < 0.5


def test_no_speech_gives_no_text_unless_the_model_is_surer_of_its_words():
    assert transcribed(Reader(list, no_speech=0.8, probability=0.5), [1, 2]).text == ""
    assert transcribed(Reader(list, no_speech=0.8, probability=0.9), [1, 2]).text == "w1 w2"


def test_attention_in_blocks_is_torchs():
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, 3, 300, 8).bfloat16()
    with _BlockAttention():
        ours = torch.nn.functional.scaled_dot_product_attention(*inputs, scale=0.5)
    theirs = torch.nn.functional.scaled_dot_product_attention(*inputs.float(), scale=0.5)
    torch.testing.assert_close(ours.float(), theirs, atol=0.06, rtol=0)


def test_a_model_is_converted_once_for_each_set_of_weights_and_with_its_adapters(tmp_path):
    folder, cache = write_whisper(tmp_path / "model", bins=16), Cache(tmp_path / "cache")
    recipe = Whisper(tokenizer=HuggingFaceTokenizer(path=folder), feature_dim=16, pretrained=str(folder), lora_rank=2)
    features, said = torch.randn(1, 3000, 16), []
    for is_tuned in (False, False, True):
        for name, weights in recipe.eval().named_parameters():
            weights.data += is_tuned * ("lora_B" in name) * torch.randn_like(weights)
        converted = ConvertedWhisper(recipe.merged(), recipe.labels, cache, "float32")
        said.append(converted.generate(converted.encode(features.numpy()), ["de"], [3000], 1)[0][0])
        assert len(list(cache.entries())) == 1 + is_tuned
    theirs = recipe.model.generate(features.mT, language="de", task="transcribe")[0].tolist()
    assert said[0] == said[1] != said[2] and said[2][:8] == theirs[:8]


@pytest.fixture(scope="module")
def recognizer():
    downloaded("WhisperForConditionalGeneration", "openai/whisper-tiny")
    return asrdata.load_recognizer("experiment=whisper", "trainer.accelerator=cpu", "recipe.terms=[Sherburn,Kaldi]")


def test_real_speech_has_its_term_and_word_times_and_ranks_above_junk(recognizer, shared):
    (good,) = recognizer.transcribe(shared / "LibriSpeech/test-other/3005/163389/3005-163389-0003.flac")
    assert "Sherburn" in good.text and "Kaldi" not in good.text and good.language == "en"
    assert all(left.start <= left.end <= right.start for left, right in pairwise(good.words))
    (junk,) = recognizer.transcribe(shared / "cases/transcribe-loop-confident/fi.flac")
    assert len(junk.text) < 300 and junk.confidence < 0.4 < good.confidence


def test_a_batch_may_mix_windows_whose_frames_are_averaged_with_others(recognizer, shared):
    wave, _ = soundfile.read(shared / "LibriSpeech/test-other/3005/163389/3005-163389-0003.flac", dtype="float32")
    model = ConvertedWhisper(recognizer.model.model, recognizer.model.labels, recognizer.pipeline.cache)
    encoded = model.encode([asrdata.features.Whisper()(part) for part in (wave[:48000], wave)])
    texts = [recognizer.model.tokenizer.decode(ids) for ids, _ in model.generate(encoded, ["en"] * 2, [300, 3000], 1)]
    assert all("slow" in text for text in texts) and ["eyes" in text for text in texts] == [False, True], texts


def test_frames_are_averaged_only_for_long_english_windows_and_untuned_weights(recognizer, monkeypatch):
    def load(*_):
        def generate(audio, prompts, **_):
            return [SimpleNamespace(sequences_ids=[[audio.shape[1]]], no_speech_prob=0) for _ in prompts]

        return SimpleNamespace(generate=generate)

    def frames_read(model):
        converted = ConvertedWhisper(model, recognizer.model.labels, recognizer.pipeline.cache)
        rows = converted.generate(np.zeros((3, 1500, 384)), ["en", "de", "en"], [3000, 3000, 1400], 1)
        return [tokens[0] for tokens, _ in rows]

    monkeypatch.setattr(ConvertedWhisper, "_load", load)
    assert frames_read(recognizer.model.model) == [750, 1500, 1500]
    tuned = deepcopy(recognizer.model.model)
    tuned.model.decoder.layers[-1].fc2.weight.data[0, 0] += 1e-3
    assert frames_read(tuned) == [1500] * 3
