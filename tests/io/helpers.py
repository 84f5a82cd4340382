"""Helpers that return the readers' output as plain tuples."""

from measureprop.io.options import EdgeOptions
from measureprop.io.readers.edges import create_edge_readers
from measureprop.io.readers.seeds import SeedOptions, read_seeds


def save_file(directory, content, name="table.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_edges_and_report(source, /, **options):
    edges, readers = [], create_edge_readers(source, EdgeOptions(**options))
    for reader in readers:
        for batch in reader.iter_batches():
            assert batch.source.type == batch.target.type
            weights = [] if batch.weight is None else [batch.weight.tolist()]
            edges += zip(batch.source.to_pylist(), batch.target.to_pylist(), *weights, strict=True)
        if "lines" in reader.report:
            skipped = sum(count for key, count in reader.report.items() if key.endswith("_lines"))
            assert reader.report["rows"] + skipped == reader.report["lines"]
    return edges, readers[-1].report


def read_batches(source, /, directed=False, **options):
    readers = create_edge_readers(source, EdgeOptions(**options), directed)
    return [batch for reader in readers for batch in reader.iter_batches()]


def read_edge_tuples(source, /, **options):
    return read_edges_and_report(source, **options)[0]


def read_node_ids(source, /, **options):
    batches = read_batches(source, **options)
    return [node for batch in batches if batch.nodes is not None for node in batch.nodes.to_pylist()]


def read_seed_tuples(source, node_ids=None, **options):
    is_node = node_ids and (lambda ids: [id_ in node_ids for id_ in ids.to_pylist()])
    seeds = read_seeds(source, SeedOptions(**options), is_node)
    return list(
        zip(seeds.ids.to_pylist(), seeds.classes[seeds.label].tolist(), seeds.weight.tolist(), strict=True)
    )
