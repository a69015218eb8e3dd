"""Select the next turn of a conversation by type: the most informative question, or a list."""

import re
from collections import Counter
from itertools import takewhile

import numpy as np

from mtamcr_env.data.catalogue import build_incidence_matrix
from mtamcr_env.finder.gains import compute_choice_gain, select_values
from mtamcr_env.finder.index import VariantIndex
from mtamcr_env.finder.ranges import make_range_conditions, select_cuts
from mtamcr_env.finder.ranking import Ranking
from mtamcr_env.finder.transcript import Proposal, Transcript
from mtamcr_env.inference.particles import sample_with_leaders
from mtamcr_env.rules.settings import Rules

MAX_VALUES = 11
MIN_RANGES = 5
MAX_RANGES = 9
VARIANTS_PER_RANGE = 10  # finer ranges would shorten no list
MAX_QUESTIONS_PER_TYPE = 3
PARTICLE_COUNT = 2048
LIST_PROBABILITY = 0.3  # a list that holds the target with this probability is shown
MIN_GAIN = 0.15  # nats; a weaker question is not worth a turn
REPEAT_DISCOUNT = 0.9  # on the gain of a type that the shopper has already spoken about
PRODUCT_TYPE_BONUS = 1.5  # a shopper expects to be asked what kind of product first, and can always answer
SKIPS_BEFORE_LIST = 2
SIZES = ("xxs", "xs", "x-small", "s", "small", "m", "medium", "l", "large", "xl", "xlarge", "x-large", "xxl", "xxxl")


def sort_values(labels: dict[int, str]) -> list[int]:
    """The keys of `labels`: clothing sizes in order, then values that start with a number, then the rest as given."""

    def compute_sort_key(attribute: int) -> tuple[int, float]:
        label = labels[attribute].lower()
        if label in SIZES:
            return 0, SIZES.index(label)
        number = re.match(r"\d+(\.\d+)?", label)
        return (1, float(number[0])) if number else (2, 0)

    return sorted(labels, key=compute_sort_key)


def compute_variant_entropies(index: VariantIndex) -> np.ndarray | None:
    """The entropy of each type among the variants of one item, if all its values there were equally likely.

    Returns:
        Nats, float32 of shape (n_items, n_types), or None if every item has one variant.
    """
    dataset = index.dataset
    if index.variant_count == dataset.n_items:
        return None
    pairs = np.column_stack([np.arange(dataset.n_attributes), index.attribute_types])
    membership = build_incidence_matrix(pairs, (dataset.n_attributes, len(index.type_names)))
    item_counts = (dataset.catalogue.matrix @ membership).toarray()
    first_variant_counts = (index.variants.matrix[index.variants.starts[:-1]] @ membership).toarray()
    return np.log(np.maximum(item_counts, 1) / np.maximum(first_variant_counts, 1), dtype=np.float32)


def is_list_due(transcript: Transcript) -> bool:
    """Whether skips call for a list: after `SKIPS_BEFORE_LIST` in a row, and then after each further one."""
    questions = [step for proposal, step in transcript.answers if proposal.kind != "list"]
    streak = sum(1 for _ in takewhile(lambda step: step.is_skip, reversed(questions)))
    return streak >= SKIPS_BEFORE_LIST and transcript.steps[-1].is_skip


class TypePolicy:
    """Chooses the type and the values of a question by their information gain.

    Args:
        index: The catalogue version.
        rules: `max_items` and `max_turns` apply.
        rates: `AnswerModel.rates` by type, of shape (len(index.type_names), 3).
    """

    def __init__(self, index: VariantIndex, rules: Rules, rates: np.ndarray) -> None:
        self.index = index
        self.rules = rules
        self.rates = rates
        numbers = index.variants.numbers
        self._distinct_numbers = {type_id: np.unique(numbers[type_id].values) for type_id in numbers}
        self._is_categorical = ~np.isin(index.attribute_types, list(numbers))
        self._variant_entropies = compute_variant_entropies(index)

    def warm_up(self) -> None:
        """Compile or load the kernels of a question, which a small catalogue may first need much later."""
        rows = np.zeros(1, np.int64)
        self._select_by_gain(Transcript(None, True, []), rows, np.ones(1))
        compute_choice_gain(rows, np.ones(1), 1, self.rates[0])

    def select_question(self, transcript: Transcript, ranking: Ranking) -> Proposal | None:
        """The next question, or None if a list is better."""
        max_items = self.rules.max_items
        if len(transcript.answers) + 1 >= self.rules.max_turns or is_list_due(transcript):
            return None
        if ranking.candidate_count <= max_items and not ranking.is_contradicted:
            return None
        if ranking.is_contradicted and any(constraint.is_stated for constraint in transcript.steps[-1].constraints):
            return None  # the nearest items show why the text matches nothing
        if sum(probability for _, probability in ranking.rank_items(max_items)) >= LIST_PROBABILITY:
            return None
        rows = ranking.rows
        mass = ranking.probabilities
        if len(rows) > PARTICLE_COUNT:
            positions, importance_weights = sample_with_leaders(mass, max_items, PARTICLE_COUNT)
            rows = rows[positions]
            mass = mass[positions] * importance_weights
            mass /= mass.sum()
        return self._select_by_gain(transcript, rows, mass)

    def _compute_restrictions(self, transcript: Transcript) -> tuple[np.ndarray, np.ndarray]:
        """The factor on the gain of each type, and the mask of the attributes that may be offered."""
        index = self.index
        factors = np.where(index.is_product_type, PRODUCT_TYPE_BONUS, 1.0)
        askable = self._is_categorical.copy()
        question_counts: Counter[int] = Counter()
        for constraint in transcript.constraints.values():
            if (type_id := index.type_ids.get(constraint.type)) is None:
                continue
            question_counts[type_id] += 1
            is_settled = index.is_single_valued[type_id] and not constraint.allows_other
            is_settled = is_settled and type_id not in self._distinct_numbers
            is_closed = is_settled or constraint.is_no_preference or question_counts[type_id] >= MAX_QUESTIONS_PER_TYPE
            factors[type_id] = 0 if is_closed else min(factors[type_id], REPEAT_DISCOUNT)
            for condition in constraint.accepted + constraint.rejected:
                if condition.kind == "attribute" and condition.name in index.attribute_ids:
                    askable[index.attribute_ids[condition.name]] = False
        return factors, askable

    def _select_by_gain(self, transcript: Transcript, rows: np.ndarray, mass: np.ndarray) -> Proposal | None:
        index = self.index
        factors, askable = self._compute_restrictions(transcript)
        matrix = index.variants.matrix
        values = np.full((len(factors), MAX_VALUES), -1)
        gains = select_values(
            matrix.indptr, matrix.indices, index.attribute_types, askable, rows, mass, self.rates, values
        )
        cuts = {}
        for type_id in self._distinct_numbers:
            if factors[type_id]:
                cuts[type_id], gains[type_id] = self._select_ranges(type_id, rows, mass)
        if self._variant_entropies is not None:  # a size that every product comes in identifies none of them
            gains -= mass @ self._variant_entropies[index.variants.items[rows]]
        gains *= factors
        best = int(gains.argmax())
        if gains[best] < MIN_GAIN:
            return None
        first_free_id = index.dataset.n_attributes
        if best in cuts:
            unit = index.variants.numbers[best].unit
            choices = make_range_conditions(index.type_names[best], cuts[best], self._distinct_numbers[best], unit)
            ids = list(range(first_free_id + 1, first_free_id + 1 + len(choices)))
        else:
            conditions = {value: index.make_attribute_condition(value) for value in values[best].tolist() if value >= 0}
            ids = sort_values({value: condition.label for value, condition in conditions.items()})
            choices = [conditions[value] for value in ids]
        return Proposal("type", tuple(choices), (*ids, first_free_id))

    def _select_ranges(self, type_id: int, rows: np.ndarray, mass: np.ndarray) -> tuple[list[float], float]:
        """The cuts of a numeric type, and the gain of asking for their ranges."""
        values = self.index.get_numbers(type_id)[rows]
        has_value = ~np.isnan(values)
        effective_count = 1 / (mass @ mass)
        range_count = min(max(round(effective_count / VARIANTS_PER_RANGE), MIN_RANGES), MAX_RANGES)
        if not has_value.any() or not (cuts := select_cuts(values[has_value], mass[has_value], range_count)):
            return [], 0.0
        signatures = (1 << np.searchsorted(cuts, values, "right")) * has_value
        return cuts, mass[has_value].sum() * compute_choice_gain(signatures, mass, len(cuts) + 1, self.rates[type_id])
