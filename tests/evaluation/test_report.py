import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import measureprop as mp
from measureprop.reporting.charts import CHART_BUILDERS, RunData
from measureprop.reporting.page import render_report

TITLES = ("Convergence", "Class shares", "Confidence", "Reliability", "Confusion", "Time per phase")
WORKER = {"address": "tcp://<b>:1", "kernel_seconds": 2.0, "exchange_seconds": 1.0, "waiting_seconds": 0.0}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), set()
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.add(data)


def check_page(html, case):
    page = Page(html)
    assert page.texts >= {*TITLES, *case.truth.values()} and page.tags.count("svg") == len(TITLES)
    assert not {"script", "link", "img"} & set(page.tags) and not {"src", "href"} & page.attributes


def test_report_has_all_charts_and_escapes_labels(case, run_cli):
    html = run_cli("report", "run").stdout
    check_page(html, case)
    assert "cross-validation" in html and not re.search(r"probabilit|url\(|\bnan\b", html, re.IGNORECASE)


def test_calibrated_report_shows_probability(case):
    seeds = dict(enumerate(case.y[:300])) | dict.fromkeys(range(0, 300, 2))
    assert "mean probability" in mp.report(case.matrix, seeds=seeds, truth=case.y, calibrate=True)


def test_truncated_labels_keep_suffix():
    names = [f"https://example.org/{'topic/' * 100}{end}" for end in ("cats", "dogs")]
    texts = Page(
        mp.propagate([("a", "b"), ("b", "c")], dict(zip("ac", names, strict=True)))._repr_html_()
    ).texts
    assert {text[-4:] for text in texts if "…" in text and len(text) < 30} == {"cats", "dogs"}


def test_histogram_counts_inferred_nodes_once(case):
    chart, scores = (
        CHART_BUILDERS["confidence"](RunData(case.result.summary, [], case.result.shard_arrays)),
        case.result.get_column("score"),
    )
    scores = scores[case.result.status == "inferred"]
    assert sum(chart.series[""]) == len(scores) and chart.x[0] <= scores.min() <= scores.max() <= chart.x[-1]


def test_page_stays_small_with_thousands_of_classes_and_workers(case):
    evaluation = mp.evaluate(case.result, case.truth).to_dict()
    evaluation["classes"] = evaluation["classes"] * 1700
    summary = case.result.summary | {
        "classes": case.result.summary["classes"] * 1700,
        "workers": [WORKER] * 500,
    }
    html = render_report(RunData(summary, case.result.history * 500, case.result.shard_arrays, evaluation))
    assert len(html) < 100_000 and {"Time per worker", "<b>:1", "(others)"} <= Page(html).texts


@pytest.mark.parametrize(
    ("seeds", "options"),
    [
        ({"a": "x", "c": "y"}, {}),
        ({"a": "x", "b": "x", "c": "y"}, {"method": "poisson"}),
        ({"a": 1.5, "c": 4}, {"method": "harmonic", "real_valued": True}),
    ],
)
def test_minimal_run_has_report(seeds, options):
    assert "Convergence" in Page(mp.report([("a", "b"), ("b", "c")], seeds=seeds, **options)).texts


def test_result_has_a_notebook_view_and_plots(case):
    from matplotlib.figure import Figure

    assert Page(case.result._repr_html_()).texts >= {"Convergence", *case.truth.values()}
    evaluation, figure = mp.evaluate(case.result, case.truth), Figure()
    kinds = zip(CHART_BUILDERS, figure.subplots(len(TITLES)), strict=False)
    assert tuple(case.result.plot(kind, ax, evaluation).get_title() for kind, ax in kinds) == TITLES
    figure.draw_without_rendering()  # Fails if a label is parsed as mathtext.
    with pytest.raises(mp.InputError, match="Pass evaluation"):
        case.result.plot("confusion")


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
def test_chromium_loads_the_page(case, tmp_path):
    mp.report(case.result, tmp_path / "report.html", truth=case.truth)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    arguments = [
        "chromium",
        *flags,
        "--enable-logging=stderr",
        "--dump-dom",
        (tmp_path / "report.html").as_uri(),
    ]
    process = subprocess.run(arguments, capture_output=True, encoding="utf-8", timeout=200, check=True)
    check_page(process.stdout, case)
    assert "CONSOLE" not in process.stderr  # Chromium logs invalid SVG and blocked requests there.
