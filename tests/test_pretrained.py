"""These download facebook/wav2vec2-base-960h and Whisper's tokenizer, and skip where that cannot be done."""

import json
import string
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from tiny_models import ctc_tokenizer, downloaded, numbered, write_family, write_wav2vec2

import asrdata
from asrdata.errors import ConfigError, DataError
from asrdata.features import FeaturePipeline, Parakeet
from asrdata.models.parakeet import ParakeetFamily
from asrdata.pretrained.saving import save_processor
from asrdata.recipes.pretrained_ctc import PretrainedCtc
from asrdata.text import HuggingFaceTokenizer
from asrdata.transcribing.seq2seq import token_starts
from helpers import by_id, job, read_jsonl, write_jsonl, write_manifest

MODEL = "facebook/wav2vec2-base-960h"


@pytest.fixture(scope="module")
def processor():
    return downloaded("AutoProcessor", MODEL)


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
    assert row["raw_hypothesis"] == processor.decode(logits[0].argmax(-1))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wav2vec2")
    write_wav2vec2(folder, len(ctc_tokenizer(folder, numbered(string.ascii_uppercase))))
    return folder


@pytest.mark.parametrize("tokenizer", ["word", "subword"])
def test_fine_tuning_with_learned_words_leaves_a_folder_that_says_the_same(small, tiny, tmp_path, tokenizer):
    from transformers import pipeline

    options = [*small, "experiment=wav2vec2", f"recipe.pretrained={tiny}", f"tokenizer={tokenizer}", "corpus.dev=[]"]
    job(tmp_path, *options, "trainer.limit_train_batches=2", "trainer.accelerator=cpu")
    transcribe = pipeline("automatic-speech-recognition", str(tmp_path / "model"))
    for row in read_jsonl(tmp_path / "hypotheses.jsonl"):
        samples, _ = soundfile.read(f"{small[1].partition('=')[2]}/{row['id']}.wav", dtype="float32")
        assert " ".join(transcribe(samples)["text"].split()) == row.get("raw_hypothesis", row["hypothesis"]) != ""


def test_the_preset_does_not_count_punctuation(tiny, tmp_path):
    rows = read_jsonl(path := write_manifest(tmp_path, "dev", 1))
    options = [
        "task=eval",
        "experiment=wav2vec2",
        f"recipe.pretrained={tiny}",
        "corpus=manifest",
        f"corpus.dev=[{path}]",
    ]
    job(tmp_path / "first", *options)
    said = read_jsonl(tmp_path / "first/hypotheses.jsonl")[0]["raw_hypothesis"]
    write_jsonl(path, [rows[0] | {"text": f'"{said}", - !'}])
    assert job(tmp_path / "second", *options)["objective"] == 0


def test_the_language_chooses_a_models_adapter(tmp_path):
    from safetensors.torch import save_file

    ctc_tokenizer(tmp_path, {"eng": numbered("ab"), "fra": numbered("éçba"), "deu": numbered("ß")}, target_lang="eng")
    adapted = {"adapter_attn_dim": 2, "do_stable_layer_norm": True}
    french = {name: torch.randn_like(w) for name, w in write_wav2vec2(tmp_path, 7, **adapted)._get_adapters().items()}
    save_file(french, tmp_path / "adapter.fra.safetensors")
    write_wav2vec2(tmp_path, 5, **adapted)

    def recipe(language):
        tokenizer = HuggingFaceTokenizer(path=tmp_path, language=language)
        return PretrainedCtc(tokenizer=tokenizer, pretrained=str(tmp_path), feature_unit="samples", feature_dim=1)

    weights = recipe("fra").model.state_dict()
    assert all(torch.equal(weights[name], french[name]) for name in french)
    with pytest.raises(DataError, match="adapter .* tokenizer.language=deu"):
        recipe("deu")
    path = write_manifest(tmp_path, "test", 1)
    write_jsonl(path, [row | {"language": "fr", "text": None} for row in read_jsonl(path)])
    options = ["experiment=pretrained", f"recipe.pretrained={tmp_path}", "corpus=manifest", f"corpus.test=[{path}]"]
    with pytest.raises(DataError, match="is set to eng. Set tokenizer.language=fr"):
        job(tmp_path / "run", "task=transcribe", "task.vad=false", *options)
    options.append(f"corpus.train=[{write_manifest(tmp_path, 'train', 1)}]")
    assert type(asrdata.load(*options, "tokenizer.language=kab").tokenizer).__name__ == "CharacterTokenizer"


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    path = write_manifest(tmp_path_factory.mktemp("dev"), "dev", 3)
    return ["experiment=wav2vec2", "corpus=manifest", f"corpus.dev=[{path}]", "trainer.accelerator=cpu"]


def hypotheses(folder):
    return [row.get("raw_hypothesis", row["hypothesis"]) for row in read_jsonl(folder / "hypotheses.jsonl")]


@pytest.mark.parametrize("outputs, is_half, is_apart", [(29, False, False), (29, True, True), (31, True, False)])
def test_a_models_own_head_is_kept(dev, tmp_path, outputs, is_half, is_apart):
    """The tokenizer has 31 ids, as it adds <s> and </s>. Without a mask, padding would change this model's output."""
    from transformers import AutoModelForCTC, Wav2Vec2FeatureExtractor

    vocabulary = tmp_path / ("apart" if is_apart else "model")
    theirs = ctc_tokenizer(vocabulary, numbered(string.ascii_uppercase))
    model = write_wav2vec2(folder := tmp_path / "model", outputs).eval()
    if is_half:
        model.half().save_pretrained(folder)
    options = [*dev, f"recipe.pretrained={folder}", f"tokenizer.path={vocabulary}", "batching.eval_batch_size=3"]
    job(tmp_path / "eval", "task=eval", *options)
    expected = []
    for path in sorted(Path(dev[2].partition("[")[2]).parent.glob("*.wav")):
        inputs = Wav2Vec2FeatureExtractor()(soundfile.read(path)[0], sampling_rate=16000, return_tensors="pt")
        expected.append(" ".join(theirs.decode(model.float()(**inputs).logits[0].argmax(-1)).split()))
    assert hypotheses(tmp_path / "eval") == expected and all(expected)
    if outputs == 29 and is_half:
        train = f"corpus.train=[{write_manifest(tmp_path, 'train', 2, seed=1)}]"
        job(tmp_path / "train", *options, train)
        tuned = AutoModelForCTC.from_pretrained(tmp_path / "train/model").lm_head.weight
        assert tuned.dtype == torch.float32 and 0 < (tuned[:29] - model.lm_head.weight).abs().max() < 1e-3


def test_tokens_added_to_a_vocabulary_grow_the_head(tiny, tmp_path):
    (theirs := ctc_tokenizer(tmp_path, numbered(string.ascii_uppercase))).add_tokens(["É"])
    theirs.save_pretrained(tmp_path)
    heads = [
        PretrainedCtc(
            tokenizer=HuggingFaceTokenizer(path=path), pretrained=str(tiny), feature_unit="samples", feature_dim=1
        ).model.lm_head
        for path in (tiny, tmp_path)
    ]
    before, after = (head(torch.linspace(-9, 9, 160).sin().view(10, 16)) for head in heads)
    assert after.shape == (10, 32) and torch.equal(before.argmax(1), after.argmax(1)) and after[:, 31].min() > -10


@pytest.mark.parametrize("task", ["eval", "transcribe"])
def test_an_untrained_head_is_never_used(dev, tiny, tmp_path, task):
    from transformers import AutoModel

    dev = [option.replace("corpus.dev", "corpus.test") for option in dev]
    ctc_tokenizer(other := tmp_path / "other", numbered(string.ascii_uppercase[::-1]))  # of the same size
    with pytest.raises(ConfigError, match="vocabulary is not that of .* untrained"):
        job(tmp_path / "a", f"task={task}", *dev, f"recipe.pretrained={tiny}", f"tokenizer.path={other}")
    AutoModel.from_pretrained(tiny).save_pretrained(other)
    with pytest.raises(ConfigError, match="no trained weights for lm_head"):
        job(tmp_path / "b", f"task={task}", *dev, f"recipe.pretrained={other}")


@pytest.mark.parametrize(
    "own, remedy", [({"sampling_rate": 8000}, "sample_rate=8000"), ({"do_normalize": True}, "normalize=utterance")]
)
def test_audio_that_the_model_does_not_take_is_refused(dev, tmp_path, own, remedy):
    from transformers import Wav2Vec2FeatureExtractor, Wav2Vec2Processor

    theirs = ctc_tokenizer(folder := tmp_path / "model", numbered(string.ascii_uppercase))
    write_wav2vec2(folder, len(theirs), feat_extract_norm="layer")
    extractor = Wav2Vec2FeatureExtractor(**own)
    (Wav2Vec2Processor(extractor, theirs) if "sampling_rate" in own else extractor).save_pretrained(folder)
    with pytest.raises(ConfigError, match=remedy):
        job(tmp_path, "task=eval", *dev, f"recipe.pretrained={folder}", "features.normalize=none")


def written_in(folder, texts):
    rows = read_jsonl(path := write_manifest(folder, "train", len(texts)))
    write_jsonl(path, [row | {"text": text} for row, text in zip(rows, texts, strict=True)])
    return ["experiment=pretrained", "corpus=manifest", f"corpus.train=[{path}]", "trainer.accelerator=cpu"]


def test_a_new_language_gets_a_vocabulary_that_starts_from_the_models_and_survives_a_resume(tiny, tmp_path):
    from safetensors.torch import load_file

    english = [*written_in(tmp_path / "en", ["hello there " * 30, "café"]), f"recipe.pretrained={tiny}"]
    assert isinstance(asrdata.load(*english).tokenizer, HuggingFaceTokenizer)
    german = [*written_in(tmp_path, ["grün", "für uns"]), f"recipe.pretrained={tiny}", f"resume.dir={tmp_path}/run"]
    job(tmp_path / "first", *german, "trainer.max_epochs=1")
    vocabulary = json.loads((tmp_path / "run/model/vocab.json").read_text())
    old, new = (load_file(folder / "model.safetensors")["lm_head.weight"] for folder in (tiny, tmp_path / "run/model"))
    assert "ü" in vocabulary and len(new) == len(vocabulary) == 11
    torch.testing.assert_close(new[[vocabulary[piece] for piece in ("g", "|")]], old[[6, 26]], atol=3e-4, rtol=0)
    written_in(tmp_path, ["grün", "für größe"])
    job(tmp_path / "second", *german, "resume.on_change=new_epoch", "allow=[unknown_labels]")
    assert json.loads((tmp_path / "run/model/vocab.json").read_text()) == vocabulary
    scored = job(tmp_path / "eval", "task=eval", *german[:-1], f"corpus.test=[{tmp_path}/train.jsonl]")
    assert scored["splits"]["train"]["words"] == 3  # with the model's own vocabulary, as a new one would be refused


def test_parakeet_learns_subwords_and_its_folder_decodes_them(tmp_path):
    from transformers import pipeline

    options = [*written_in(tmp_path, ["да", "нет"]), f"recipe.pretrained={write_family(tmp_path / 'm', 'parakeet')}"]
    job(tmp_path / "run", *options, "trainer.max_epochs=1")
    ours, folder = asrdata.load_tokenizer(tmp_path / "run/tokenizer.json"), tmp_path / "run/model"
    assert type(ours).__name__ == "SubwordTokenizer" and len(ids := ours.encode("да нет")[:-1]) == 2
    again = asrdata.load_recognizer(options[0], f"recipe.pretrained={folder}").model
    theirs = pipeline("automatic-speech-recognition", str(folder))
    assert theirs.tokenizer.decode(ids).strip() == again.tokenizer.decode(ids).strip() == "да нет"
    assert torch.equal(theirs.model.ctc_head.weight, again.model.ctc_head.weight)
    tuned_again = [options[0], f"recipe.pretrained={folder}", *options[1:4]]
    assert asrdata.load(*tuned_again).tokenizer.encode("да нет") == ids


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_parakeets_saved_subwords_encode_as_they_were_learned(shared, tmp_path, model_type):
    from transformers import AutoTokenizer

    lines = (shared / "librispeech-lengths/text/train-clean-100.txt").read_text().splitlines()[:600]
    texts, ours = [line.partition(" ")[2] for line in lines], asrdata.text.SubwordTokenizer(model_type=model_type)
    ours.learn(texts[:300])
    save_processor(tmp_path, ParakeetFamily(str(tmp_path), {}), ours, FeaturePipeline(extractor=Parakeet()))
    assert AutoTokenizer.from_pretrained(tmp_path)(texts).input_ids == [ours.encode(text)[:-1] for text in texts]


def test_w2v_bert_has_stored_features_masks_on_both_frames_of_a_pair_and_no_head_to_score(small, tmp_path):
    options = [*small[:-1], "experiment=pretrained", f"recipe.pretrained={write_family(tmp_path / 'm', 'w2v-bert')}"]
    plain, stored = (by_id(asrdata.load(*options, store).val_dataloader()) for store in ("store=none", "store=lmdb"))
    torch.testing.assert_close(stored, plain, atol=1e-2, rtol=0)
    rows = by_id(asrdata.load(*options, "augment=specaugment").train_dataloader()).values()
    bands = torch.stack([(row == 0).all(0) for row in rows])
    assert bands.any() and torch.equal(bands[:, :16], bands[:, 16:])
    with pytest.raises(ConfigError, match="encoder without an output layer"):
        job(tmp_path, "task=eval", *options)


def test_other_features_of_the_same_size_are_refused(tmp_path):
    options = ["experiment=pretrained", f"recipe.pretrained={write_family(tmp_path / 'm', 'parakeet')}"]
    with pytest.raises(ConfigError, match="takes other features. Set features=pretrained"):
        asrdata.load_recognizer(*options, "features=fbank", "features.num_bins=model")


def test_another_model_is_refused_with_the_families_and_its_code_is_not_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"auto_map": dict.fromkeys(("AutoConfig", "AutoModelForCTC", "AutoFeatureExtractor"), "own.Model")}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "finch"} | code))
    with pytest.raises(ConfigError, match="is a finch model.*Parakeet CTC.*Moonshine.*w2v-BERT.*HuBERT.*Whisper"):
        asrdata.load("experiment=pretrained", f"recipe.pretrained={tmp_path}")
    write_wav2vec2(tmp_path, len(ctc_tokenizer(tmp_path, numbered("AB"))), **code)
    recognizer = asrdata.load_recognizer("experiment=pretrained", f"recipe.pretrained={tmp_path}")
    assert type(recognizer.model.model).__name__ == "Wav2Vec2ForCTC" and not (tmp_path / "ran").exists()


def test_whisper_gets_its_own_preset_under_the_users_keys(tmp_path):
    from asrdata.config.compose import compose

    (tmp_path / "config.json").write_text(json.dumps({"model_type": "whisper", "num_mel_bins": 128}))
    users = [f"recipe.pretrained={tmp_path}", "batching.unpacked_fraction=0.5"]
    general, own = (compose(f"experiment={name}", *users) for name in ("pretrained", "whisper"))
    assert (general.batching, general.trainer) == (own.batching, own.trainer)
    assert general.features == own.features | {"num_bins": 128} and general.batching["unpacked_fraction"] == 0.5
    assert (general.recipe["_target_"], general.tokenizer["timestamps"]) == (own.recipe["_target_"], 0.3)


@pytest.mark.parametrize("seed", range(5))
def test_a_planted_alignment_is_found_among_heads_that_have_none(seed):
    rng = np.random.default_rng(seed)
    starts = np.r_[0, np.sort(rng.choice(np.arange(1, 200), 29, replace=False))]
    planted = np.arange(30)[:, None] == starts.searchsorted(np.arange(200), "right") - 1
    heads = rng.random((40, 30, 200))
    heads[rng.choice(40, 10, replace=False)] += 100 * planted
    assert token_starts(heads / heads.sum(2, keepdims=True)).tolist() == starts.tolist()
