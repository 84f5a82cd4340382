"""Every stored shape of a format-1 run opens and resumes. See ``fixtures/README.md``.

A stored result must come back exactly. A resumed solve must reach the same distributions within the
tolerance, whatever acceleration and decision rule the current version uses.
"""

import hashlib
import json
import logging
import tarfile
from pathlib import Path

import numpy as np
import pytest

import measureprop as mp
from tests.runs.format1_cases import CASES, run_case

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "format1" / "runs.tar.xz"


def read_archive():
    with tarfile.open(ARCHIVE) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


FILES = read_archive()
EXPECTED = json.loads(FILES["expected.json"])
RUNS = sorted({"/".join(path.split("/")[:2]) for path in FILES if "/" in path})
UNFINISHED_RUNS = [run for run in RUNS if not run.endswith("/finished")]


def extract_run(run, root):
    """Extract `run`, its finished counterpart and their inputs. Return the case and the iteration count."""
    case = run.split("/")[0]
    prefixes = (f"{run}/", f"{case}/finished/", "params.json", CASES[case][2].get("start_from", f"{run}/"))
    for path, content in FILES.items():
        if path.startswith(prefixes):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
    return case, int(run.rpartition("-")[2]) if run in UNFINISHED_RUNS else None


def assert_matches_release(result, case):
    expected = EXPECTED[case]
    assert (result.n_iter, result.summary["rule"]) == (expected["iterations"], expected["rule"])
    assert hashlib.sha256(result.distributions.tobytes()).hexdigest() == expected["distributions_sha256"]
    table = result.to_arrow().slice(0, 50).to_pydict()
    for name, column in expected["table_head"].items():
        assert table[name] == pytest.approx(column, abs=1e-6, nan_ok=True), name
    if expected["scores_head"] is not None:
        np.testing.assert_allclose(result.scores[:50], expected["scores_head"], atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_finished_run_opens_with_its_result(tmp_path, case):
    extract_run(run := f"{case}/finished", tmp_path)
    assert_matches_release(mp.open_result(tmp_path / run), case)
    assert_matches_release(run_case(case, tmp_path, run_dir=tmp_path / run), case)


@pytest.mark.parametrize("run", UNFINISHED_RUNS)
def test_unfinished_run_resumes_from_its_checkpoint(tmp_path, caplog, run):
    case, iteration_count = extract_run(run, tmp_path)
    expected = mp.open_result(tmp_path / case / "finished")
    (manifest,) = (tmp_path / run).glob("checkpoints/*/zarr.json")
    stored_text = manifest.read_text()
    with caplog.at_level(logging.WARNING):
        result = mp.resume(tmp_path / run, max_iter=5000)
    # The rule may warn about a fixture's evenly spaced seeds. Nothing may warn about the checkpoint.
    assert not [record for record in caplog.records if record.name != "measureprop.decision.rule"]

    # A restarted run would reach the same optimum, but with other timings.
    assert all(json.dumps(row["seconds"]) in stored_text for row in result.history[:iteration_count])
    if '"left"' not in stored_text:  # A checkpoint of a held-out stage continues with all seeds instead.
        next_objective = expected.history[iteration_count]["objective"]
        assert result.history[iteration_count]["objective"] == pytest.approx(
            next_objective, rel=1e-3, abs=1e-6
        )
        if case != "coarse_correction":  # It continues with momentum alone.
            assert_same_trajectory(result, expected, iteration_count)
    assert result.summary["status"]["seed"] == expected.summary["status"]["seed"]
    if case != "parameter_file":  # Its seeds are never adjacent, which misleads the learned rule.
        assert np.mean(result.scores.argmax(axis=1) == expected.scores.argmax(axis=1)) > 0.9
    assert result.converged
    assert result.objective == pytest.approx(expected.objective, rel=2e-3, abs=1e-6)
    np.testing.assert_allclose(result.distributions, expected.distributions, atol=0.02)
    assert result.summary["parameters"].keys() >= expected.summary["parameters"].keys()
    assert run_case(case, tmp_path, run_dir=tmp_path / run).history == result.history


def assert_same_trajectory(result, expected, iteration_count):
    """Check what holds only while the acceleration is that of version 0.1.0."""
    window = slice(iteration_count, iteration_count + 3)
    bounds = [[row["bound"] for row in run.history[window]] for run in (result, expected)]
    np.testing.assert_allclose(*bounds, rtol=0.1, atol=1e-5 * expected.history[0]["bound"])
