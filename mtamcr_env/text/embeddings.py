"""Synonym matching with the MiniLM sentence encoder, on ONNX Runtime."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import batched, islice
from typing import NamedTuple

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

from mtamcr_env.errors import MtamcrError
from mtamcr_env.text.name_index import NameIndex

MODEL_REPOSITORY = "Xenova/all-MiniLM-L6-v2"  # the ONNX export of sentence-transformers/all-MiniLM-L6-v2
MAX_EMBEDDED_VALUES = 20_000  # the commonest; encoding is linear in their number
MAX_TOKENS = 32
BATCH_SIZE = 64

# Cosine similarities. Words of one class ("purple", "blue") are as similar as synonyms, but they are similar to
# every other member of the class too. So a match is applied only if it is well ahead of the runner-up.
MIN_APPLIED_SIMILARITY = 0.7
MIN_MARGIN = 0.2
MIN_SUGGESTED_SIMILARITY = 0.55
MAX_SUGGESTIONS = 3


class SynonymMatch(NamedTuple):
    attributes: list[int]  # by descending similarity
    is_certain: bool  # whether the first may be applied


@cache
def _load_model() -> tuple[CompiledTokenizer, onnxruntime.InferenceSession]:
    try:
        tokenizer_path = hf_hub_download(MODEL_REPOSITORY, "tokenizer.json")
        model_path = hf_hub_download(MODEL_REPOSITORY, "onnx/model.onnx")
    except OSError as error:
        raise MtamcrError(f"embeddings=True could not download {MODEL_REPOSITORY}: {error}") from error
    tokenizer = Tokenizer.from_file(tokenizer_path).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a query is a few words, and a server parses several at once
    return tokenizer, onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])


def encode_texts(texts: Sequence[str]) -> np.ndarray:
    """Mean-pooled unit vectors for one or more `texts`: float32 of shape (len(texts), 384)."""
    tokenizer, session = _load_model()
    vectors = []
    for batch in batched(texts, BATCH_SIZE, strict=False):
        encodings = tokenizer.encode_batch(batch, padding=Padding(), truncation=Truncation(MAX_TOKENS))
        token_ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        inputs = {"input_ids": token_ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
        vectors.append(np.einsum("btd,bt->bd", session.run(None, inputs)[0], mask.astype(np.float32)))
    matrix = np.concatenate(vectors)
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


class EmbeddingIndex:
    """Nearest-neighbour search over the distinct values of the commonest attributes outside `excluded_types`."""

    def __init__(self, index: NameIndex, excluded_types: Collection[int]) -> None:
        attributes: dict[str, int] = {}
        for attribute in np.argsort(-index.item_counts, kind="stable").tolist():
            if index.attribute_types[attribute] not in excluded_types:
                attributes.setdefault(index.values[attribute].lower(), attribute)
        values = sorted(islice(attributes, MAX_EMBEDDED_VALUES), key=len)  # similar lengths need little padding
        self._attributes = [attributes[value] for value in values]
        self._vectors = encode_texts(values) if values else None

    def find_synonyms(self, words: Sequence[str]) -> list[SynonymMatch]:
        """The nearest attributes to each of one or more `words`."""
        if self._vectors is None:
            return [SynonymMatch([], False) for _ in words]
        matches = []
        for similarities in encode_texts(words) @ self._vectors.T:
            close = np.flatnonzero(similarities >= MIN_APPLIED_SIMILARITY - MIN_MARGIN)
            close = close[np.argsort(-similarities[close])]
            best, runner_up = np.append(similarities[close[:2]], [0.0, 0.0])[:2].tolist()
            suggested = close[similarities[close] >= MIN_SUGGESTED_SIMILARITY][:MAX_SUGGESTIONS]
            is_certain = best >= MIN_APPLIED_SIMILARITY and best - runner_up >= MIN_MARGIN
            matches.append(SynonymMatch([self._attributes[row] for row in suggested], is_certain))
        return matches
