"""The manual's examples run, and its links resolve.

On each page the `python` blocks run in order in one namespace, and the `measureprop` and `printf`
lines of the `sh` blocks in one directory. A cluster on loopback replaces `SCHEDULER`.
"""

import dataclasses
import doctest
import inspect
import re
import shlex
import subprocess
from importlib import import_module
from pathlib import Path

import pytest
from click.testing import CliRunner

import measureprop
from measureprop.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("deploy/*.md")])
CODE_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SCHEDULER = "tcp://scheduler:8786"
SOURCES = [file for file in sorted(ROOT.glob("measureprop/**/*.py")) if ">>> " in file.read_text()]


def get_relative_path(file):
    return str(file.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK.search(page.read_text())], ids=get_relative_path
)
def test_examples_run(page, tmp_path, monkeypatch, request):
    text = page.read_text()
    if any(SCHEDULER in code for _, code in CODE_BLOCK.findall(text)):
        text = text.replace(SCHEDULER, request.getfixturevalue("client").scheduler.address)
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in CODE_BLOCK.findall(text):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("measureprop "):
                outcome = CliRunner().invoke(
                    main, shlex.split(line, comments=True)[1:], catch_exceptions=False
                )
                assert outcome.exit_code == 0, f"{line}\n{outcome.output}"
            elif line.startswith("printf "):
                subprocess.run(["sh", "-c", line], check=True)


@pytest.mark.parametrize("source", SOURCES, ids=get_relative_path)
def test_docstring_examples_run(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = import_module(get_relative_path(source).removesuffix(".py").replace("/", "."))
    outcome = doctest.testmod(module)
    assert not outcome.failed


def test_links_resolve():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text())]
    assert [
        (get_relative_path(page), link) for page, link in links if not (page.parent / link).exists()
    ] == []


def read_reference_rows(*headings):
    """Return the code spans in the first cell and in the other cells of each table row of docs/api.md."""
    sections = dict(text.split("\n", 1) for text in (ROOT / "docs/api.md").read_text().split("\n## "))
    rows = re.findall(r"^\|(.*?)\|(.*)", "".join(sections[heading] for heading in headings), re.MULTILINE)
    return [[re.findall(r"`(.*?)`", cells) for cells in row] for row in rows]


def test_reference_has_one_entry_per_public_name():
    rows = read_reference_rows("Functions", "Classes", "Estimators and learners", "Errors")
    assert sorted(span.split("(")[0] for spans, _ in rows for span in spans) == measureprop.__all__


def test_reference_lists_the_parameters_of_the_main_calls():
    documented = {span for _, spans in read_reference_rows("Keywords") for span in spans}
    documented |= {field.name for field in dataclasses.fields(measureprop.EdgeOptions)}
    for call in (span for spans, _ in read_reference_rows("Functions") for span in spans):
        name, *positional = re.findall(r"\w+", call)
        parameters = list(inspect.signature(getattr(measureprop, name)).parameters)
        assert parameters[: len(positional)] == positional
        if name in ("propagate", "rank", "tune", "build", "submit", "resume"):
            assert set(parameters[len(positional) :]) <= documented, name


def test_every_command_has_an_example_that_runs():
    blocks = [block for page in PAGES for block in CODE_BLOCK.findall(page.read_text())]
    script = "".join(code for language, code in blocks if language == "sh")
    assert set(re.findall(r"^measureprop (\w+)", script, re.MULTILINE)) == set(main.list_commands(None))
