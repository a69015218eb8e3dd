import os

import numpy as np
import pytest

from mtamcr_env import Dataset, MtamcrError
from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.data.dataset import Names
from mtamcr_env.text import RequestParser, embeddings

VALUES = ["jacket", "cycling", "blue", "grey", "red"]
DATASET = Dataset("test", 1, Catalogue(1, 5, [[0, index] for index in range(5)]), {}, names=Names(attributes=VALUES))


def check_synonyms():
    request = RequestParser(DATASET, embeddings=True).parse("a purple coat, not for biking")
    assert (request.accepted, request.rejected, request.unmatched) == ([0], [1], ["purple"])
    assert request.corrections == [("coat", 0, "synonym"), ("biking", 1, "synonym")]
    assert request.suggestions[0].attributes[0] == VALUES.index("blue")


def test_synonym_needs_a_margin(monkeypatch):
    vectors = dict(zip(VALUES, np.eye(5), strict=True))
    vectors |= {"coat": [0.8, 0.5, 0, 0, 0], "biking": [0, 0.9, 0, 0, 0], "purple": [0, 0, 0.75, 0.6, 0]}
    monkeypatch.setattr(embeddings, "encode_texts", lambda texts: np.array([vectors[text] for text in texts]))
    check_synonyms()


def test_failed_download(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(embeddings, "MODEL_REPOSITORY", "example/uncached")
    with pytest.raises(MtamcrError, match="could not download example/uncached"):
        embeddings._load_model.__wrapped__()


@pytest.mark.skipif(not os.environ.get("MTAMCR_TEST_MODELS"), reason="downloads MiniLM; set MTAMCR_TEST_MODELS=1")
def test_minilm():
    check_synonyms()
