"""What earlier releases stored must still open. Never change a file in `frozen/`: add a folder instead.

`frozen/v1` holds six synthetic utterances and what the first release made from them. `expected.json` holds
what that release read back.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from test_plans import pinned_plans

import asrdata
from asrdata.stores.store import list_stores
from helpers import by_id, ids_of, job

V1 = Path(__file__).parent / "frozen/v1"
EXPECTED = json.loads((V1 / "expected.json").read_text())
SPEECH = ["corpus=manifest", f"corpus.root={V1}", "corpus.train=[a.jsonl]", "features.num_bins=8"]
RUN = [*SPEECH, "corpus.dev=[a.jsonl]", "batching.max_batch_seconds=2", "augment=full", "features.normalize=global"]
MODEL = ["recipe.width=4", "recipe.layers=1", "trainer.max_epochs=2", "trainer.accelerator=cpu"]


def test_plans_are_the_same_in_every_release():
    assert pinned_plans() == EXPECTED["plans"]


@pytest.mark.parametrize("audio", ["here", "absent"])
@pytest.mark.parametrize("more", [[], ["store.content=waveforms"]], ids=str)
def test_speech_stores(tmp_path, audio, more):
    before, root = sorted(V1.rglob("*")), V1 if audio == "here" else tmp_path
    stored = asrdata.load(*SPEECH, "store=lmdb", f"store.dir={V1}/stores", f"corpus.root={root}", *more)
    features, fresh = by_id(stored.train_dataloader()), by_id(asrdata.load(*SPEECH).train_dataloader())
    assert features.keys() == fresh.keys() and sorted(V1.rglob("*")) == before
    for name in fresh:
        np.testing.assert_allclose(features[name], fresh[name], atol=2e-2)


def test_a_compressed_store_of_images():
    (store,) = (store for store in list_stores(V1 / "stores") if store.header["settings"]["dtype"] == "uint8")
    assert store.read(1).shape == (2, 3, 20, 48) and int(store.read(1).sum()) == EXPECTED["pixel_sum"]


@pytest.mark.parametrize("name", EXPECTED["tokenizers"])
def test_tokenizers(name):
    tokenizer = asrdata.load_tokenizer(V1 / f"tokenizers/{name}.json")
    assert [tokenizer.encode("PLAY JAZZ"), tokenizer.fingerprint()] == EXPECTED["tokenizers"][name]


@pytest.mark.parametrize("kind", ["speech", "text"])
def test_loader_states(kind):
    data = asrdata.load(*RUN, f"data={kind}", "batching.max_batch_tokens=30")
    data.load_state_dict(EXPECTED["states"][kind])
    assert ids_of(data.train_dataloader()) == EXPECTED["rest"][kind]


def test_a_checkpoint_scores_and_resumes(tmp_path):
    checkpoint = f"ckpt_path={V1}/stopped.ckpt"
    assert job(tmp_path, "task=eval", checkpoint, f"corpus.root={V1}")["splits"] == EXPECTED["splits"]
    assert job(tmp_path, *RUN, *MODEL, checkpoint)["splits"]["a"]["utterances"] == 6
