import pytest
from imported_tables import get_attributes, get_pairs

from mtamcr_env import MtamcrError
from mtamcr_env.importing import import_recbole

FILES = {
    "inter": "user_id:token,item_id:token,rating:float\nu,1,5\nu,2,4\nv,1,4\nv,3,5\nw,3,1\n",
    "item": (
        "item_id:token,movie_title:token_seq,class:token_seq,studio:token,length:float,vector:float_seq\n"
        "1,A Film,Drama War,Big Co,90,1 2\n2,B Film,Drama,12,100,3 4\n"
    ),
    "kg": "head_id:token,relation_id:token,tail_id:token\ne1,actor,p\ne2,director,p\ne3,actor,q\np,born_in,town\n",
    "link": "item_id:token,entity_id:token\n1,e1\n2,e2\n3,e3\n0,e3\n",
}


@pytest.fixture
def directory(tmp_path):
    for suffix, text in FILES.items():
        (tmp_path / f"films.{suffix}").write_text(text.replace(",", "\t"))
    return tmp_path


def test_item_columns_and_the_graph_both_give_attributes(directory):
    result = import_recbole(directory, min_rating=4)
    assert get_attributes(result) == {
        "0": {"q"},
        "1": {"class: Drama", "class: War", "studio: Big Co", "length: 90", "p"},
        "2": {"class: Drama", "studio: 12", "length: 100", "p"},
        "3": {"q"},
    }
    names = result.dataset.names
    assert names.items == ["0", "A Film", "B Film", "3"]
    typed = {(names.attributes[entry], names.types[kind]) for entry, kind in result.dataset.attribute_types}
    assert {pair for pair in typed if ":" not in pair[0]} == {("p", "actor"), ("p", "director"), ("q", "actor")}
    assert get_pairs(result) == [("u", "1"), ("u", "2"), ("v", "1"), ("v", "3")]
    assert result.report.dropped["triples that do not start at an item"] == 1
    assert "2 links name items that the .item file lacks" in str(result)


def test_the_graph_alone_with_chosen_relations(directory, cli):
    (directory / "films.item").unlink()
    assert get_attributes(import_recbole(directory, ignore=["director"], all_ratings=True)) == {
        "0": {"q"},
        "1": {"p"},
        "3": {"q"},
    }
    code, out, _ = cli("data", "import", "--recbole", directory, "--out", directory / "out")
    assert code == 0
    assert "2 users, 4 items, 2 attributes, 2 types" in out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("link", "x", "only one of"), ("inter", "x", "needs an .inter"), ("item", "test.inter", "several .inter")],
)
def test_incomplete_directories(directory, old, new, message):
    (directory / f"films.{old}").rename(directory / f"films.{new}")
    with pytest.raises(MtamcrError, match=message):
        import_recbole(directory)


def test_tokens_and_short_rows_are_read_as_recbole_reads_them(tmp_path):
    (tmp_path / "a.item").write_text("item_id:token\ttag:token_seq\tcode:token\n1\taB x|y\tQ\n2\tAb\tq\n3\tz\n")
    rows = ["u\t1\t1", "u\t2\t1", "u\t3\t0", "v\t1\t1", "v\t3\t1"]
    (tmp_path / "a.inter").write_text("\n".join(["user_id:token\titem_id:token\tlabel:float", *rows]))
    result = import_recbole(tmp_path)
    assert get_attributes(result) == {
        "1": {"tag: aB", "tag: x|y", "code: Q"},
        "2": {"tag: Ab", "code: q"},
        "3": {"tag: z"},
    }
    assert get_pairs(result) == [("u", "1"), ("u", "2"), ("v", "1"), ("v", "3")]
