"""An invented film catalogue whose attributes and viewers follow hidden styles."""

from itertools import product

import numpy as np

from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.data.dataset import SPLITS, Dataset, Names

# type: (values that each film has, the values)
VOCABULARY = {
    "genre": (2, "comedy drama thriller horror romance western musical fantasy documentary noir war mystery"),
    "mood": (1, "bleak cosy tense dreamy playful solemn uplifting eerie"),
    "setting": (1, "city desert island forest village ocean mountains suburb space prison school arctic"),
    "decade": (1, "1950s 1960s 1970s 1980s 1990s 2000s 2010s 2020s"),
    "language": (1, "English French Japanese Spanish Korean Hindi Italian Swedish"),
    "theme": (
        2,
        "revenge friendship heist family survival betrayal sport music travel cooking politics robots ghosts "
        "spies childhood justice exile fame memory faith",
    ),
}
ADJECTIVES = (
    "Silent Broken Golden Last Hidden Crimson Distant Hollow Burning Frozen Wandering Painted Restless Secret "
    "Bitter Gentle Midnight Paper Iron Velvet Forgotten Electric Crooked Pale Wild Sleeping Second Borrowed "
    "Endless Little Glass Stolen Northern Drowned Patient Scarlet Lucky Empty Copper Winter"
)
NOUNS = (
    "River Garden Mirror Harbour Letter Orchard Engine Lantern Bridge Season Stranger Compass Tower Meadow "
    "Signal Voyage Promise Shadow Station Crown Island Kitchen Witness Carnival Frontier Violin Window Tide "
    "Archive Sparrow Highway Ladder Summer Circus Canyon Daughter Parade Anchor Theatre Map Storm Clock Valley "
    "Thief Well Postcard Horizon Wolf Staircase Choir"
)
N_STYLES = 16
N_USERS = 600
FILMS_PER_USER = 40
SPLIT_ENDS = (24, 30, 33)  # of each user's films


def _sample_columns(random: np.random.RandomState, logits: np.ndarray, count: int) -> np.ndarray:
    """`count` different columns of each row, with probabilities that follow the row's softmax."""
    return np.argsort(-(logits + random.gumbel(size=logits.shape)), axis=1, kind="stable")[:, :count]


def build_demo(seed: int = 0) -> Dataset:
    # RandomState's stream is frozen across NumPy releases, so stored runs keep matching this dataset.
    random = np.random.RandomState(seed)
    titles = [f"The {adjective} {noun}" for adjective, noun in product(ADJECTIVES.split(), NOUNS.split())]
    style = random.randint(N_STYLES, size=len(titles))
    attributes: list[str] = []
    types = []
    columns = []
    for type_id, (count, words) in enumerate(VOCABULARY.values()):
        values = words.split()
        style_logits = 1.3 * random.normal(size=(N_STYLES, len(values)))
        columns.append(len(attributes) + _sample_columns(random, style_logits[style], count))
        types += [(len(attributes) + offset, type_id) for offset in range(len(values))]
        attributes += values
    item_attributes = np.hstack(columns)
    edges = np.column_stack([np.repeat(np.arange(len(titles)), item_attributes.shape[1]), item_attributes.ravel()])

    user_preferences = 1.5 * random.normal(size=(N_USERS, N_STYLES))
    item_logits = user_preferences[:, style] + 0.8 * random.normal(size=len(titles))
    watched = np.array([random.permutation(row) for row in _sample_columns(random, item_logits, FILMS_PER_USER)])
    splits = {
        name: np.column_stack([np.repeat(np.arange(N_USERS), part.shape[1]), part.ravel()])
        for name, part in zip(SPLITS, np.split(watched, SPLIT_ENDS, axis=1), strict=True)
    }
    return Dataset(
        name="demo",
        n_users=N_USERS,
        catalogue=Catalogue(len(titles), len(attributes), edges),
        splits=splits,
        attribute_types=np.array(types),
        names=Names(items=titles, attributes=attributes, types=list(VOCABULARY)),
        source=f"Invented films and viewers, generated from seed {seed}",
    )
