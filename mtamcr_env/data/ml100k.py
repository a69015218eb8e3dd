"""MovieLens-100K with the film metadata of the ClayRS project, built through the importer."""

import io
from dataclasses import replace

import pandas as pd

from mtamcr_env.data.dataset import Dataset
from mtamcr_env.data.download import download_sources
from mtamcr_env.importing import import_dataset

MIN_RATING = 4
ACTORS_PER_FILM = 5  # the top of the billing order, whom people remember
MIN_FILMS_PER_ATTRIBUTE = 5  # a rarer opening attribute would end the conversation at once


def _build_film_table(films: pd.DataFrame) -> pd.DataFrame:
    films = films[films["title"] != ""]
    titles = films["title"] + " (" + films["year"] + ")"
    return pd.DataFrame(
        {
            "item_id": films["movielens_id"],
            # MovieLens lists some films under two ids.
            "title": titles.mask(titles.duplicated(), titles + " #" + films["movielens_id"]),
            "genre": films["genres"].str.split(", "),
            "director": films["directors"].str.split(", "),
            "actor": films["cast"].str.split(", ").str[:ACTORS_PER_FILM],
            "decade": films["year"].str[:3] + "0s",
        }
    )


def build_ml100k() -> Dataset:
    contents = download_sources("ml-100k")
    dataset = import_dataset(
        items=_build_film_table(pd.read_json(io.BytesIO(contents["items"]), dtype=False)),
        interactions=pd.read_csv(io.BytesIO(contents["ratings"])),
        attributes=["genre", "director", "actor", "decade"],
        min_rating=MIN_RATING,
        min_attribute=MIN_FILMS_PER_ATTRIBUTE,
    ).dataset
    return replace(
        dataset,
        name="ml-100k",
        source="MovieLens-100K (GroupLens), with film metadata from the GitHub repository swapUniba/ClayRS",
        notes=["The metadata was matched automatically, and a few films carry another film's."],
    )
