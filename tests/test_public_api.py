"""The declared names and keywords are those that the code accepts."""

import ast
import inspect
from dataclasses import fields
from pathlib import Path
from typing import Unpack, get_origin

import measureprop as mp
from measureprop.decision.output import TABLE_OPTIONS, OutputOptions
from measureprop.io.options import EdgeKeywords
from measureprop.methods.registry import METHODS, get_method_class
from measureprop.partition.options import BuildOptions
from measureprop.problem.builder import build_problem

EDGES, SEEDS = [("a", "b"), ("b", "c"), ("c", "d")], {"a": "cat", "d": "dog"}


def list_keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def test_typed_names_equal_lazy_names():
    tree = ast.parse(Path(mp.__file__).read_text())
    (block,) = [
        node for node in tree.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    ]
    typed_modules = {alias.asname: statement.module for statement in block.body for alias in statement.names}
    assert typed_modules == {name: getattr(mp, name).__module__ for name in mp.__all__}


def test_no_public_function_has_untyped_keywords():
    classes = mp.Result, mp.Ranking, mp.Job
    methods = [getattr(cls, name) for cls in classes for name in dir(cls) if not name.startswith("_")]
    for function in filter(callable, [*(getattr(mp, name) for name in mp.__all__), *methods]):
        if not (inspect.isclass(function) and issubclass(function, Exception)):
            for parameter in inspect.signature(function).parameters.values():
                if parameter.kind is parameter.VAR_KEYWORD:
                    assert get_origin(parameter.annotation) is Unpack, function


def test_declared_keywords_cover_the_options():
    expected = list_keywords(build_problem)
    for option_class in (BuildOptions, OutputOptions, *map(get_method_class, METHODS)):
        expected |= {field.name for field in fields(option_class)}
    assert expected <= list_keywords(mp.propagate)
    assert list_keywords(mp.Result.write) == set(TABLE_OPTIONS)
    assert list_keywords(mp.Ranking.update) == list_keywords(mp.Result.update)
    assert {"source", *EdgeKeywords.__annotations__} == {field.name for field in fields(mp.EdgeOptions)}


def test_listed_defaults_are_accepted():
    """A wrapper that applies the signature's defaults must get the result of a plain call."""

    def call_with_defaults(function, *args, **kwargs):
        arguments = inspect.signature(function).bind(*args, **kwargs)
        arguments.apply_defaults()
        return function(*arguments.args, **arguments.kwargs)

    assert call_with_defaults(mp.propagate, EDGES, SEEDS).labels.tolist() == ["cat", "cat", "dog", "dog"]
    assert call_with_defaults(mp.evaluate, EDGES, {"b": "cat", "c": "cat"}, seeds=SEEDS).accuracy == 0.5
