"""The real labeled graphs on which the learned decision is fitted and scored."""

import functools
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from bench import graphs

# Graphs of one family share their network or their source, so a prior never scores a family that it saw.
FAMILIES = (
    ("cora", "graphs/cora_ml", "cora_23k"),
    ("citeseer",),
    ("pubmed",),
    ("facebook_pages",),
    ("polblogs",),
    ("email_eu_core",),
    ("optdigits",),
    ("chapelle_digit1",),
    ("chapelle_usps",),
    ("chapelle_coil",),
    ("reuters_r8",),
    ("webkb", "graphs/texas", "graphs/wisconsin"),
    ("graphs/acm", "graphs/typed_acm"),
    ("graphs/actor",),
    ("graphs/airports_usa",),
    ("graphs/amazon_photo",),
    ("graphs/blogcatalog_attributed",),
    ("graphs/chameleon_filtered", "graphs/squirrel_filtered"),
    ("graphs/coauthor_cs",),
    ("graphs/fb100_amherst41_gender", "graphs/fb100_amherst41_year", "graphs/fb100_reed98_dorm"),
    ("graphs/minesweeper",),
    ("graphs/reddit_banned",),
    ("graphs/twitch_de", "graphs/twitch_engb"),
    ("graphs/us_county_2016",),
    ("graphs/wiki",),
    ("dblp_citation",),
    ("graphs/walmart_bipartite",),
    ("graphs/youtube_groups",),
)
NAMES = tuple(name for family in FAMILIES for name in family)
# The graphs with the most nodes times classes are only scored.
LARGE_NAMES = ("cora_23k", "dblp_citation", "graphs/walmart_bipartite", "graphs/youtube_groups")
PRIOR_NAMES = tuple(name for name in NAMES if name not in LARGE_NAMES)
SEEDINGS = ("5 per class", "2%", "10%", "50%")

_MIN_CLASS_SIZE = 20
_FEATURE_FILES = {"facebook_pages": "graphs/facebook_pages"}
_FIRST_DRAW = 100  # Draw 0 would select exactly the mines of minesweeper.


@functools.lru_cache(1)
def load_graph(data, name):
    """Return the largest component and its classes. Classes with under 20 nodes count as unknown."""
    matrix, truth = graphs.load_real_graph(*_split_path(data, name))
    classes, counts = np.unique(truth[truth >= 0], return_counts=True)
    classes = classes[counts >= _MIN_CLASS_SIZE]
    return matrix, np.where(np.isin(truth, classes), np.searchsorted(classes, truth), -1)


def has_edges_and_features(data, name):
    keys = np.load(Path(data) / f"{_FEATURE_FILES.get(name, name)}.npz").keys()
    return "edges" in keys and bool({"X", "X_data"} & keys)


def read_features(data, name):
    """Return the features of all nodes as they are stored, or None if there are none."""
    with np.load(Path(data) / f"{_FEATURE_FILES.get(name, name)}.npz") as saved:
        if not {"X", "X_data"} & saved.keys():
            return None
        if "X" in saved:
            return saved["X"].astype(np.float32)
        arrays = saved["X_data"].astype(np.float32), saved["X_indices"], saved["X_indptr"]
        return sp.csr_matrix(arrays, tuple(saved["X_shape"]))


@functools.lru_cache(1)
def load_features(data, name):
    """Return the features of the nodes of `load_graph`, or None."""
    if (features := read_features(data, name)) is None:
        return None
    return features[graphs.find_largest_component(graphs.load_whole_graph(*_split_path(data, name))[0])]


def _split_path(data, name):
    return str(Path(data, name).parent), Path(name).name


def draw_seeds(truth, seeding, draw):
    return graphs.draw_seeds(truth, seeding, _FIRST_DRAW + draw)
