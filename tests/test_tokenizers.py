import json
import pickle

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

import asrdata
from asrdata import ConfigError, DataError, text
from asrdata.text.saved import to_saved

SENTENCES = ["THE ﬁRST CAFÉ", "HELLO THERE WORLD", "½ OF THE WORLD", "IT'S THE END"]


@pytest.mark.parametrize(
    "kind, file, sentence, ids, size",
    [
        ("character", "character.vocab", "SPEECH LAB!", [22, 19, 8, 8, 6, 11, 3, 15, 4, 5, 2, 1], 31),
        ("word", "word.vocab", "SPEECH LAB IS GREAT !!!", [3, 4, 5, 6, 2, 1], 7),
        ("subword", "subword-460.model", "SPEECH LAB IS GREAT", [2432, 1694, 91, 313, 1], 5000),
    ],
)
def test_users_files_keep_their_ids(shared, kind, file, sentence, ids, size):
    data = asrdata.load(f"tokenizer={kind}", {"tokenizer.path": shared / "formats/vocab" / file})
    assert (data.tokenizer.encode(sentence), data.vocab_size) == (ids, size)
    assert data.tokenizer.decode([*ids, 5]) == sentence.replace("!!!", "!").replace("!", "<unk>")


@pytest.mark.parametrize("content", [b" \nA\nB", b"\xef\xbb\xbf \r\nA\r\nB\r\n", b" \n\nA \nB\n\n"])
def test_vocabulary_files_as_people_save_them(tmp_path, content):
    (tmp_path / "v").write_bytes(content)
    assert text.CharacterTokenizer(path=tmp_path / "v").encode("A B") == [4, 3, 5, 1]


@pytest.mark.parametrize(
    "content, cause", [(b"A\nB\nA", "v:3.*line 1"), (b"A\nB 7", "v:2"), (b"A\n\xe9", "v:2.*UTF-8"), (b"", "no tokens")]
)
def test_bad_vocabulary_files(tmp_path, content, cause):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(DataError, match=cause):
        text.WordTokenizer(path=tmp_path / "v")


@pytest.mark.parametrize(
    "tokenizer",
    [
        text.CharacterTokenizer(),
        text.WordTokenizer(),
        text.SubwordTokenizer(),
        text.SubwordTokenizer(model_type="unigram"),
    ],
)
def test_learned_tokenizers_keep_the_text_and_survive_saving(tmp_path, tokenizer):
    tokenizer.learn(SENTENCES)
    (tmp_path / "t.json").write_text(json.dumps(to_saved(tokenizer)))
    for copy in (tokenizer, asrdata.load_tokenizer(tmp_path / "t.json"), pickle.loads(pickle.dumps(tokenizer))):
        for sentence in SENTENCES:
            assert copy.encode(sentence) == tokenizer.encode(sentence)
            assert copy.decode(copy.encode(sentence)) == sentence
        assert copy.unk_id in copy.encode("THE Ω") and copy.eos_id not in copy.encode("<eos> </s>")[:-1]


def test_a_ctc_path_collapses_before_blanks_go():
    tokenizer = text.CharacterTokenizer()
    tokenizer.learn(["AB"])
    assert tokenizer.decode([4, 4, 0, 4, 5, 5, 0], collapse_repeats=True) == "AAB"


def test_vocabulary_sizes():
    words = text.WordTokenizer(vocab_size=5)
    words.learn(SENTENCES)
    assert (words.vocab_size, words.encode("THE WORLD END")) == (5, [3, 4, 2, 1])
    with pytest.raises(ConfigError, match="vocab_size=8.*at least"):
        text.SubwordTokenizer(vocab_size=8).learn(SENTENCES)


def test_subwords_learned_from_a_sample_cover_every_character(monkeypatch):
    monkeypatch.setattr("asrdata.text.subword.MAX_TRAINING_CHARACTERS", 100)
    tokenizer = text.SubwordTokenizer()
    tokenizer.learn(["PLAIN TEXT", "RARE Ω", *["PLAIN TEXT"] * 200])
    assert tokenizer.decode(tokenizer.encode("RARE Ω")) == "RARE Ω"


def test_a_foreign_sentencepiece_model_is_refused_by_name(tmp_path):
    prefix = str(tmp_path / "foreign")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES), model_prefix=prefix, vocab_size=40, minloglevel=2, hard_vocab_limit=False
    )
    with pytest.raises(DataError, match="foreign.model has pad_id=-1, eos_id=2 and unk_id=0"):
        text.SubwordTokenizer(path=f"{prefix}.model")
    with pytest.raises(DataError, match="foreign.vocab is not a SentencePiece model"):
        text.SubwordTokenizer(path=f"{prefix}.vocab")


def test_the_normaliser():
    assert text.Normalizer()(" Cafe\u0301,\t½\u00a0x ") == "Café, ½ x"
    assert (
        text.Normalizer(case="upper", strip_punctuation=True)("“It’s well-known,” 'he' said.")
        == "IT'S WELL KNOWN HE SAID"
    )


@given(st.text(max_size=30))
def test_learned_characters_round_trip(sentence):
    tokenizer = text.CharacterTokenizer()
    tokenizer.learn([sentence])
    assert tokenizer.decode(tokenizer.encode(sentence)) == tokenizer.normalize(sentence)
