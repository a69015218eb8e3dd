"""Several tables of items, variants, and the fields kept for display."""

import io

import numpy as np
import pandas as pd
import pytest
from imported_tables import get_attributes, get_pairs, get_variants

from mtamcr_env import MtamcrError
from mtamcr_env.importing import import_dataset

PRODUCTS = "id,name,brand_id,url\n1,Tee,2,/tee\n2,Cap,1,https://other.example/cap\n3,Hat,9,\n"
VARIANTS = "product_id,sku,colour,price\n1,T-R,red,$5\n1,T-B,blue,$20\n2,C-R,red,$7.50\n8,X,red,$1\n"


@pytest.fixture
def import_tables(tmp_path):
    def call(options=None, **tables):
        for name, text in tables.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return import_dataset(items=[tmp_path / f"{name}.csv" for name in tables], **options or {})

    return call


def test_products_variants_lookups_and_stock(import_tables):
    log = pd.read_csv(io.StringIO("user,sku\nann,T-R\nann,C-R\nbob,T-B\nbob,C-R\n"))
    result = import_tables(
        {"interactions": log, "id_column": "product_id", "base_url": "https://shop.example", "cuts": {"price": [10]}},
        products=PRODUCTS,
        variants=VARIANTS,
        brands="id,name,country\n1,Norvik,Norway\n2,Telmar,Spain\n",
        stock="sku,stock\nT-R,0\nT-B,4\n",
    )
    assert get_variants(result) == {
        "1": [
            ["brand: Telmar", "colour: red", "country: Spain", "price: under $10"],
            ["brand: Telmar", "colour: blue", "country: Spain", "price: $10 or more"],
        ],
        "2": [["brand: Norvik", "colour: red", "country: Norway", "price: under $10"]],
    }
    assert get_pairs(result) == [("ann", "1"), ("ann", "2"), ("bob", "1"), ("bob", "2")]
    dataset = result.dataset
    variants = dataset.variants
    assert dataset.names.items == ["Tee", "Cap"]
    assert variants.keys == ["T-R", "T-B", "C-R"]
    assert variants.available.tolist() == [False, True, True]
    assert variants.links == ["https://shop.example/tee", "https://shop.example/tee", "https://other.example/cap"]
    assert (variants.prices.tolist(), variants.price_unit) == ([5, 20, 7.5], ("$", ""))
    assert variants.numbers[dataset.names.types.index("price")].values.tolist() == [5, 20, 7.5]
    assert dataset.attribute_bounds[-2:].tolist() == [[10, np.inf], [-np.inf, 10]]
    assert result.report.dropped["cells of 'brand_id' that brands.csv lacks"] == 1
    assert result.report.dropped["rows of variants.csv for an item that is not in the catalogue"] == 1


def test_tables_with_the_same_header_are_concatenated(import_tables):
    result = import_tables(first="id,name,colour\n1,Tee,red\n", second="id,name,colour\n2,Cap,blue\n")
    assert get_attributes(result) == {"1": {"colour: red"}, "2": {"colour: blue"}}


def test_a_filter_removes_an_item_only_from_a_table_that_lists_items(import_tables):
    result = import_tables(
        {"where": "relevance>0.5", "ignore": "relevance"},
        films="id,name,genre\n1,A,war\n2,B,noir\n3,C,war\n",
        tags="id,tag,relevance\n1,slow,0.9\n1,witty,0.1\n2,slow,0.2\n",
        status="id,published\n3,false\n1,true\n",
    )
    assert get_attributes(result) == {"1": {"genre: war", "tag: slow"}, "2": {"genre: noir"}}


def test_a_group_column_makes_variants_that_inherit_from_their_parent(import_text):
    items = "sku,style,name,colour,fit\nT,,Tee,,slim\nT-R,T,Red tee,red,\nT-B,T,Blue tee,blue,wide\nC,,Cap,red,\n"
    result = import_text(items, group_column="style")
    assert get_variants(result) == {
        "C": [["colour: red"]],
        "T": [["colour: red", "fit: slim"], ["colour: blue", "fit: wide"]],
    }
    assert result.dataset.names.items == ["Cap", "Tee"]


def test_a_log_of_skus_keeps_variants_under_their_product(import_text):
    items = "product_id,sku,name,colour\n1,a,Tee,red\n1,b,Tee,blue\n2,c,Cap,red\n"
    result = import_text(items, "user,sku\nu,a\nu,c\nv,b\nv,c\n")
    assert get_variants(result) == {"1": [["colour: red"], ["colour: blue"]], "2": [["colour: red"]]}
    assert get_pairs(result) == [("u", "1"), ("u", "2"), ("v", "1"), ("v", "2")]


def test_one_varying_column_is_a_list_and_not_variants(import_text):
    result = import_text("id,name,tag\n1,Tee,warm\n1,Tee,light\n")
    assert get_variants(result) == {"1": [["tag: light", "tag: warm"]]}


def test_an_ignored_price_is_still_displayed(import_text):
    dataset = import_text("id,colour,price\n1,red,4.5\n2,blue,ask us\n", ignore="price").dataset
    assert dataset.names.types == ["colour"]
    np.testing.assert_equal(dataset.variants.prices, [4.5, np.nan])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("brand_id,brand\n1,a\n1,b\n", "row 3, '1': this key repeats"),
        ("shade,code\nred,1\n", "other.csv has no id column"),
    ],
)
def test_tables_that_cannot_be_joined(import_tables, table, message):
    with pytest.raises(MtamcrError, match=message):
        import_tables(products=PRODUCTS, other=table)
