"""The shared parts, against plain formulas and library layers."""

from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from agent_helpers import copy_agent
from scipy.special import expit, softmax
from torch_geometric.nn import GATConv, SAGEConv

from cochpl_agent import CoCHPL, CoCHPLSettings, FixedRule
from cochpl_agent.networks.attention import apply_attention
from cochpl_agent.networks.encoder import build_batch
from cochpl_agent.networks.inputs import PolicyInput
from cochpl_agent.networks.layers import Packing
from cochpl_agent.summary import COUNT, MASS
from cochpl_agent.training.replay import ReplayBuffer
from mtamcr_env import RECOMMEND, MtamcrError, evaluate
from mtamcr_env.rules.settings import REJECTED


def get_ids(states, name, index):
    return [value for value in states.field(name)[index].tolist() if value >= 0]


@pytest.mark.parametrize("ranking", ["score", "entropy", "weighted-entropy", "belief"])
def test_shortlists_follow_the_papers_formulas(fit_agent, states, demo, ranking):
    agent = fit_agent("fixed-rule", settings={"attribute_ranking": ranking, "rejected_weight": 0.5})
    embeddings = agent.embeddings
    summary = agent.ranker.rank_candidates(states).summary
    held = demo.catalogue.matrix.toarray()
    for index, user in enumerate(states.user):
        accepted, rejected = (
            embeddings.attributes[get_ids(states, name, index)].sum(0) for name in ("accepted", "rejected")
        )
        query = embeddings.users[user] + accepted - 0.5 * rejected
        items = states.candidate_items(index)
        attributes = states.candidate_attributes(index)
        scores = agent.prior.compute_logits(np.full(len(items), user), items) + embeddings.items[items] @ (
            accepted - 0.5 * rejected
        )
        assert scores == pytest.approx(
            embeddings.items[items] @ query + embeddings.seen * demo.history[[user]].toarray()[0, items], abs=1e-4
        )
        assert summary.items[index, : min(len(items), 10)].tolist() == items[np.argsort(-scores)[:10]].tolist()
        weights = {"belief": softmax(scores), "weighted-entropy": expit(scores)}.get(ranking, np.ones(len(items)))
        share = weights @ held[items] / weights.sum()
        attribute_scores = embeddings.attributes @ query if ranking == "score" else np.minimum(share, 1 - share)
        shortlist = summary.attributes[index][summary.attributes[index] >= 0]
        assert set(shortlist) <= set(attributes)
        assert attribute_scores[shortlist] == pytest.approx(np.sort(attribute_scores[attributes])[::-1][:10], abs=1e-4)
        counts = summary.attribute_statistics[index, : len(shortlist), COUNT]
        assert counts.tolist() == held[items][:, shortlist].sum(0).tolist()


def test_rejecting_an_item_agrees_with_a_new_ranking(get_trained, states):
    ranker = get_trained("unicorn-s").ranker
    states = states[states.count_items() > 3]
    summary = ranker.rank_candidates(states).summary
    rejected = ranker.reject_items(summary, np.full(len(states), 2))
    imagined = states.imagine(RECOMMEND, summary.items[:, 2], np.full(len(states), REJECTED))
    expected = ranker.rank_candidates(imagined, included=rejected.attributes[:, 0]).summary
    assert np.array_equal(rejected.items[:, :10], expected.items[:, :10])
    assert rejected.totals == pytest.approx(expected.totals, rel=1e-4, abs=1e-5)
    ranks = (expected.attributes == rejected.attributes[:, :1]).argmax(axis=1)
    statistics = expected.attribute_statistics[np.arange(len(states)), ranks]
    assert rejected.attribute_statistics[:, 0, [COUNT, MASS]] == pytest.approx(statistics[:, [COUNT, MASS]], abs=1e-4)


@pytest.mark.parametrize(("graph_items", "prune"), [(10, True), (2000, True), (25, False)])
@torch.no_grad()
def test_both_encoder_paths_equal_plain_layers_on_a_dense_graph(fit_agent, states, demo, graph_items, prune):
    settings = {"graph_items": graph_items, "prior": "transe", "weigh_answers": False, "attribute_ranking": "belief"}
    agent = fit_agent("cochpl", settings=settings, episodes=0)
    states = replace(states, rules=replace(states.rules, prune_rejected=prune))[::7]
    network = agent.network
    summary = agent.ranker.rank_candidates(states).summary
    inputs = PolicyInput(agent, states.rules, summary)
    encoded = network.encode_states(inputs)
    whole_graph_tokens = network.convolutions.encode_batch(build_batch(inputs, network.nodes))
    assert torch.allclose(network.convolutions(inputs, network.nodes)[0], whole_graph_tokens, atol=1e-5)
    vectors = agent.embeddings.normalized
    for index in range(len(states)):
        items = [item for item in summary.items[index, :graph_items] if item >= 0]
        accepted = get_ids(states, "accepted", index)
        attributes = accepted + states.candidate_attributes(index).tolist()
        nodes = np.vstack([vectors.attributes[attributes], vectors.items[items], vectors.users[states.user[index]]])
        adjacency = np.zeros((len(nodes), len(nodes)))
        adjacency[len(attributes) : -1, : len(attributes)] = demo.catalogue.matrix.toarray()[items][:, attributes]
        adjacency[len(attributes) : -1, -1] = expit(summary.item_scores[index, : len(items)])
        adjacency += adjacency.T
        edges = np.nonzero(adjacency)
        degree = adjacency.sum(axis=1)
        weights = torch.tensor(adjacency[edges] / np.sqrt(degree[edges[0]] * degree[edges[1]]), dtype=torch.float32)
        hidden = torch.tensor(nodes)
        for layer in (network.convolutions.first, network.convolutions.second):
            hidden = layer(hidden, torch.tensor(np.array(edges)), weights).relu()
        tokens = hidden[None, : len(accepted)]
        expected = network.attention(tokens, tokens, tokens)[0][0].mean(dim=0)
        assert encoded[index, :100].numpy() == pytest.approx(expected.numpy(), abs=1e-5)


@pytest.mark.parametrize("graph_items", [10, 300])
def test_the_fused_encoder_gives_trained_embeddings_the_gradient_of_the_whole_graph(fit_agent, states, graph_items):
    agent = fit_agent("cochpl", settings={"graph_items": graph_items, "train_embeddings": True}, episodes=0)
    encoder, nodes = agent.network.convolutions, deepcopy(agent.network.nodes)
    nodes.table.data += torch.randn(nodes.table.shape, generator=torch.Generator().manual_seed(0)) / 10
    inputs = PolicyInput(agent, states.rules, agent.ranker.rank_candidates(states).summary)
    outputs = encoder(inputs, nodes)[0], encoder.encode_batch(build_batch(inputs, nodes))
    actual, expected = (torch.autograd.grad(output.square().sum(), nodes.table)[0] for output in outputs)
    assert torch.allclose(*outputs, atol=1e-5)
    assert expected.any() and torch.allclose(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "convolution", "layer"), [("cochpl", "gat", GATConv), ("unicorn", "SAGEConv", SAGEConv)]
)
def test_another_convolution_trains_with_the_node_embeddings(fit_agent, states, name, convolution, layer):
    agent = fit_agent(name, settings={"convolution": convolution, "train_embeddings": True, "weight_decay": 0})
    assert type(agent.network.convolutions.second) is layer
    user_count = agent.dataset.n_users  # a user's vector gets a gradient only through the graph
    assert not np.allclose(agent.weights()["network.nodes.table"][:user_count], agent.embeddings.nodes[:user_count])
    restored = copy_agent(agent)
    restored.load_weights(agent.weights())
    assert np.array_equal(restored.act(states).choices, agent.act(states).choices)


def test_packed_attention_has_the_outputs_and_gradients_of_the_library_layer():
    torch.manual_seed(0)
    layer = torch.nn.MultiheadAttention(100, 4, batch_first=True)
    counts = np.array([3, 1, 0, 5])
    tokens = torch.randn(counts.sum(), 100, requires_grad=True)
    actual = layer.out_proj(
        apply_attention(layer, tokens, Packing(counts, SimpleNamespace(to_tensor=torch.from_numpy)))
    )
    expected = torch.cat([layer(part, part, part)[0] for part in tokens.split(counts.tolist()) if len(part)])
    assert torch.allclose(actual, expected, atol=1e-5)
    gradients = [torch.autograd.grad(output.sin().sum(), tokens)[0] for output in (actual, expected)]
    assert torch.allclose(*gradients, atol=1e-5)


@pytest.mark.parametrize("prior", ["transe", "fm"])
def test_pretraining_ranks_held_out_targets_above_chance(demo, prior):
    agent = FixedRule(demo, prior=prior, transe_epochs=40, fm_epochs=40, dimensions=24)
    agent.fit()
    users, targets = demo.splits["train"].T
    scores = agent.embeddings.users[users] @ agent.embeddings.items.T
    assert agent.embeddings.dimensions == 24
    assert (scores < scores[np.arange(len(users)), targets][:, None]).mean() > 0.7


def test_weighing_the_answers_of_an_erring_user_saves_turns(demo, fit_agent):
    weighed, ignored = (
        evaluate(
            fit_agent(
                "fixed-rule",
                settings={"attribute_ranking": "belief", "weigh_answers": weigh_answers},
                simulated_user="wrong:0.1",
            ),
            demo,
            split="valid",
            episodes=200,
            simulated_user="wrong:0.1",
        )
        for weigh_answers in (True, False)
    )
    assert weighed.minus(ignored).high < -3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rounds": 0}, "rounds=0.*greater than or equal to 1"),
        ({"rounds": 2.5}, "integer"),
        ({"discount": float("nan")}, "discount=nan"),
        ({"anneal": 1}, "boolean"),
        ({"ablation": "top"}, "top-items"),
        ({"prior": "trans"}, "Did you mean 'transe'"),
        ({"round": 2}, "Did you mean 'rounds'"),
        ({"prior": 5}, "compute_logits"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(MtamcrError, match=message):
        CoCHPL("demo", **settings)
    assert CoCHPLSettings(rounds=np.int64(2), discount=1).rounds == 2


def test_an_unknown_convolution_is_refused(fit_agent):
    with pytest.raises(MtamcrError, match="Did you mean 'GATConv'"):
        fit_agent("cochpl", settings={"convolution": "GATCon"})


class Transitions(NamedTuple):
    value: np.ndarray
    ids: np.ndarray


def test_replay_samples_by_priority_and_corrects_for_it():
    buffer = ReplayBuffer(Transitions, capacity=3, alpha=1.0)
    buffer.add(Transitions(np.array([9, 1]), np.array([[4], [5]])))
    buffer.add(Transitions(np.array([2, 0]), np.array([[6, 7], [8, -1]])))
    assert buffer.take(np.arange(3)).ids.tolist() == [[8, -1], [5, -1], [6, 7]]
    buffer.update_priorities(np.arange(3), np.array([0.99, -1.99, 4.99]))
    sample = buffer.sample(8000, 1.0, np.random.default_rng(0))
    assert np.bincount(sample.transitions.value) == pytest.approx([1000, 2000, 5000], abs=2)
    assert sample.weights == pytest.approx(np.array([1, 0.5, 0.2])[sample.transitions.value])
