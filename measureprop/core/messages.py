"""Messages that name an option by its keyword in Python, and by its flag in the shell.

`name_option` embeds both spellings in a string, and `Message` separates them. A message carries both
texts, so the process that creates it, such as a dask worker, need not know which interface will show it.
Errors convert their argument themselves; a warning or a log record must be given a `Message`.
"""

import re
import shlex

from measureprop.core.urls import redact_message

# Unpaired high surrogates. No decoded file, path or argument contains one, so users' text never matches.
_START, _SEPARATOR, _END = "\ud800", "\ud801", "\ud802"
_ALTERNATIVES = re.compile(f"{_START}(.*?){_SEPARATOR}(.*?){_END}", re.DOTALL)

# The flags that differ from their keyword by more than hyphens.
_FLAGS = {
    "EdgeOptions.source": "--source-column",
    "EdgeOptions.target": "--target-column",
    "EdgeOptions.weight": "--weight-column",
    "SeedOptions.confidence": "--confidence-column",
    "SeedOptions.id": "--id-column",
    "SeedOptions.label": "--label-column",
    "SeedOptions.node_type": "--seed-node-type",
    "SeedOptions.separator": "--seed-separator",
    "SeedOptions.status": "--seed-status",
    "SeedOptions.weight": "--seed-weight-column",
    "id_column": "--vector-id-column",
    "n": "--count",
    "n_epochs": "--epochs",
    "n_landmarks": "--landmarks",
    "n_neighbors": "--neighbors",
}


class Message(str):
    """The text for Python, with the text for the command line as `shell_text`."""

    shell_text: str

    def __new__(cls, template: str) -> "Message":
        message = super().__new__(cls, redact_message(_ALTERNATIVES.sub(r"\1", template)))
        message.shell_text = redact_message(_ALTERNATIVES.sub(r"\2", template))
        return message


def resolve_template(template: str) -> str:
    """Return `template` without credentials, as a `Message` if its text depends on the interface."""
    if isinstance(template, Message):
        return template
    return Message(template) if _ALTERNATIVES.search(template) else redact_message(template)


def get_shell_text(source: object) -> str:
    """Return the command line's text for a message, an error or a warning."""
    message = source.args[0] if isinstance(source, BaseException) and source.args else source
    return message.shell_text if isinstance(message, Message) else str(source)


def select_text(python: str, shell: str) -> str:
    """Return a part of a template that reads `python` in Python, and `shell` on the command line."""
    return f"{_START}{Message(python)}{_SEPARATOR}{Message(shell).shell_text}{_END}"


def quote_error(error: BaseException) -> str:
    """Return the message of `error` as a part of another template."""
    return select_text(str(error), get_shell_text(error))


def name_option(keyword: str, value: object = None) -> str:
    """Return a part of a template that names an option, and its `value` unless that is None.

    `keyword` is ``Class.field`` for a field of `EdgeOptions` or `SeedOptions`.

    >>> message = Message(f"Set {name_option('max_iter')} or {name_option('EdgeOptions.weight', 3)}.")
    >>> message, message.shell_text
    ('Set max_iter or EdgeOptions(weight=3).', 'Set --max-iter or --weight-column 3.')
    """
    class_name, _, field = keyword.rpartition(".")
    python, shell = field, _FLAGS.get(keyword, "--" + field.replace("_", "-"))
    if value is not None:
        python += f"={value!r}"
    if class_name:
        python = f"{class_name}({python}{'=...' if value is None else ''})"
    if value is False:
        shell = shell.replace("--", "--no-", 1)
    elif value is not None and value is not True:
        shell += " " + shlex.quote(",".join(value) if isinstance(value, tuple) else str(value))
    return select_text(python, shell)


def name_table_option(keyword: str, value: object = None) -> str:
    """`name_option` for a field of `TableOptions`, where the table may hold edges, seeds or vectors."""
    option = name_option(keyword, value)
    return select_text(
        f"{option} (of EdgeOptions, SeedOptions or Vectors)", f"{option} (for seeds, --seed-{keyword})"
    )


def name_command(name: str) -> str:
    """Return a part of a template that names a public function, or the command of the same name."""
    return select_text(f"measureprop.{name}", f"`measureprop {name}`")
