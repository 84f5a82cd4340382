# mypy: warn-unused-ignores
"""A user's program, which mypy checks and nothing runs. Each ignored error must be reported."""

from typing import assert_type

import numpy as np

import measureprop as mp


def check_results_are_typed(client: object) -> None:
    graph = mp.build("edges.csv", "graph.zarr", separator=";", shards=2)
    assert_type(graph.n_nodes, int)
    tuning = assert_type(mp.tune(graph, "seeds.csv", folds=3, threads=1), mp.Tuning)
    result = assert_type(mp.propagate(graph, "seeds.csv", params=tuning, max_iter=100), mp.Result)
    assert_type(result.labels, np.ndarray)
    assert_type(result.update({"a": "cat"}, top=5), mp.Result)
    assert_type(mp.rank(graph, ["a"], top=10, directed=False).update(graph=graph), mp.Ranking)
    assert_type(mp.submit(graph, "seeds.csv", client=client, run_dir="run", mu=0.1), mp.Job)
    assert_type(mp.evaluate(graph, seeds="seeds.csv", method="poisson"), mp.Evaluation)
    assert_type(mp.explain(result, "a"), mp.Explanation)
    assert_type(mp.predict(result, "new.csv", id_column="name"), mp.Prediction)


def check_mistakes_are_reported(result: mp.Result) -> None:
    mp.propogate("edges.csv", "seeds.csv")  # type: ignore[attr-defined]
    mp.propagate("edges.csv", "seeds.csv", max_itr=100)  # type: ignore[call-arg]
    mp.propagate("edges.csv", "seeds.csv", mu="high")  # type: ignore[arg-type]
    mp.rank("edges.csv", ["a"], mu=0.1)  # type: ignore[call-arg]
    mp.build("edges.csv", "graph.zarr", seperator=";")  # type: ignore[call-arg]
    mp.submit("edges.csv", "seeds.csv", client=None, run_dir="run", prior="seeds")  # type: ignore[call-arg]
    mp.tune("edges.csv", "seeds.csv", fold=3)  # type: ignore[call-arg]
    mp.evaluate(result, hold_out=0.2)  # type: ignore[call-arg]
    mp.Vectors("points.npy", n_neighbours=5)  # type: ignore[call-arg]
    result.write("labels.csv", top_n=5)  # type: ignore[call-arg]
    print(result.lables)  # type: ignore[attr-defined]
