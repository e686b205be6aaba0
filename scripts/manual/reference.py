"""Writes the pages of the reference from the docstrings."""

import inspect
import textwrap

from public_names import Name, public_names

import stoker as sk

_TITLES = {
    "stoker": "stoker",
    "array": "sk.Array",
    "ops": "Array functions",
}


def _page_of(name: Name) -> str | None:
    """`None` for a result's class and its members, which stay behind their function."""
    root, _, rest = name.path.partition(".")
    first = rest.partition(".")[0]
    if root != "sk":
        return None
    if inspect.ismodule(getattr(sk, first)):
        return first
    return "array" if first == "Array" else "ops" if first in vars(sk._core.ops) else "stoker"


def _table(heading: str, rows: list[tuple[str, str]]) -> list[str]:
    lines = [f"| `{name}` | {' '.join(words.split())} |" for name, words in rows]
    return ["\n".join([f"| {heading} | Meaning |", "| --- | --- |", *lines])] if rows else []


def _code(text: str, language: str) -> str:
    return f"```{language}\n{text}\n```"


def _section(name: Name, is_member: bool) -> list[str]:
    docstring = name.parsed
    parts = [f"{'###' if is_member else '##'} {name.path}"]
    if name.is_function or (inspect.isclass(name.thing) and name.parameters):
        called = name.path.rpartition(".")[2] if is_member else name.path
        signature = f"{called}({', '.join(name.parameters)})"
        parts.append(_code(textwrap.fill(signature, 80, subsequent_indent="    "), "python"))
    parts.append(docstring.description)
    for kind, heading in (("param", "Argument"), ("attribute", "Attribute")):
        parts += _table(heading, [(p.arg_name, p.description) for p in docstring.params if p.args[0] == kind])
    if docstring.returns:
        parts.append(f"**Returns:** {docstring.returns.description}")
    parts += [f"**Raises** `{error.type_name}`: {error.description}" for error in docstring.raises]
    return parts + [_code(example.description, "pycon") for example in docstring.examples]


def pages() -> dict[str, str]:
    """The Markdown of each page, by the stem of its file."""
    found: dict[str, list[str]] = {}
    page, owner = "", ""
    for name in public_names():
        page = _page_of(name) or page
        is_member = name.path.startswith(f"{owner}.")
        owner = owner if is_member else name.path
        parts = found.setdefault(page, [f"# {_TITLES.get(page, f'sk.{page}')}"])
        if name.text:  # or else it is among its class's attributes
            parts += _section(name, is_member)
    return {page: "\n\n".join(parts) for page, parts in found.items()}
