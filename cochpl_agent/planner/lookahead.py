"""Ask or recommend, and which questions: whichever leaves the fewest expected turns.

A cost is a probability times a number of turns, so the costs of the cells of an answer add up.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from cochpl_agent.planner.partition import Workspace, allocate_workspace, partition_particles
from mtamcr_env.compiled import float_kernel, noalloc_kernel
from mtamcr_env.inference.particles import Particles
from mtamcr_env.inference.questions import select_chain
from mtamcr_env.metrics import hdcg

# A rollout tries both options only where the best list holds a share of the belief between these.
MIN_LIST_SHARE, MAX_LIST_SHARE = 0.15, 0.75
DEFAULT_LIST_SHARE = 0.4  # where it tries one option, it lists above this share
MAX_FORKS = 3  # on one path of a rollout
EXPONENT_COUNT = 3  # chains are built for the belief to the powers 1, 1/2 and 0; at 0 they aim at cells of equal size
SEARCH_GROWTH = 1.5  # each spare turn is assumed to search this many times more items


class PlanningParameters(NamedTuple):
    """`hdcg_penalty` is the further cost of a hit by the turns left and its rank; row 0 is that of a failure."""

    max_attributes: int
    max_items: int
    turns_left: int
    question_sets: int
    failure_cost: float
    turns_per_doubling: float
    hdcg_penalty: np.ndarray


@cache
def compute_hdcg_penalty(max_turns: int, max_items: int, hdcg_weight: float) -> np.ndarray:
    """`hdcg_weight` times the hDCG that is lost, with shape (max_turns + 1, max_items)."""
    turn = np.arange(max_turns + 1, 0, -1)[:, None]
    rank = np.arange(1, max_items + 1)
    return hdcg_weight * (1 - hdcg(turn, rank * (turn <= max_turns)))


@noalloc_kernel
def _compute_list_penalty(
    particles: Particles, parameters: PlanningParameters, members: np.ndarray, turns_left: int
) -> float:
    cost = 0.0
    for rank in range(min(len(members), parameters.max_items)):
        cost += particles.mass[members[rank]] * parameters.hdcg_penalty[turns_left, rank]
    return cost


@noalloc_kernel
def _compute_rollout_cost(
    particles: Particles,
    parameters: PlanningParameters,
    workspace: Workspace,
    members: np.ndarray,
    turns_left: int,
    forks_left: int,
) -> float:
    """The cost of finding the target among `members`, likeliest first, with greedy chains and the better option."""
    total = listed = 0.0
    for rank in range(len(members)):
        total += particles.mass[members[rank]]
        if rank < parameters.max_items:
            listed = total
    list_penalty = _compute_list_penalty(particles, parameters, members, turns_left)
    if len(members) <= parameters.max_items:
        return total + list_penalty
    if turns_left == 1:
        return total + list_penalty + (parameters.failure_cost + parameters.hdcg_penalty[0, 0]) * (total - listed)
    forks = forks_left > 0 and MIN_LIST_SHARE * total < listed < MAX_LIST_SHARE * total
    forks_left -= forks
    best = np.inf
    if forks or listed < DEFAULT_LIST_SHARE * total:
        link_count, cell_count = partition_particles(particles, members, particles.mass, 0, workspace, turns_left)
        if link_count:
            best = 0.0
            bounds = workspace.bounds[turns_left]
            for cell in range(cell_count):
                cell_members = workspace.cells[turns_left, bounds[cell] : bounds[cell + 1]]
                best += _compute_rollout_cost(
                    particles, parameters, workspace, cell_members, turns_left - 1, forks_left
                )
    # The unlisted items need at least one more turn, so a list is played out only if it could win.
    lower_bound = list_penalty + (total - listed) * (1 + parameters.hdcg_penalty[turns_left - 1, 0])
    if (forks or best == np.inf) and lower_bound < best:
        unlisted = members[parameters.max_items :]
        best = min(
            best,
            list_penalty
            + _compute_rollout_cost(particles, parameters, workspace, unlisted, turns_left - 1, forks_left),
        )
    return total + best


@float_kernel
def _select_chain_by_rollout(particles: Particles, parameters: PlanningParameters, workspace: Workspace) -> np.ndarray:
    members = np.empty(len(particles.mass), np.uint32)
    listed = 0.0
    for particle in range(len(members)):
        members[particle] = particle
        listed += particles.mass[particle] * (particle < parameters.max_items)
    turns_left = parameters.turns_left
    best_chain = np.empty(0, np.int64)
    best = np.inf
    if listed > MIN_LIST_SHARE / 3 or turns_left <= 4:
        unlisted = members[parameters.max_items :]
        best = _compute_list_penalty(particles, parameters, members, turns_left)
        best += _compute_rollout_cost(particles, parameters, workspace, unlisted, turns_left - 1, MAX_FORKS)
    min_cost = 1 + parameters.hdcg_penalty[turns_left - 1, 0]  # that of a hit in the next turn
    if best <= min_cost:
        return best_chain
    is_tried = np.zeros((parameters.question_sets, len(particles.attributes)), np.bool_)
    tried_lengths = np.zeros(parameters.question_sets, np.int64)
    weights = np.empty(len(members))
    for attempt in range(parameters.question_sets):
        first_rank, exponent_index = divmod(attempt, EXPONENT_COUNT)
        for particle in range(len(members)):
            mass = particles.mass[particle]
            weights[particle] = mass if exponent_index == 0 else np.sqrt(mass) if exponent_index == 1 else 1.0
        link_count, cell_count = partition_particles(particles, members, weights, first_rank, workspace, turns_left)
        chain = workspace.chain[:link_count].copy()
        is_repeat = not link_count
        for earlier in range(attempt):
            is_same = tried_lengths[earlier] == link_count
            for question in chain:
                is_same &= is_tried[earlier, question]
            is_repeat |= is_same
        if is_repeat:
            continue
        tried_lengths[attempt] = link_count
        for question in chain:
            is_tried[attempt, question] = True
        # `cost` counts the cells that are not yet played out at their minimum, so a worse chain is dropped early.
        cost = 0.0
        for particle in range(len(members)):
            cost += min_cost * particles.mass[particle]
        bounds = workspace.bounds[turns_left]
        for cell in range(cell_count):
            if cost < best:
                cell_members = workspace.cells[turns_left, bounds[cell] : bounds[cell + 1]]
                cost += _compute_rollout_cost(particles, parameters, workspace, cell_members, turns_left - 1, MAX_FORKS)
                for particle in cell_members:
                    cost -= min_cost * particles.mass[particle]
        if cost < best - 1e-9:
            best = cost
            best_chain = chain
    return best_chain


def plan_by_rollout(particles: Particles, parameters: PlanningParameters) -> np.ndarray:
    """The questions to ask a user who never errs, or none if a list is better."""
    workspace = allocate_workspace(particles, parameters.max_attributes, parameters.turns_left)
    return _select_chain_by_rollout(particles, parameters, workspace)


@float_kernel
def _estimate_cost(parameters: PlanningParameters, mass: np.ndarray, importance_weights: np.ndarray) -> float:
    """The cost after this turn, estimated from how many lists deep each item lies."""
    turns_after = parameters.turns_left - 1
    reach = turns_after * SEARCH_GROWTH ** (turns_after - 1)
    keys = np.empty(len(mass))
    for particle in range(len(mass)):
        keys[particle] = -mass[particle] / importance_weights[particle]
    cost = items_ahead = 0.0
    order = np.argsort(keys)
    for rank in range(len(order)):
        particle = order[rank]
        depth = 1 + np.floor((items_ahead + (importance_weights[particle] - 1) / 2) / parameters.max_items)
        items_ahead += importance_weights[particle]
        turns = min(depth, 1 + parameters.turns_per_doubling * np.log2(depth), turns_after)
        failure = 0.0 if depth <= turns_after else 1.0 if turns_after == 1 else 1 / (1 + (reach / depth) ** 2)
        cost += mass[particle] * (turns + parameters.failure_cost * failure)
    return cost


@float_kernel
def plan_by_estimate(particles: Particles, parameters: PlanningParameters, rates: np.ndarray) -> np.ndarray:
    """The questions to ask, or none if a list is better, looking one turn ahead. `rates` is `AnswerModel.rates`."""
    listed = parameters.max_items
    best = _estimate_cost(parameters, particles.mass[listed:], particles.importance_weights[listed:])
    best_chain = np.empty(0, np.int64)
    for first_rank in range(-(-parameters.question_sets // EXPONENT_COUNT)):
        if best <= 1:
            break
        chain, joint = select_chain(particles, parameters.max_attributes, rates, first_rank)
        cost = 0.0
        for outcome in range(len(joint)):
            cost += _estimate_cost(parameters, joint[outcome], particles.importance_weights)
        if len(chain) and cost < best:
            best = cost
            best_chain = chain
    return best_chain
