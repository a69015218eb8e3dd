"""The usual names of columns, best first. Letter case, spaces and punctuation in a header do not count."""

import re
import unicodedata
from collections.abc import Iterable

_ITEMS = ("item", "product", "movie", "film", "book", "article", "track", "song", "game", "business", "anime")
_USERS = ("user", "customer", "client", "member", "buyer", "reviewer", "visitor", "account", "session")
_ITEM_IDS = tuple(f"{noun}id" for noun in _ITEMS)
_CODES = ("sku", "asin", "isbn", "stockcode", "productcode", "itemcode", "iid")
_OTHER_IDS = ("parentasin", "handle", "appid", "artistid")

USUAL_NAMES = {
    "user": (*(f"{noun}id" for noun in _USERS), "uid", *_USERS, "username", "email", "customeremail"),
    # A bare "id" numbers the rows of a log, but the items of a catalogue.
    "item": (*_ITEM_IDS, *_CODES, *_ITEMS, *_OTHER_IDS, "lineitemsku", "variantsku"),
    "id": (*_ITEM_IDS, "id", *_CODES, *_OTHER_IDS, *_ITEMS),
    "name": ("title", "name", *(noun + word for noun in _ITEMS for word in ("title", "name")), *_ITEMS),
    "rating": ("rating", "stars", "score", "overall", "bookrating", "label"),
    "time": (
        *("timestamp", "time", "datetime", "date", "ts", "createdat", "purchasedat", "eventtime"),
        *("orderdate", "purchasedate", "invoicedate", "unixreviewtime"),
    ),
    "order": ("orderid", "ordernumber", "invoiceno", "transactionid"),
    "type": ("attributetype", "type", "attributename", "attribute", "property", "feature", "relation", "key"),
    "value": ("attributevalue", "value", "attribute"),
    "group": ("itemgroupid", "parentsku"),
    "sku": ("sku", "variantsku", "variantid"),
    "price": ("price", "variantprice", "unitprice", "regularprice", "retailprice", "listprice", "saleprice"),
    "image": ("imagelink", "imageurl", "image", "imagesrc", "images", "baseimage", "img", "photo", "thumbnail"),
    "link": ("link", "url", "producturl", "productlink", "permalink"),
}

_BACK_OFFICE_NAMES = {
    "a description": r"\bdescription$|^(summary|synopsis|plot|overview|body \(html\))$",
    "an address": r"\b(url|link|permalink|images?|img|src|thumbnail|photo)( \d+)?$|\bimage (alt|label|pos)|^url ",
    "a code": r"\b(skus?|barcodes?|gtin|ean|upc|isbn|asin|mpn|uuid) ?\d*$|^(user|customer|product|variant|)\s?id$",
    "about stock": (
        r"\b(inventory|qty|backorders?|warehouse)\b|^(quantity|stock)$"
        r"|\b(in|of|low|manage) stock\b|\bstock (status|count|level|quantity)\b"
    ),
    "a back-office field": (
        r"\b(tax|taxable|vat|(?<!free )shipping|fulfill?ment|margin|msrp|seo|compare.at|cost (per|price|of))\b"
        r"|\b(unit cost|wholesale price|sort order|variant grams)\b|^meta (title|keywords?)$"
        r"|^(created|updated|modified|published) (at|on)$|^(date|last) (created|updated|modified)$"
    ),
}


def normalize_header(name: str) -> str:
    """What two spellings of one column's name have in common."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_.?\-\ufeff]+", "", folded)


def is_listed(name: str, names: Iterable[str]) -> bool:
    return normalize_header(name) in map(normalize_header, names)


def format_type_name(name: str) -> str:
    """A column's name as people are shown it. It holds no colon, which ends the type in an attribute's name."""
    return re.sub(r"[\s_:]+", " ", unicodedata.normalize("NFKC", name).lower()).strip(" .")


def is_code_name(name: str) -> bool:
    """Whether numbers in a column of this name are labels, with no order."""
    return bool(re.search(r"(^|[\s_.-])(?i:ids?|code|zip|postcode|ean|upc|isbn|sku)$|[a-z]I[dD]s?$", name.strip()))


def classify_back_office_name(name: str) -> str:
    """What a column that no shopper can be asked about holds, judged by its name. "" for any other column."""
    words = format_type_name(re.sub(r"(?<=[a-z])(?=[A-Z])|-", " ", name))
    return next((category for category, pattern in _BACK_OFFICE_NAMES.items() if re.search(pattern, words)), "")
