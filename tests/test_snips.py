import io
import shutil
import subprocess

import pytest
import soundfile

import asrdata
from asrdata import AsrDataError, ConfigError, text
from asrdata.formats.slots import split_labelled
from helpers import TINY, job

TAGGED = "PLAY THE B-sort BEST E-sort B-artist BECCA E-artist"


def test_the_worked_example_and_the_old_faults(shared, tmp_path):
    (slots := tmp_path / "slots.txt").write_bytes(
        (shared / "snips/slots.txt").read_bytes().replace(b"\n", b"\r\n") + b"\r\n"
    )
    tokenizer = text.CharacterSlotTokenizer(path=shared / "snips/character.txt", slots_path=slots)
    ids = [19, 15, 4, 28, 3, 23, 11, 8, 3, 83, 5, 8, 22, 23, 84, 3, 39, 5, 8, 6, 6, 4, 40, 1]
    forms = [
        TAGGED,
        "PLAY THE BEST BECCA\tO O sort artist",
        "BOS PLAY THE BEST , BECCA ? EOS\tO O O sort O artist O PlayMusic",
    ]
    assert tokenizer.vocab_size == 109 and [tokenizer.encode(form) for form in forms] == [ids] * 3
    assert tokenizer.decode(ids) == TAGGED
    assert tokenizer.decode(tokenizer.encode("R & B NOW\tgenre genre genre O")) == "B-genre R AND B E-genre NOW"


@pytest.mark.parametrize("kind", [text.CharacterSlotTokenizer, text.SubwordSlotTokenizer, text.WordSlotTokenizer])
def test_every_real_line_survives(shared, kind):
    lines = [line.split(" ", 1)[1] for line in (shared / "snips/all.iob.snips.txt").read_text().splitlines()]
    tokenizer = kind(slots_path=shared / "snips/slots.txt")
    tokenizer.learn(lines)
    assert len(lines) == 8628
    for line in lines:
        words, labels, label = [], [], "O"
        for word in tokenizer.decode(tokenizer.encode(line)).split():
            if word[:2] in ("B-", "E-"):
                label = word[2:] if word[0] == "B" else "O"
            else:
                words.append(word)
                labels.append(label)
        assert (words, labels) == split_labelled(line)[:2]


@pytest.fixture(scope="module")
def spoken(shared, tmp_path_factory):
    """Real SNIPS sentences in synthetic speech: WAV for training, MP3 for the rest."""
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed.")
    root = tmp_path_factory.mktemp("snips")
    lines, chosen = (shared / "snips/all.iob.snips.txt").read_text().splitlines(), []
    for split, count, suffix in (("train", 24, "wav"), ("valid", 6, "mp3"), ("test", 6, "mp3")):
        (root / split).mkdir()
        for line in [line for line in lines if f"-snips-{split}-" in line][:count]:
            name, _, *words, _ = line.partition("\t")[0].split()
            wav = subprocess.run(
                ["espeak-ng", "--stdout", " ".join(words).lower()], capture_output=True, check=True, timeout=60
            ).stdout
            soundfile.write(root / split / f"{name}.{suffix}", *soundfile.read(io.BytesIO(wav)))
            chosen.append(line)
    chosen.append(chosen[0].replace("Ivy", "Brian"))  # listed, as in SUPERB, but not a training speaker
    (root / "all.iob.snips.txt").write_text("\n".join(chosen))
    (root / "slots.txt").write_text((shared / "snips/slots.txt").read_text())
    return root


@pytest.mark.parametrize("tokenizer", ["character_slot", "subword_slot", "word_slot", "character"])
def test_real_sentences_train_and_score(spoken, tmp_path, tokenizer):
    recipe = "slot_filling" if "slot" in tokenizer else "ctc"
    corpus = ["corpus=snips", f"corpus.root={spoken}", f"tokenizer={tokenizer}"]
    result = job(tmp_path, *corpus, f"recipe={recipe}", *TINY)
    assert result["splits"]["test"]["utterances"] == 6 and ("slot_type_f1" in result["splits"]["valid"]) == (
        "slot" in tokenizer
    )
    assert (
        job(tmp_path / "eval", "task=eval", f"ckpt_path={tmp_path}/checkpoints/best.ckpt")["splits"] == result["splits"]
    )
    lines = (spoken / "all.iob.snips.txt").read_text().splitlines()
    intents = {
        name: intent
        for batch in asrdata.load(*corpus).train_dataloader()
        for name, intent in zip(batch.ids, batch.intents, strict=True)
    }
    assert intents == {line.split()[0]: line.split()[-1] for line in lines[:24]}


@pytest.mark.parametrize(
    "line, cause",
    [
        (b"Ivy-snips-train-0 BOS A B EOS\tO O PlayMusic", "there are 2 words but 1 labels"),
        (b"Ivy-snips-train-0 BOS A EOS\tO artsit PlayMusic", "the slot 'artsit'.*Did you mean 'artist'"),
        (b"Ivvy-snips-train-0 BOS A EOS\tO O PlayMusic", "the speaker 'Ivvy' is unknown"),
        (b"Ivy-snips-train-999 BOS A EOS\tO O PlayMusic", "Ivy-snips-train-999 has a transcript but no audio"),
        (b"Ivy-snips-train-0 BOS \xc9 EOS\tO O PlayMusic", "the line is not UTF-8"),
    ],
)
def test_a_bad_line_is_named(spoken, tmp_path, line, cause):
    root = shutil.copytree(spoken, tmp_path / "snips")
    (root / "all.iob.snips.txt").write_bytes(b"\n" + line + b"\n" + (spoken / "all.iob.snips.txt").read_bytes())
    with pytest.raises(AsrDataError, match=f"all.iob.snips.txt:2: {cause}"):
        asrdata.load("corpus=snips", f"corpus.root={root}").prepare_data()


def test_a_misspelt_speaker_and_a_corpus_without_slots(spoken, small):
    with pytest.raises(ConfigError, match="train_speakers.*'Ivi'"):
        asrdata.load("corpus=snips", f"corpus.root={spoken}", "corpus.train_speakers=[Ivi]").prepare_data()
    for more in ([], [f"tokenizer.slots_path={spoken}/slots.txt"]):
        with pytest.raises(ConfigError, match="this corpus has no slots"):
            asrdata.load(*small, "tokenizer=word_slot", *more).prepare_data()


def test_the_demo_learns_slots(tmp_path):
    small = ["recipe.width=80", "recipe.layers=2", "recipe.learning_rate=1e-2", "batching.max_batch_seconds=20"]
    result = job(tmp_path, "experiment=snips_demo", *small, "trainer.max_epochs=3", "trainer.accelerator=cpu")
    assert result["splits"]["test"]["slot_type_f1"] >= 0.8
    assert result["objective"] == 1 - result["splits"]["valid"]["slot_type_f1"]
