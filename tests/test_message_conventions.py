"""The library's messages name options only through `core.messages`."""

import ast
import inspect
import re
from pathlib import Path

import click

import measureprop as mp
from measureprop.cli.main import main
from measureprop.core.messages import Message, name_option

PACKAGE = Path(mp.__file__).parent
TREES = {
    name: ast.parse(file.read_text())
    for file in PACKAGE.rglob("*.py")
    if not (name := file.relative_to(PACKAGE).as_posix()).startswith(("cli/", "core/messages.py"))
}
FLAGS = {
    flag
    for name in main.list_commands(None)
    for parameter in main.get_command(None, name).params
    if isinstance(parameter, click.Option)
    for flag in parameter.opts + parameter.secondary_opts
}
KEYWORDS = {
    keyword
    for value in (getattr(mp, name) for name in mp.__all__)
    if not (inspect.isclass(value) and issubclass(value, Exception))
    for keyword in inspect.signature(value).parameters
}
# Text in which such a word is a column or a stored key, or that the command line never shows.
LITERAL_PHRASES = re.compile(
    r"node_type column|(column|empty) node_type|invalid node_types|(parameters set|remove) n_neighbors"
    r"|start_from must be|values requires real_valued|to_pandas\(carry_from"
)


def iter_calls(tree, pattern):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and re.fullmatch(pattern, ast.unparse(node.func)):
            yield node


def iter_phrases(name):
    """Yield the string literals of a module, except docstrings and the arguments of `select_text`."""
    nodes = list(ast.walk(TREES[name]))
    skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
    skipped |= {part for call in iter_calls(TREES[name], "select_text") for part in ast.walk(call)}
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
            yield node.value


def test_library_text_has_no_literal_flag():
    assert not [
        (name, text)
        for name in TREES
        for text in iter_phrases(name)
        if FLAGS.intersection(re.findall(r"--[\w-]+", text))
    ]


def test_library_text_has_no_literal_keyword_that_has_a_flag():
    keywords = {name for name in KEYWORDS if "_" in name and Message(name_option(name)).shell_text in FLAGS}
    assert {"max_iter", "n_neighbors"} <= keywords
    assert not [
        (name, text)
        for name in TREES
        if not name.startswith(("estimators/", "runs/schema.py"))
        for text in iter_phrases(name)
        if " " in text and keywords.intersection(re.findall(r"\w+", LITERAL_PHRASES.sub("", text)))
    ]


def test_named_options_exist():
    calls = [call for tree in TREES.values() for call in iter_calls(tree, "name_(table_)?option")]
    keywords = {call.args[0].value for call in calls if isinstance(call.args[0], ast.Constant)}
    assert "EdgeOptions.weight" in keywords
    for keyword in keywords:
        class_name, _, field = keyword.rpartition(".")
        assert field in (inspect.signature(getattr(mp, class_name)).parameters if class_name else KEYWORDS)
        assert Message(name_option(keyword)).shell_text in FLAGS


def test_warnings_that_name_options_are_messages():
    for name, tree in TREES.items():
        for call in iter_calls(tree, r"warnings\.warn|logger\.\w+"):
            variables = {node.id for node in ast.walk(call) if isinstance(node, ast.Name)}
            values = [
                node.value
                for node in ast.walk(tree)
                if isinstance(node, ast.Assign)
                and ast.unparse(node.targets[0]) in variables
                and (node in tree.body or 0 < call.lineno - node.lineno < 10)
            ]
            if re.search(
                r"name_(\w*option|command)|select_text", " ".join(map(ast.unparse, [call, *values]))
            ):
                assert ast.unparse(call.args[0]).startswith("Message("), f"{name}:{call.lineno}"
