"""The posterior and question selection, against Bayes' rule on dense matrices."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy
from set_model import dataset_of

from mtamcr_env import ASK, RECOMMEND, Conversations, MtamcrError, Rules
from mtamcr_env.inference import posterior as posterior_module
from mtamcr_env.inference.answer_fitting import fit_answer_model, resolve_answer_model
from mtamcr_env.inference.answer_model import EXACT, HAS, LACKS, AnswerModel
from mtamcr_env.inference.particles import draw_particles, sample_candidates, sample_systematic
from mtamcr_env.inference.posterior import Posterior
from mtamcr_env.inference.priors import as_item_prior
from mtamcr_env.inference.questions import rank_questions, select_chain
from mtamcr_env.rules.settings import ACCEPTED, ANY_NUMBER, REJECTED, SKIPPED

RANDOM = np.random.default_rng(0)
HELD = RANDOM.random((150, 12)) < RANDOM.uniform(0.2, 0.6, 12)
HELD[:, 11] |= ~HELD.any(axis=1)
LOGITS = RANDOM.normal(size=(4, 150))  # the last row is the anonymous user's
DATASET = dataset_of([set(np.flatnonzero(row)) for row in HELD], n_users=3)
UNEVEN = AnswerModel(0.5 * RANDOM.dirichlet([3, 3, 3], (12, 2)) + 0.5 * EXACT.probabilities)
NOISY_RULES = Rules(allowed_errors=ANY_NUMBER)


class TablePrior:
    def compute_logits(self, users, items):
        return LOGITS[users, items]


def open_conversation(rules, user=1, opening=(0,)):
    return Conversations.opened(DATASET.catalogue, rules, [user], [opening])


def to_dense(belief):
    dense = np.zeros(len(HELD))
    dense[belief.items] = belief.probabilities
    return dense


@pytest.mark.parametrize("large_opening", [0, 1000])
@pytest.mark.parametrize(("user", "opening"), [(1, [0]), (-1, []), (2, [0, 5])])
@pytest.mark.parametrize(
    ("rules", "model"), [(Rules(), EXACT), (Rules(prune_rejected=False), EXACT), (NOISY_RULES, UNEVEN)]
)
def test_belief_follows_bayes_rule(rules, model, user, opening, large_opening, monkeypatch):
    monkeypatch.setattr(posterior_module, "LARGE_OPENING", large_opening)
    conversation = open_conversation(rules, user, opening)
    expected = softmax(LOGITS[user]) * HELD[:, opening].all(axis=1) / HELD.sum(axis=1) ** len(opening)
    for attribute, answer in ((1, ACCEPTED), (2, REJECTED), (3, SKIPPED)):
        conversation = conversation.imagine(ASK, [attribute], [answer])
        if model is UNEVEN or answer != SKIPPED:
            expected *= model.probabilities[attribute % len(model.probabilities), HELD[:, attribute] * 1, answer]
    conversation = conversation.imagine(RECOMMEND, [expected.argmax()], [REJECTED])
    expected[expected.argmax()] = 0
    belief = Posterior(DATASET, TablePrior(), UNEVEN).compute_belief(conversation)
    assert belief.items.tolist() == np.flatnonzero(expected).tolist()
    assert to_dense(belief) == pytest.approx(expected / expected.sum(), rel=1e-4)


def test_scorer_weights_already_hold_the_opening():
    prior = as_item_prior(lambda users, items: np.exp(LOGITS[users, items]))
    expected = softmax(LOGITS[1]) * HELD[:, 0]
    belief = Posterior(DATASET, prior).compute_belief(open_conversation(Rules()))
    assert to_dense(belief) == pytest.approx(expected / expected.sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("output", "message"), [(lambda n: np.full(n, np.nan), "NaN"), (lambda n: np.zeros(n + 1), "one number for each")]
)
def test_invalid_logits_are_refused(output, message):
    prior = type("Invalid", (), {"compute_logits": lambda self, users, items: output(len(items))})()
    with pytest.raises(MtamcrError, match=message):
        Posterior(DATASET, prior).compute_belief(open_conversation(Rules()))


def test_conversations_of_another_dataset_are_refused(demo):
    posterior = Posterior(DATASET, TablePrior())
    with pytest.raises(MtamcrError, match="2,000 items"):
        posterior.compute_belief(Conversations.opened(demo.catalogue, Rules(), [0], [[0]]))
    with pytest.raises(MtamcrError, match="no user 3"):
        posterior.compute_belief(open_conversation(Rules(), user=3))


def compute_information(probabilities, model, attributes):
    """The mutual information between the target and the answers to `attributes`, by enumeration."""
    likelihood = np.ones((1, len(HELD)))
    for attribute in attributes:
        rates = model.probabilities[attribute % len(model.probabilities), HELD[:, attribute] * 1, :2]
        likelihood = (likelihood[:, None] * rates.T).reshape(-1, len(HELD))
    return entropy(likelihood @ probabilities) - entropy(likelihood, axis=0) @ probabilities


@pytest.mark.parametrize("model", [EXACT, AnswerModel.from_rates(false_no=0.25, false_yes=0.03)])
def test_gains_are_the_added_mutual_information(model):
    conversation = replace(open_conversation(NOISY_RULES), answer_model=model)
    posterior = Posterior(DATASET, TablePrior())
    belief = posterior.compute_belief(conversation)
    probabilities = to_dense(belief)
    particles = draw_particles(DATASET.catalogue.index, NOISY_RULES.layout, conversation.rows[0], *belief, 256)
    chain = particles.attributes[select_chain(particles, 3, model.rates, 0)[0]].tolist()
    sample = sample_candidates(posterior.compute_candidates(conversation), 10, 256)
    for link in range(3):
        known = compute_information(probabilities, model, chain[:link])
        expected = {
            attribute: (compute_information(probabilities, model, [*chain[:link], attribute]) - known) / np.log(2)
            for attribute in set(range(1, 12)) - set(chain[:link])
        }
        attributes, gains = rank_questions(conversation, sample, model, np.array([chain[:link]]), 5)
        assert gains[0] == pytest.approx(sorted(expected.values(), reverse=True)[:5], abs=1e-3)
        assert gains[0] == pytest.approx([expected[attribute] for attribute in attributes[0]], abs=1e-3)
        assert expected[chain[link]] == pytest.approx(max(expected.values()), abs=1e-3)


def test_systematic_sampling_keeps_heavy_entries_and_is_unbiased():
    weights = np.random.default_rng(0).lognormal(0, 2, 300)
    estimate = np.zeros(300)
    for offset in (np.arange(2000) + 0.5) / 2000:
        positions, probabilities = sample_systematic(weights, 40, offset)
        assert len(positions) == 40
        assert probabilities[positions == weights.argmax()] == 1
        estimate[positions] += weights[positions] / probabilities / 2000
    assert estimate == pytest.approx(weights, abs=0.02)


def test_fitting_recovers_a_users_rates_by_type(demo):
    class GenreBlindUser:
        """Misses 40% of the true genres, and skips 30% of the other questions."""

        errs = True

        def answer(self, questions):
            is_genre = questions.attribute < 12
            yes = questions.truth & ~(is_genre & (questions.luck < 0.4))
            return np.where(~is_genre & (questions.luck < 0.3), SKIPPED, np.where(yes, ACCEPTED, REJECTED))

    genre, theme = fit_answer_model(demo, GenreBlindUser(), 3000).probabilities[[0, -1]]
    assert genre[HAS] == pytest.approx([0.6, 0.4, 0], abs=0.04)
    assert theme[LACKS] == pytest.approx([0, 0.7, 0.3], abs=0.04)
    assert genre[LACKS, ACCEPTED] == 0


def test_answer_models_by_name(demo):
    assert resolve_answer_model("skip:0.3", demo).is_exact
    assert resolve_answer_model("wrong:0.2", demo).rates.mean(axis=0) == pytest.approx([0.2, 0.8, 1], abs=0.03)
    with pytest.raises(MtamcrError, match="12 attributes"):
        resolve_answer_model(UNEVEN, demo)
