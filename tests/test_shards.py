"""Reading Parquet and tar shards where they lie."""

import pytest
import torch
from sharding import LAYOUTS, Server, load_shards, recordings, write_layouts

from helpers import by_id


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    return folder, write_layouts(folder, recordings(24), 8)


@pytest.fixture(scope="module")
def loose(written):
    return load_shards("manifest", written[0], "loose/train.jsonl")


def same(found, expected):
    return found.keys() == expected.keys() and all(torch.equal(found[name], expected[name]) for name in found)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_the_same_corpus_as_its_loose_files_here_and_behind_a_url(written, loose, layout):
    folder, (kind, split) = written[0], written[1][layout]
    with Server(folder) as server:
        for root in (folder, server.url):
            data = load_shards(kind, root, split)
            assert same(by_id(data.train_dataloader()), by_id(loose.train_dataloader()))
            assert data.pipeline.states.identity["corpus"] == loose.pipeline.states.identity["corpus"]


def test_the_hubs_digits_have_their_labels_names_as_transcripts(shared):
    data = load_shards("parquet", shared / "formats/shards", "test", "corpus.text_column=label")
    batches = list(data.test_dataloader())
    texts = {name: text for batch in batches for name, text in zip(batch.ids, batch.texts, strict=True)}
    assert len(texts) == 300 and all(name[0] == text for name, text in texts.items())


def test_wenets_shard_gives_both_languages(shared):
    data = load_shards("webdataset", shared / "formats/shards", "shards_000000000.tar")
    texts = sorted(text for batch in data.test_dataloader() for text in batch.texts)
    assert texts[0].startswith("IT WAS THE FIRST") and texts[1:] == ["广州市房地产中介协会分析"]
