"""Small graphs for the ordering and partition tests."""

import functools

import numpy as np
import scipy.sparse as sp
from scipy.spatial import cKDTree

from measureprop.ordering.blocks import BlockedPattern


def make_graph_from_pairs(n, sources, targets):
    one_way = sp.csr_array((np.ones(len(sources), np.float32), (sources, targets)), shape=(n, n))
    return ((one_way + one_way.T) > 0).astype(np.float32)


def permute_matrix(matrix, old_of_new):
    return matrix[old_of_new][:, old_of_new]


def shuffle_matrix(matrix):
    return permute_matrix(matrix, np.random.default_rng(0).permutation(matrix.shape[0]))


def make_path_graph(n):
    return make_graph_from_pairs(n, np.arange(n - 1), np.arange(1, n))


def make_star_graph(n):
    return make_graph_from_pairs(n, np.zeros(n - 1, int), np.arange(1, n))


def make_random_graph(n, n_edges, seed=0):
    return make_graph_from_pairs(n, *np.random.default_rng(seed).integers(n, size=(2, n_edges)))


@functools.cache
def make_knn_graph(n):
    """Return the 10-NN graph of random points in a cube, in random order."""
    points = np.random.default_rng(0).random((n, 3))
    return make_graph_from_pairs(
        n, np.repeat(np.arange(n), 10), cKDTree(points).query(points, 11)[1][:, 1:].ravel()
    )


def _read_block(matrix, bounds, k):
    rows = matrix[bounds[k] : bounds[k + 1]]
    return bounds[k], bounds[k + 1], rows.indptr, rows.indices


def make_streamed_pattern(matrix, n_blocks):
    """Return a picklable pattern without `resident_rows`."""
    bounds = np.arange(n_blocks + 1) * matrix.shape[0] // n_blocks
    return BlockedPattern(
        matrix.shape[0], matrix.nnz, n_blocks, functools.partial(_read_block, matrix, bounds)
    )


def count_ghost_rows(matrix, old_of_new, n_shards=16):
    """Count the ghosts of `n_shards` equal ranges of the permuted matrix directly."""
    edges = permute_matrix(matrix, old_of_new).tocoo()
    reader, owner = (endpoints.astype(np.int64) * n_shards // len(old_of_new) for endpoints in edges.coords)
    return len(np.unique((edges.col.astype(np.int64) * n_shards + reader)[reader != owner]))
