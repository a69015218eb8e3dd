"""TransE with free norms, as the `paper` presets train it."""

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from cochpl_agent.priors import transe
from cochpl_agent.priors.pretraining import pretrain_embeddings
from cochpl_agent.priors.settings import PAPER_SCORES, PriorSettings


@pytest.mark.parametrize("key", range(4))
def test_a_free_step_equals_autograd(key):
    random = np.random.default_rng(key)
    entities, relations = random.standard_normal((3, 16), np.float32), random.standard_normal((1, 16), np.float32)
    ranges = np.array([[(2, 1), (2, 1)]])  # entity 2 is the only negative
    tables = [torch.tensor(table, requires_grad=True) for table in (entities, relations)]
    (head, tail, other), (relation,) = (torch.nn.functional.normalize(table) for table in tables)
    replaces_tail, _ = transe._draw_replacement(ranges, 0, key, 0)
    negative = head + relation - other if replaces_tail else other + relation - tail
    (50 + (head + relation - tail).abs().sum() - negative.abs().sum()).backward()
    transe._run_free_epoch(entities, relations, np.array([[0, 0, 1]]), ranges, 50.0, 0.1, key)
    for actual, table in zip((entities, relations), tables, strict=True):
        assert actual == pytest.approx((table - 0.1 * table.grad).detach().numpy(), abs=1e-5)


def test_the_papers_vectors_are_unscaled_and_longer_for_common_attributes(demo):
    settings = PriorSettings(**PAPER_SCORES, transe_epochs=10)
    attributes = transe.train_transe(demo, settings, 0).attributes
    assert spearmanr(np.linalg.norm(attributes, axis=1), demo.catalogue.matrix.sum(axis=0)).statistic > 0.8
    assert np.array_equal(pretrain_embeddings("transe", demo, settings, 0, False).arrays["attributes"], attributes)


def test_equal_settings_share_a_cache_entry(demo, tmp_path, monkeypatch):
    monkeypatch.setenv("MTAMCR_HOME", str(tmp_path))
    for margin in (1, 1.0, 2):
        pretrain_embeddings("transe", demo, PriorSettings(transe_margin=margin, transe_epochs=1), 0, False)
    assert len(list(tmp_path.glob("pretrained/*.npz"))) == 2
