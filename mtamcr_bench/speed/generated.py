"""A dataset shaped like Yelp at any size: local users, a few near-universal attributes, and many rare ones."""

import numpy as np

from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.data.dataset import SPLITS, Dataset

YELP_USERS = 27_675
YELP_ITEMS = 70_311
YELP_PAIRS = 422_638
SPLIT_SHARES = (0.425, 0.05, 0.025, 0.5)
# For each type of attribute: how many values it has, and how many of them are drawn for an item.
TYPES = ((5, 1), (4, 1), (360, 4))
N_CITIES = 220


def generate_dataset(scale: float) -> Dataset:
    random = np.random.default_rng(0)
    n_users, n_items, n_pairs = (max(round(size * scale), 1) for size in (YELP_USERS, YELP_ITEMS, YELP_PAIRS))

    def sample_skewed(count: int, power: float) -> np.ndarray:
        return random.random(count) ** power

    city = np.sort((N_CITIES * sample_skewed(n_items, 4)).astype(np.int64))
    columns = [city]
    types = [0] * N_CITIES
    for type_id, (n_values, draws) in enumerate(TYPES, start=1):
        columns += [len(types) + (n_values * sample_skewed(n_items, 5)).astype(np.int64) for _ in range(draws)]
        types += [type_id] * n_values
    edges = np.column_stack([np.tile(np.arange(n_items), len(columns)), np.concatenate(columns)])

    users = random.integers(n_users, size=n_pairs)
    user_cities = random.choice(city, n_users)[users]
    first = np.searchsorted(city, user_cities)
    last = np.searchsorted(city, user_cities, side="right")
    items = first + ((last - first) * sample_skewed(n_pairs, 3)).astype(np.int64)
    pairs = np.column_stack(np.divmod(np.unique(users * n_items + items), n_items))
    split_of = random.choice(len(SPLITS), len(pairs), p=SPLIT_SHARES)
    return Dataset(
        name=f"generated:{scale:g}",
        n_users=n_users,
        catalogue=Catalogue(n_items, len(types), edges),
        splits={name: pairs[split_of == index] for index, name in enumerate(SPLITS)},
        attribute_types=np.array(list(enumerate(types))),
    )
