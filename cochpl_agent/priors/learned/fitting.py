"""Train the prior's network: a softmax of the target among the items with a random opening attribute."""

from typing import Any

import numpy as np
import torch
from tqdm import trange

from cochpl_agent.arrays import add_key_prefix
from cochpl_agent.priors.cache import Pretrained, load_or_pretrain
from cochpl_agent.priors.learned.examples import Examples, draw_examples
from cochpl_agent.priors.learned.features import FEATURE_COUNT
from cochpl_agent.priors.learned.pairs import has_exchangeable_splits, reshuffle_splits
from cochpl_agent.priors.learned.statistics import compute_item_vectors
from cochpl_agent.priors.settings import PriorSettings
from cochpl_agent.tensors import get_module_arrays, limit_torch_threads, seed_torch
from mtamcr_env.data.dataset import Dataset

BATCH_SIZE = 64
RECIPE = ("refit", "folds", "passes", "examples", "negatives", "stranger_share", "rank", "hidden", "epochs")


def compute_loss(network: torch.nn.Module, features: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """The cross-entropy of the targets, which are at position 0."""
    return -(network(features)[..., 0] + offsets).log_softmax(dim=1)[:, 0].mean()


def train_network(examples: dict[str, Examples], settings: PriorSettings, progress: bool) -> Pretrained:
    """The network's arrays, which take raw features. The features of `examples` are standardised in place."""
    tensors = {split: [torch.from_numpy(array) for array in part] for split, part in examples.items()}
    features, offsets = tensors["train"]
    sample = features[:: 1 + len(features) // 4000, :4].flatten(0, 1)
    mean = sample.mean(dim=0)
    deviation = sample.std(dim=0) + 0.01
    for split_features, _ in tensors.values():
        split_features.sub_(mean).div_(deviation)
    first = torch.nn.Linear(FEATURE_COUNT, settings.hidden)
    second = torch.nn.Linear(settings.hidden, settings.hidden // 2)
    last = torch.nn.Linear(settings.hidden // 2, 1)
    network = torch.nn.Sequential(first, torch.nn.ReLU(inplace=True), second, torch.nn.ReLU(inplace=True), last)
    learning_rate, weight_decay = settings.get_prior_optimizer()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=weight_decay, fused=True)
    update_count = settings.epochs * -(-len(features) // BATCH_SIZE)
    updates_done = 0
    curves: list[dict[str, Any]] = []
    for epoch in trange(
        1, settings.epochs + 1, desc="Prior", unit=" epochs", leave=False, disable=not progress or None
    ):
        total_loss = 0.0
        for batch in torch.randperm(len(features)).split(BATCH_SIZE):
            optimizer.param_groups[0]["lr"] = learning_rate * (1 - updates_done / update_count)
            loss = compute_loss(network, features.index_select(0, batch), offsets[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.item() * len(batch)
            updates_done += 1
        curves.append({"epoch": epoch, "split": "train", "loss": total_loss / len(features)})
        if "valid" in tensors:
            with torch.no_grad():
                curves.append(
                    {"epoch": epoch, "split": "valid", "loss": compute_loss(network, *tensors["valid"]).item()}
                )
    with torch.no_grad():
        first.weight.div_(deviation)
        first.bias.sub_(first.weight @ mean)
    return Pretrained(add_key_prefix("network", get_module_arrays(network)), {"updates": update_count}, curves)


def pretrain_learned_prior(dataset: Dataset, settings: PriorSettings, seed: int, progress: bool) -> Pretrained:
    """The arrays of a `LearnedPrior`, from the cache if they are there."""

    def pretrain() -> Pretrained:
        reshuffled = has_exchangeable_splits(dataset, settings)
        known = reshuffle_splits(dataset, settings) if reshuffled else dataset
        vectors = compute_item_vectors(known, settings.rank, seed)
        examples = draw_examples(known, settings, vectors, seed, progress)
        with limit_torch_threads(), seed_torch(seed), torch.enable_grad():
            result = train_network(examples, settings, progress)
        result.arrays.update(vectors=vectors, reshuffled=np.array(reshuffled))
        return result

    recipe = [seed, *settings.get_prior_optimizer(), *(getattr(settings, name) for name in RECIPE)]
    return load_or_pretrain("learned", dataset, recipe, pretrain)
