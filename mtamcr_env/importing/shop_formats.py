"""The product exports of Shopify, WooCommerce, Magento and Google Merchant Center.

A format lists the columns that a shopper can be asked about, and all others are left out. Its `derive_columns`
computes `_STANDARD_COLUMNS` and any attribute column that needs cleaning.
"""

import html
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import pandas as pd

from mtamcr_env.importing.cells import find_first_indices
from mtamcr_env.importing.columns import Column, expand_columns, is_option_column
from mtamcr_env.importing.headers import format_type_name, is_listed
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.tables import Table

type DerivedColumns = dict[str, pd.Series]
_STANDARD_COLUMNS = ("id", "group", "name", "sku", "price", "image", "link", "available", "published")


@dataclass(frozen=True)
class ShopFormat:
    """Patterns are regular expressions that match a whole lower-case name, with spaces for underscores.

    Attributes:
        title: The name in the report.
        signature: The header has one name of each group. No row lacks a value in the first group's column.
        attributes: Pattern of a column -> name of its attribute type, which may refer to the pattern's groups.
        separators: Pattern of a type -> pattern between the values of a cell, "" for none. The first match counts.
        derive_columns: See the module's docstring. A name that starts with "alias" holds further ids for a log.
        ignored_types: Pattern of the option names and packed keys that are left out.
        has_product_columns: Whether `attributes` describe the product, even on the row of a variant.
    """

    title: str
    signature: tuple[tuple[str, ...], ...]
    attributes: Mapping[str, str]
    separators: Mapping[str, str]
    derive_columns: Callable[[Table], DerivedColumns]
    ignored_types: str = ""
    has_product_columns: bool = False

    def add_standard_columns(self, table: Table, options: ImportOptions) -> None:
        derived = self.derive_columns(table)
        for role in ("name", "price", "image", "link"):
            if (given := getattr(options, f"{role}_column")) and table.find_index(given) is not None:
                derived[role] = table.get_text(given)
        table.roles = {}
        for name, values in derived.items():
            is_role = name in _STANDARD_COLUMNS or name.startswith("alias")
            if not is_role and (original := table.find_index(name)) is not None:
                del table.columns[original]
            table.add_column(name, values.map(html.unescape) if name == "name" else values, name if is_role else "")

    def build_columns(self, table: Table, options: ImportOptions) -> list[Column]:
        """The price, the options, the `attributes`, and any further column that `options` names."""
        owners = np.arange(len(table.rows), dtype=np.int32)
        columns = [Column("price", table["price"], owners)]
        other_count = 0
        for cells in (cells for index, cells in table.columns.items() if index not in table.roles.values()):
            column = Column(format_type_name(cells.column), cells, owners, "lenient")
            matches = ((re.fullmatch(pattern, column.name), template) for pattern, template in self.attributes.items())
            name = next((match.expand(template) for match, template in matches if match), None)
            if is_option_column(column.name) or (not name and column.name != "price" and column.is_requested(options)):
                columns.append(column)
            elif not name:
                other_count += 1
            elif not cells.find_blanks().all():
                if self.has_product_columns:
                    is_first = find_first_indices(table["id"].encode_text().codes) == owners
                    column = replace(column, owners=owners + len(owners))[is_first]
                columns.append(replace(column, name=name))
        table.report.count_drop(f"columns of {table.name} not asked about (--text COLUMN keeps one)", other_count)
        return [
            replace(
                column,
                kind="text" if re.search(r"\b(size|tag|category|brand)$", column.name) else column.kind,
                separator=next(value for key, value in self.separators.items() if re.fullmatch(key, column.name)),
            )
            for column in expand_columns(columns, options, table.report)
            if column.is_requested(options) or not re.fullmatch(self.ignored_types, column.name)
        ]


def _coalesce(first: pd.Series, second: pd.Series) -> pd.Series:
    return first.mask(first == "", second)


def _fill_groups(values: pd.Series, groups: pd.Series) -> pd.Series:
    """Give each blank value the first value of its group."""
    return _coalesce(values, values.mask(values == "").groupby(groups).transform("first").fillna(""))


def _format_nonblank(values: pd.Series, prefix: str, suffix: str = "") -> pd.Series:
    return (prefix + values + suffix).mask(values == "", "")


def _is_one_of(values: pd.Series, *words: str) -> pd.Series:
    return values.str.lower().isin(words)


def _select_price(regular: pd.Series, sale: pd.Series, start: pd.Series, end: pd.Series) -> pd.Series:
    """The sale price where there is one and its dates include today, and otherwise the regular price."""
    today = pd.Timestamp.now("UTC").normalize()
    first, last = (pd.to_datetime(dates, format="mixed", errors="coerce", utc=True) for dates in (start, end))
    is_active = ((start == "") | (first.dt.normalize() <= today)) & ((end == "") | (last >= today))
    return sale.where(is_active & sale.str.contains("[1-9]"), regular)


def _keep_category_names(categories: pd.Series) -> pd.Series:
    """Blank the cells that hold a taxonomy id, such as 2271 or aa-1-13, or no category."""
    return categories.mask(categories.str.fullmatch(r"\d+|[a-z]{2}(-\d+)+|gid://.*|Uncategorized"), "")


def _derive_shopify_columns(table: Table) -> DerivedColumns:
    get = table.get_text
    handles = get("handle", "url handle")
    first_images = _fill_groups(get("image src", "product image url"), handles).groupby(handles).transform("first")
    table.add_column("image", _coalesce(get("variant image", "variant image url"), first_images))
    is_image_row = (get("title") + get("option1 value") + get("variant price", "price")) == ""
    table.drop_rows(is_image_row.to_numpy(), "that only add an image")

    handles = get("handle", "url handle")
    titles = _fill_groups(get("title"), handles)
    options = (get("option1 value") + " / " + get("option2 value") + " / " + get("option3 value")).str.rstrip(" /")
    is_sold_out = (
        (get("variant inventory tracker", "inventory tracker") != "")
        & (pd.to_numeric(get("variant inventory qty", "inventory quantity"), errors="coerce") <= 0)
        & ~_is_one_of(get("variant inventory policy", "continue selling when out of stock"), "continue", "true")
    )
    is_hidden = _is_one_of(get("published", "published on online store"), "false", "0", "no")
    is_hidden |= ~_is_one_of(get("status"), "active", "")
    # Shops repeat the type and the vendor as tags, and apps prefix their own tags with an underscore.
    tags = [
        ",".join(tag for tag in map(str.strip, cell.split(",")) if tag.lower() not in known and not tag.startswith("_"))
        for cell, *known in zip(get("tags"), get("type").str.lower(), get("vendor").str.lower(), strict=True)
    ]
    return {
        "id": handles,
        "name": titles,
        "sku": get("variant sku", "sku").str.removeprefix("'"),
        "alias with options": titles + " - " + options,  # the `Lineitem name` of an order
        "alias": titles,
        "price": get("variant price", "price"),
        "image": get("image"),
        "link": "products/" + handles,
        "available": ~is_sold_out,
        "published": ~is_hidden.groupby(handles).transform("any"),
        "tags": pd.Series(tags, dtype="str"),
        "product category": _keep_category_names(get("product category", "standardized product type")),
    }


def _derive_woocommerce_columns(table: Table) -> DerivedColumns:
    get = table.get_text
    skus = get("sku").str.removeprefix("'")
    ids = _coalesce(_coalesce(get("id"), skus), get("name"))
    # A parent is named by its SKU, or as id:100.
    id_of_sku = {sku: key for sku, key in zip(skus, ids, strict=True) if sku}
    parents = get("parent").map(lambda parent: id_of_sku.get(parent, parent.removeprefix("id:")))
    is_variation = get("type").str.contains("variation", case=False)
    sale_dates = (get("date sale price starts"), get("date sale price ends"))
    # An attribute that the product page hides is internal, unless it may select a variation.
    is_simple = ~get("type").str.contains("varia", case=False)
    visible_values = {
        name: get(name).mask(is_simple & (get(name.replace("value(s)", "visible")) == "0"), "")
        for name in map(str.lower, table.header)
        if name.endswith("value(s)")
    }
    return visible_values | {
        "id": ids,
        "group": parents.where(is_variation, ""),
        "name": get("name"),
        "sku": skus,
        "price": _select_price(get("regular price"), get("sale price"), *sale_dates),
        "image": get("images"),
        "link": _coalesce(get("external url"), _format_nonblank(get("id"), "?p=")).mask(is_variation, ""),
        "available": ~_is_one_of(get("in stock?"), "0", "false", "no"),
        "published": ~_is_one_of(get("published"), "0", "-1", "'-1", "2", "false", "no")
        & (is_variation | ~_is_one_of(get("visibility in catalog"), "hidden")),
        "categories": _keep_category_names(get("categories")),
    }


def _derive_magento_columns(table: Table) -> DerivedColumns:
    get = table.get_text
    preferred_first = get("sku").iloc[(get("store view code") != "").argsort(kind="stable")]
    table.drop_rows(preferred_first.duplicated().sort_index().to_numpy(), "for further store views")

    skus = get("sku")
    parent_of = {}
    options_of = {}
    for parent, variations in zip(skus, get("configurable variations"), strict=True):
        for child, options in re.findall(r"(?:^|\|)sku=([^,|]+)([^|]*)", variations):
            parent_of[child] = parent
            options_of[child] = options
    parents = skus.map(parent_of).fillna("").astype("str")
    is_hidden = _is_one_of(get("visibility"), "not visible individually", "1")
    packed = (get("additional attributes") + skus.map(options_of).fillna("").astype("str")).str.lstrip(",")
    # Attribute codes are global, so shops add the attribute set to tell them apart, as in style_bottom.
    set_names = "|".join(map(re.escape, ["general", *get("attribute set code").str.lower().unique()]))
    packed = packed.str.replace(rf"_(?:{set_names})s?=", "=", regex=True)
    # Yes/no attributes such as eco_collection become the values of one type.
    packed = packed.str.replace(r'(?<![^,])(\w+)="?No"?(,|$)', "", regex=True).str.replace(
        r'(?<![^,])(\w+)="?Yes"?(?=,|$)',
        lambda match: (
            "" if re.fullmatch(MAGENTO.ignored_types, name := format_type_name(match[1])) else f"feature={name}"
        ),
        regex=True,
    )
    images = get("base image", "image")
    sale_dates = (get("special price from date"), get("special price to date"))
    return {
        "id": skus,
        "group": parents,
        "name": get("name"),
        "sku": skus,
        "price": _select_price(get("price"), get("special price"), *sale_dates),
        "image": images.mask(images.str.startswith("/"), "media/catalog/product" + images).replace("no_selection", ""),
        "link": _format_nonblank(get("url key"), "", ".html").mask(is_hidden, ""),
        "available": (get("is in stock") != "0") | (get("manage stock") + get("use config manage stock") == "00"),
        "published": ~_is_one_of(get("product online"), "0", "2") & (~is_hidden | (parents != "")),
        "additional_attributes": packed.str.replace(r",+", ",", regex=True).str.strip(","),
        # Every path starts at the store's root category.
        "categories": get("categories").str.replace(r"(^|\||,(?! ))[^/,|]*", "/", regex=True),
    }


def _find_common_title(titles: pd.Series) -> str:
    """The words that the titles of a product's variants start with, or the first title."""
    shared = takewhile(lambda words: len(set(words)) == 1, zip(*map(str.split, titles), strict=False))
    return " ".join(words[0] for words in shared).rstrip(" -,|/:") or titles.iloc[0]


def _derive_google_columns(table: Table) -> DerivedColumns:
    get = table.get_text
    groups = get("item group id")
    titles = get("title")
    common_titles = titles[groups != ""].groupby(groups).transform(_find_common_title).reindex(titles.index)
    sale_dates = get("sale price effective date").str.partition("/")
    return {
        "id": get("id"),
        "group": groups,
        "name": _coalesce(get("item group title"), common_titles.fillna(titles)),
        "sku": get("id"),
        "price": _select_price(get("price"), get("sale price"), sale_dates[0], sale_dates[2]),
        "image": get("image link"),
        "link": get("link"),
        "available": ~get("availability").str.fullmatch(r"out.?of.?stock|discontinued", case=False),
        "published": get("pause").str.lower() != "all",
        # section:attribute:value, with commas between details
        "product_detail": get("product detail").str.replace(r"(^|,)[^:,]*:([^:,]+):", r"\1\2=", regex=True),
        "product_type": _coalesce(get("product type"), _keep_category_names(get("google product category"))),
    }


SHOPIFY = ShopFormat(
    title="Shopify products",
    signature=(("handle", "url handle"), ("variant price", "variant sku", "url handle")),
    attributes={
        "vendor": "brand",
        "(type|collection)": r"\1",
        "tags": "tag",
        "product category": "category",
        "google shopping / (gender|age group|condition)": r"\1",
        r"(.+) \(product\.metafields\.(?:shopify|custom|my fields)\..+\)": r"\1",
    },
    separators={"tag": ",", "colou?r": "[/;]", "category": ">", "brand|type": "", ".*": r"[;\n]"},
    derive_columns=_derive_shopify_columns,
    ignored_types="title",  # the option of a product that has none
    has_product_columns=True,
)
WOOCOMMERCE = ShopFormat(
    title="WooCommerce products",
    signature=(("type",), ("regular price",), ("published", "parent", "in stock?", "attribute 1 name")),
    attributes={"categories": "category", "tags": "tag", "brands": "brand"},
    separators={"category": r"(?<!\\),|>", ".*": r"(?<!\\),|\|"},
    derive_columns=_derive_woocommerce_columns,
)
MAGENTO = ShopFormat(
    title="Magento products",
    signature=(("sku",), ("attribute set code", "store view code", "configurable variations"), ("product type",)),
    attributes={
        "categories": "category",
        "(additional attributes|country of manufacture|manufacturer|brand|colou?r|size|material|gender)": r"\1",
    },
    separators={"category": r"(?<!\\)/", ".*": r"\|"},
    derive_columns=_derive_magento_columns,
    ignored_types=(
        r"(has|required) options|(price|sku|weight|shipment|giftcard) type|price view|.*(ids?|layout|container|label)"
        r"|(links|samples|gift|ts|use config|allow|custom|meta|news|special|url|tier) .*|is (returnable|redeemable)"
        r"|cost|status|visibility|default|display|minimal price|.*\b(stock|feed|sitemap|search|featured)\b.*"
    ),
)
GOOGLE_MERCHANT = ShopFormat(
    title="Google Merchant feed",
    signature=(("id",), ("title",), ("image link",), ("availability", "item group id", "google product category")),
    attributes={
        "product type": "category",
        "(age group)": r"\1",
        "product (weight|length|width|height|detail)": r"\1",
        # A column that the specification does not define is the shop's own attribute.
        r"(?!title$|.*\b(?:ids?|dates?|time|labels?|price|pricing|cost|destination|country|ads|adwords|link|google"
        r"|availability|installment|loyalty|certification|identifier|pause|adult|bundle|multipack|system|min|max"
        r"|highlight|structured|group|pickup|store|language|channel|feed|return|short|rank)\b)(.+)": r"\1",
    },
    separators={"colou?r|material": "/", "category": r">|,(?! )", "size type": ",", ".*": r"\|"},
    derive_columns=_derive_google_columns,
)


def detect_shop_format(table: Table, options: ImportOptions) -> ShopFormat | None:
    """The format whose signature the header has. An `id_column` that is not the format's own means a plain table."""
    for shop in (SHOPIFY, WOOCOMMERCE, MAGENTO, GOOGLE_MERCHANT) if options.detect_format else ():
        if all(table.find_index(*names) is not None for names in shop.signature):
            return shop if is_listed(options.id_column or "id", ["id", *shop.signature[0]]) else None
    return None
