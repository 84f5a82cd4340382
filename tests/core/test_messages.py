"""Messages name keywords in Python, and flags on the command line."""

import pytest
from click.testing import CliRunner

import measureprop as mp
from measureprop.cli.main import main
from measureprop.core.messages import get_shell_text, name_option, quote_error


@pytest.mark.parametrize(
    ("arguments", "python", "shell"),
    [
        (["n_neighbors"], "n_neighbors", "--neighbors"),
        (["overwrite", True], "overwrite=True", "--overwrite"),
        (["header", False], "header=False", "--no-header"),
        (["SeedOptions.id"], "SeedOptions(id=...)", "--id-column"),
        (["SeedOptions.first_id", 0], "SeedOptions(first_id=0)", "--first-id 0"),
        (["SeedOptions.unlabelled", ""], "SeedOptions(unlabelled='')", "--unlabelled ''"),
        (["node_types", ("a", "b c")], "node_types=('a', 'b c')", "--node-types 'a,b c'"),
    ],
)
def test_option_has_both_spellings_in_a_nested_error(arguments, python, shell):
    error = mp.InputError(f"Failed. {quote_error(mp.InputError(f'Pass {name_option(*arguments)}.'))}")
    assert error.args == (f"Failed. Pass {python}.",)
    assert get_shell_text(error) == f"Failed. Pass {shell}."


def test_ids_and_paths_that_resemble_options_are_unchanged(tmp_path):
    path = tmp_path / "--self-loops max_iter.csv"
    path.write_text("source,target\n" + "--duplicates,{top_k}\n" * 2)
    with pytest.raises(mp.InputError, match=r"'--duplicates' and '\{top_k\}'.* set duplicates to"):
        mp.build(path, tmp_path / "graph", duplicates="error")
    arguments = ["build", str(path), "-o", str(tmp_path / "graph")]
    stderr = CliRunner().invoke(main, [*arguments, "--duplicates", "error"]).stderr
    assert "'--duplicates' and '{top_k}'" in stderr and "set --duplicates to" in stderr
    stderr = CliRunner().invoke(main, [*arguments, "--weight-column", "max_iter"]).stderr
    assert path.name in stderr and "'max_iter'" in stderr and "Set --weight-column to" in stderr


def test_error_from_a_worker_has_both_spellings(client):
    with pytest.raises(mp.InputError, match=r"^n_neighbors must be") as raised:
        client.submit(mp.Vectors, [[0]], 0).result()
    assert get_shell_text(raised.value).startswith("--neighbors must be")


def test_log_record_has_both_spellings(tmp_path, caplog):
    path = tmp_path / "100%s.csv"
    path.write_bytes("source,target\ncafé,b\n".encode("windows-1252"))
    mp.build(path, tmp_path / "python")
    assert "100%s.csv is not UTF-8" in caplog.text and "encoding='windows-1251'" in caplog.text
    stderr = CliRunner().invoke(main, ["build", str(path), "-o", str(tmp_path / "shell")]).stderr
    assert "100%s.csv is not UTF-8" in stderr and "--encoding windows-1251" in stderr
