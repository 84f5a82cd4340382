import pandas as pd
import pytest

from measureprop.core.errors import InputError
from measureprop.io.options import EdgeOptions, SeedOptions
from measureprop.io.readers.seeds import read_seeds
from tests.io.helpers import read_batches, read_edge_tuples, save_file

NODE_TYPES = ("user", "movie")
RECTANGULAR = "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 3\n"


def read_types(source, **options):
    batch = read_batches(source, **options)[-1]
    return batch.node_types, batch.entities


@pytest.mark.parametrize(
    ("header", "entities"),
    [
        ("userId,movieId", ("user", "movie")),
        ("account_id,device_id", ("account", "device")),
        ("Customer No.,PRODUCT_CODE", ("customer", "product")),
        ("userid,itemid", ("user", "item")),
        ("patient,drug", ("patient", "drug")),
        ("order_id,order_item_id", ("order", "order_item")),
        ("source_user,target_item", ("user", "item")),
        ("sender_id,message_id", ("sender", "message")),
        ("employee,employer", ("employee", "employer")),
        ("player_id,match_id", ("player", "match")),
        ("user_id,link_id", ("user", "link")),
        ("store_id,manager_id", ("store", "manager")),
        ("account_id,contact_id", ("account", "contact")),
        ("reviewer_id,review_id", ("reviewer", "review")),
        ("buyer_id,seller_id", ("buyer", "seller")),
        ("u,i", ("u", "i")),
        ("u_id,i_id", ("u", "i")),
        ("user_token,item_token", ("user_token", "item_token")),
        ("PULocationID,DOLocationID", ("location", "location")),
        ("pickup_zone,dropoff_zone", ("zone", "zone")),
        ("user,blocked_user", ("user", "user")),
        ("employee_id,manager_id", ("employee", "employee")),
        ("paper_id,reference_id", ("paper", "paper")),
        ("from_user,to_user", ("user", "user")),
        ("txId1,txId2", ("tx", "tx")),
        ("Gene A,Gene B", ("gene", "gene")),
        ("user_id,friend_id", ("user", "user")),
        ("home_team,away_team", ("team", "team")),
        ("citing_paper_id,cited_paper_id", ("paper", "paper")),
    ],
)
def test_column_names_give_entities_and_header_types(tmp_path, header, entities):
    path = save_file(tmp_path, f"{header}\n1,2\n2,3\n")
    assert read_types(path) == (None, entities)
    assert read_types(path, node_types="header") == (entities, None)
    assert read_types(path, node_types="none") == (None, None)


@pytest.mark.parametrize(
    "header",
    [
        "source,target",
        "follower,followee",
        "citing,cited",
        "id_1,id_2",
        "nameOrig,nameDest",
        "payer,payee",
        "SrcNId,DstNId",
        "caller_id,callee_id",
        "parent,child",
        "fromuser,touser",
        "usera,userb",
        "u,v",
        "a_id,b_id",
        "trustor,trustee",
        "mentor,mentee",
        "caller,receiver",
        "citingpaperid,citedpaperid",
        "x,y",
        "von,nach",
        "0,1",
    ],
)
def test_directions_name_no_entity(tmp_path, header):
    path = save_file(tmp_path, f"{header}\n1,2\n2,3\n")
    assert read_types(path) == (None, None)
    assert read_types(path, node_types="a,b") == (("a", "b"), None)
    with pytest.raises(InputError, match="no column names that are node types"):
        read_types(path, node_types="header")


@pytest.mark.parametrize(
    ("text", "node_types"),
    [
        ("% bip unweighted\n% 2 1 2\n1 1\n1 2\n", ("left", "right")),
        ("% bip positive\r\n1\t1\t2\t1999\r\n", ("left", "right")),
        ("% Ratings\n% bip unweighted multiple\n1 1\n", ("left", "right")),
        (":START_ID(Person),:END_ID(Film),:TYPE\n1,1,SAW\n", ("Person", "Film")),
        ("b:END_ID(Film),a:START_ID\n1,1\n", ("node", "Film")),
        (RECTANGULAR, ("row", "column")),
    ],
)
def test_declared_types_apply_unless_renamed(tmp_path, text, node_types):
    path = save_file(tmp_path, text)
    assert read_types(path) == read_types(path, node_types="header") == (node_types, None)
    assert read_types(path, node_types=NODE_TYPES) == (NODE_TYPES, None)


def test_rectangular_matrix_declares_nodes_of_both_types(tmp_path):
    path = save_file(tmp_path, RECTANGULAR)
    nodes = {batch.node_types[0]: batch.nodes.to_pylist() for batch in read_batches(path) if batch.nodes}
    assert nodes == {"row": [1, 2], "column": [1, 2, 3]}
    with pytest.raises(InputError, match="two types of node"):
        read_batches(path, node_types="none")


def test_type_names_select_columns_in_either_order(tmp_path):
    path = save_file(tmp_path, "ratingId,userId,movieId,rating,timestamp\n1,5,7,4.5,964982703\n")
    for node_types in (NODE_TYPES, NODE_TYPES[::-1]):
        assert read_edge_tuples(path, node_types=node_types) == [("5", "7")]
        assert read_types(path, node_types=node_types) == (NODE_TYPES, None)


@pytest.mark.parametrize(("header", "suffix"), [("item_id,user_id", ""), ("movieId,userId", "s")])
def test_one_matching_or_plural_type_name_sets_the_order(tmp_path, header, suffix):
    user, movie = (name + suffix for name in NODE_TYPES)
    assert read_types(save_file(tmp_path, f"{header}\n1,2\n"), node_types=(user, movie))[0] == (movie, user)


def test_each_input_has_its_types_and_multiplier(tmp_path):
    paths = [save_file(tmp_path, "1,2,3\n", "a.csv"), save_file(tmp_path, "1,2\n", "b.csv")]
    batches = read_batches(paths, node_types=["user,movie", ("user", "user")], weight_multipliers=[2, 0.5])
    assert [(batch.node_types, batch.weight.tolist()) for batch in batches] == [
        (NODE_TYPES, [6]),
        (("user", "user"), [0.5]),
    ]
    with pytest.raises(InputError, match=r"1 value.* for 2 input"):
        read_batches(paths, weight_multipliers=[2])


@pytest.mark.parametrize(
    "options",
    [{"node_types": value} for value in ("user", "a,b,c", "a,", ("a", 1), [])]
    + [{"weight_multipliers": [value]} for value in (0, -1, float("nan"), "2")],
)
def test_invalid_option_names_its_keyword(options):
    with pytest.raises(InputError, match=next(iter(options))):
        EdgeOptions(**options)


@pytest.mark.parametrize(
    ("source", "node_type", "expected"),
    [
        ("id,label\n1,A\n", None, [-1]),
        ("id,label\n1,A\n", "movie", [1]),
        ("name,movieId,label\nUp,1,A\n", None, [1]),
        ("id:ID(Movie),:LABEL\n1,A\n", None, [1]),
        ("node_type,id,genre\nmovie,1,A\nuser,1,A\nuser,1,A\n,2,B\n", None, [1, 0, -1]),
        (pd.DataFrame({"id": [1, 1], "label": "A", "node_type": ["movie", None]}), "user", [1, 0]),
        (pd.Series(["A"], pd.Index([1], name="movieId")), None, [1]),
        ("userId,movieId,label\n2,1,A\n", "movie", [1]),
        ({("movie", 1): "A", ("user", 1): "B", 2: "B"}, None, [1, 0, -1]),
    ],
)
def test_seed_types_come_from_column_name_or_option(tmp_path, source, node_type, expected):
    source = save_file(tmp_path, source) if isinstance(source, str) else source
    seeds = read_seeds(source, SeedOptions(node_type=node_type), node_types=NODE_TYPES)
    assert seeds.type_codes.tolist() == expected
    assert str(seeds.ids[0]) == "1"


@pytest.mark.parametrize(
    ("text", "node_type", "node_types", "message"),
    [
        ("id,label\n1,A\n", "film", NODE_TYPES, "no node type 'film'. Its types are user, movie"),
        ("id,label\n1,A\n", "movie", (), "It has no types"),
        ("id,label,node_type\n1,A,user\n2,A,film\n", None, NODE_TYPES, "line 3: .* no node type 'film'"),
        ("userId,movieId,label\n2,1,A\n", None, NODE_TYPES, "several columns could be the id"),
        ("id,movieId,label\n2,1,A\n", None, NODE_TYPES, "several columns could be the id"),
        ("userId,label\n1,A\n", "movie", NODE_TYPES, "names the type 'user'"),
    ],
)
def test_unknown_or_conflicting_seed_type_is_rejected(tmp_path, text, node_type, node_types, message):
    with pytest.raises(InputError, match=message):
        read_seeds(save_file(tmp_path, text), SeedOptions(node_type=node_type), node_types=node_types)
