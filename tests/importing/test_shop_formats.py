"""Invented exports in each vendor's documented format, imported with no option."""
# ruff: noqa: E501

import csv
import io
from xml.sax.saxutils import escape

import pandas as pd
import pytest
from imported_tables import get_attributes, get_pairs, get_variants

from mtamcr_env.importing import import_dataset

SHOPIFY_HEADERS = {
    "classic": "Handle,Title,Vendor,Type,Tags,Published,Status,Option1 Name,Option1 Value,Option2 Name,Option2 Value,"
    "Variant SKU,Variant Grams,Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,Variant Price,"
    "Image Src,Variant Image,Color (product.metafields.shopify.color-pattern)",
    "current": "URL handle,Title,Vendor,Type,Tags,Published on online store,Status,Option1 name,Option1 value,"
    "Option2 name,Option2 value,SKU,Weight value (grams),Inventory tracker,Inventory quantity,"
    "Continue selling when out of stock,Price,Product image URL,Variant image URL,"
    "Color (product.metafields.shopify.color-pattern)",
}
SHOPIFY_ROWS = """
tee,Tee,Norvik,Shirts,"Shirts, warm, _badge",TRUE,active,Color,Red/White,Size,8,'001,90,shopify,0,deny,10.00,t.jpg,r.jpg,red; blue
tee,,,,,,,,Blue,,M,,95,shopify,0,continue,12.00,,,
tee,,,,,,,,,,,,,,,,,t2.jpg,,
mug,Mug,Telmar,Mugs,,TRUE,active,Title,Default Title,,,M1,300,,0,deny,5.00,m.jpg,,Green; White
old,Old,Telmar,Mugs,,TRUE,draft,Size,S,,,O1,300,,0,deny,5.00,,,
old,,,,,,,,M,,,O2,300,,0,deny,5.00,,,
"""
SHOPIFY_ORDERS = """Name,Email,Financial Status,Created at,Lineitem name,Lineitem sku,Cancelled at
#1,ann@shop.example,paid,2026-01-01 10:00:00 +0100,Tee - Red/White / 8,'001,
#1,,,,Tee - Blue / M,,
#1,,,,Mug,M1,
#2,bob@shop.example,refunded,2026-01-02 10:00:00 +0100,Mug,M1,
#2,bob@shop.example,,,Tee - Red/White / 8,001,
#3,cat@shop.example,paid,2026-01-03 10:00:00 +0100,Mug,M1,2026-01-04 10:00:00 +0100
#4,dan@shop.example,paid,2026-01-05 10:00:00 +0100,Tee - Blue / M,,
#4,dan@shop.example,,,Mug,,
#5,ann@shop.example,paid,2026-01-06 10:00:00 +0100,Mug,M1,
"""
WOOCOMMERCE = r"""ID,Type,SKU,Name,Published,In stock?,Weight (kg),Sale price,Date sale price ends,Regular price,Categories,Images,Parent,Attribute 1 name,Attribute 1 value(s),Attribute 2 name,Attribute 2 value(s)
1,variable,tee,Tee &amp; Co,1,1,1,,,,"Wear > Tops, Bits\, Bobs","https://s.example/a.jpg, https://s.example/b.jpg",,Color,"Red, Blue, Pink",Size,"S, M"
2,variation,tee-r,Tee - Red,1,0,2,8,,10,,,tee,Size,S,Color,Red
3,variation,,Tee - Blue,1,backorder,3,8,2001-01-01,10,,https://s.example/c.jpg,id:1,Color,Blue,Size,
4,variation,,Tee - Pink,0,1,3,,,10,,,id:1,Color,Pink,Size,
5,variable,old,Old,-1,1,1,,,,Wear,,,Color,Red,,
6,variation,,Old - Red,1,1,1,,,3,,,old,Color,Red,,
7,"simple, virtual",,Song,1,1,,,,2,Uncategorized,,,,,,
"""
MAGENTO = """sku,store_view_code,attribute_set_code,product_type,categories,name,product_online,visibility,price,special_price,url_key,base_image,additional_attributes,qty,is_in_stock,configurable_variations
T,fr,Top,configurable,,Maillot,,,,,,,,,,
T-R,,Top,simple,,Tee-Red,1,Not Visible Individually,10.000000,,tee-red,/t/r.jpg,"has_options=0,color=Red",0,0,
T-B,,Top,simple,,Tee-Blue,1,Not Visible Individually,12.000000,9.000000,tee-blue,,,5,1,
T-P,,Top,simple,,Tee-Pink,2,Not Visible Individually,12.000000,,tee-pink,,,5,1,
T,,Top,configurable,"Root/Wear/Tops,Root/Bits, Bobs,Root",Tee,1,"Catalog, Search",,,tee,/t/t.jpg,"material_top=Wool|Silk, raw,eco_collection=Yes,sale=No,gift_wrapping_available=Yes,ts_packaging_type=Box",0,1,"sku=T-R,color=Red|sku=T-B,color=Blue|sku=T-P,color=Pink"
PART,,Default,simple,Root/Parts,Part,1,Not Visible Individually,1.000000,,part,,,5,1,
"""
GOOGLE = """id,item_group_id,title,link,image_link,availability,price,sale_price,sale_price_effective_date,color,size,product_type,google_product_category,custom_label_0,gtin,product_detail,fit,shipping_weight,identifier_exists
T-R,T,Fen Tee - Red,https://s.example/r,https://s.example/r.jpg,in_stock,10.00 EUR,8.00 EUR,,Red/White,8,Wear > Tops,212,high margin,1,"Care:Wash:cold,:Origin:Peru",slim,1 kg,yes
T-B,T,Fen Tee - Blue,https://s.example/b,https://s.example/b.jpg,out of stock,10.00 EUR,7.00 EUR,2001-01-01T00:00+0100/2001-02-01T00:00+0100,Blue,9,Wear > Tops,212,clearance,2,,,2 kg,no
M,,Mug,https://s.example/m,https://s.example/m.jpg,preorder,5.00 EUR,,,,,,"Food, Drink > Mugs",clearance,3,,,3 kg,no
"""


@pytest.mark.parametrize("header", SHOPIFY_HEADERS)
def test_shopify_products(import_text, header):
    result = import_text(SHOPIFY_HEADERS[header] + SHOPIFY_ROWS, base_url="https://s.example/en")
    assert get_variants(result) == {
        "mug": [["brand: Telmar", "color: Green", "color: White", "price: 5", "type: Mugs"]],
        "tee": [
            ["brand: Norvik", "color: Red", "color: White", "price: 10", "size: 8", "tag: warm", "type: Shirts"],
            ["brand: Norvik", "color: Blue", "price: 12", "size: M", "tag: warm", "type: Shirts"],
        ],
    }
    variants = result.dataset.variants
    assert variants.keys == ["M1", "001", ""]
    assert variants.available.tolist() == [True, False, True]
    assert variants.images == [f"https://s.example/en/{name}.jpg" for name in "mrt"]
    assert variants.links[0] == "https://s.example/en/products/mug"
    assert result.report.dropped["rows of items.csv that are not published"] == 2


def test_the_report_lists_the_product_type_first(import_text):
    questions = import_text(SHOPIFY_HEADERS["classic"] + SHOPIFY_ROWS).report.questions
    assert questions[:2] == ["Which type? Mugs / Shirts", "Which brand? Norvik / Telmar"]


def test_options_name_the_columns_of_an_export(import_text):
    items = SHOPIFY_HEADERS["classic"] + SHOPIFY_ROWS
    result = import_text(items, ignore=["Vendor", "tag", "color"], text=["Variant Grams"], where="Variant Price>10")
    assert get_attributes(result) == {"tee": {"price: 12", "size: M", "type: Shirts", "variant grams: 95"}}
    assert import_text(items, price_column="Variant Grams").dataset.variants.prices.tolist() == [300, 90, 95]
    assert "vendor" in import_text(items, detect_format=False).dataset.names.types


def test_color_and_colour_are_one_type(import_text):
    result = import_text("Handle,Option1 Name,Option1 Value,Variant Price\na,Color,Red,1\nb,Colour,Red/Blue,1\n")
    assert get_attributes(result) == {"a": {"color: Red", "price: 1"}, "b": {"color: Red", "color: Blue", "price: 1"}}


def test_shopify_orders(import_text):
    result = import_text(SHOPIFY_HEADERS["classic"] + SHOPIFY_ROWS, SHOPIFY_ORDERS, split="time")
    assert get_pairs(result) == [(f"{name}@shop.example", key) for name in ("ann", "dan") for key in ("mug", "tee")]
    assert result.dataset.repeat_counts.tolist() == [[0, 0, 2]]  # two variants in one order are no repeat


def test_woocommerce(import_text):
    result = import_text(WOOCOMMERCE, "user,sku\na,tee-r\nb,tee\nc,3\nc,7\n")
    categories = ["category: Bits, Bobs", "category: Tops", "category: Wear"]
    assert get_variants(result) == {
        "1": [
            [*categories, "color: Red", "price: 8", "size: S"],
            [*categories, "color: Blue", "price: 10", "size: M", "size: S"],
        ],
        "7": [["price: 2"]],
    }
    assert result.dataset.names.items == ["Tee & Co", "Song"]
    assert result.dataset.variants.available.tolist() == [False, True, True]
    assert result.dataset.variants.images == ["https://s.example/a.jpg", "https://s.example/c.jpg", ""]
    assert get_pairs(result) == [("a", "1"), ("b", "1"), ("c", "1"), ("c", "7")]


@pytest.mark.parametrize("text", [WOOCOMMERCE, MAGENTO, SHOPIFY_HEADERS["classic"] + SHOPIFY_ROWS])
def test_an_export_that_passed_through_pandas_gives_the_same_variants(import_text, text):
    frame = pd.read_csv(io.StringIO(text))
    expected = import_text(text)
    for result in (import_dataset(items=frame), import_text(frame.to_csv())):
        assert get_variants(result) == get_variants(expected)
        assert result.dataset.variants.available.tolist() == expected.dataset.variants.available.tolist()


def test_woocommerce_hidden_attributes_are_left_out(import_text):
    header = "Type,SKU,Name,Regular price,Attribute 1 name,Attribute 1 value(s),Attribute 1 visible\n"
    result = import_text(header + "simple,a,Cap,5,Supplier,Acme,0\nsimple,b,Hat,6,Color,Red,1\n")
    assert get_attributes(result) == {"a": {"price: 5"}, "b": {"price: 6", "color: Red"}}


def test_magento(import_text):
    result = import_text(MAGENTO, base_url="https://s.example")
    shared = [
        "category: Bits, Bobs",
        "category: Tops",
        "category: Wear",
        "feature: eco collection",
        "material: Silk, raw",
        "material: Wool",
    ]
    assert get_variants(result) == {
        "T": [sorted([*shared, "color: Red", "price: 10"]), sorted([*shared, "color: Blue", "price: 9"])]
    }
    variants = result.dataset.variants
    assert result.dataset.names.items == ["Tee"]
    assert variants.available.tolist() == [False, True]
    assert variants.links == ["https://s.example/tee.html"] * 2
    assert variants.images == [f"https://s.example/media/catalog/product/t/{name}.jpg" for name in "rt"]


@pytest.mark.parametrize("suffix", ["tsv", "xml"])
def test_google_merchant(tmp_path, suffix):
    rows = list(csv.reader(io.StringIO(GOOGLE)))
    text = "\n".join(map("\t".join, rows))
    if suffix == "xml":
        fields = [
            [f"<g:{name}>{escape(cell)}</g:{name}>" for name, cell in zip(rows[0], row, strict=True)]
            for row in rows[1:]
        ]
        entries = "".join(f"<item>{''.join(entry)}</item>" for entry in fields)
        text = f'<rss xmlns:g="http://base.google.com/ns/1.0"><channel><title>Shop</title>{entries}</channel></rss>'
    (tmp_path / f"feed.{suffix}").write_text(text)
    result = import_dataset(items=tmp_path / f"feed.{suffix}")
    assert get_variants(result) == {
        "M": [["category: Food, Drink", "category: Mugs", "price: 5 EUR"]],
        "T": [
            [
                "category: Tops",
                "category: Wear",
                "color: Red",
                "color: White",
                "fit: slim",
                "origin: Peru",
                "price: 8 EUR",
                "size: 8",
                "wash: cold",
            ],
            ["category: Tops", "category: Wear", "color: Blue", "price: 10 EUR", "size: 9"],
        ],
    }
    assert result.dataset.names.items == ["Mug", "Fen Tee"]
    assert result.dataset.variants.available.tolist() == [True, True, False]


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "item_count", "types"),
    [
        ("shopify-apparel", 25, "brand,color,price,size,tag,type"),
        ("shopify-snowdevil", 277, "brand,color,lens,price,size,tag,type"),
        ("woocommerce", 14, "category,color,logo,price,size"),
        ("magento", 147, "category,climate,color,feature,material,pattern,price,size,style"),
    ],
)
def test_vendor_samples(real_data, name, item_count, types):
    dataset = import_dataset(items=real_data / f"exports/{name}.csv").dataset
    assert (dataset.n_items, dataset.names.types) == (item_count, types.split(","))
