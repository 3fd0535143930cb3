"""write_ops.py MODULE OUT: writes gradc.ops, with a typed function for each row of the built module's op table."""

import importlib.util
import keyword
import sys
from pathlib import Path
from typing import Any

HEAD = '''"""A function for each of gradc's ops. The build writes this file from the op table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from .graph import Body, Graph, Operand, Size, Value, apply, spread
'''
TYPES = {
    "integer": "Size",
    "number": "float | str",
    "flag": "bool",
    "text": "str",
    "integers": "Size | Sequence[Size]",
    "numbers": "float | Sequence[float]",
    "pairs": "Sequence[Sequence[Size]]",
    "any": "Any",
}


def python_name(name: str) -> str:
    return name + "_" if keyword.iskeyword(name) else name


def declare_attribute(attribute: dict[str, Any]) -> str:
    annotation = f"Literal{attribute['choices']!r}" if attribute["choices"] else TYPES[attribute["type"]]
    if attribute["name"] == "dtype":
        annotation = "Any"
    if not attribute["required"]:
        annotation += " | None = None" if attribute["default"] is None else f" = {attribute['default']!r}"
    return f"{python_name(attribute['name'])}: {annotation}"


def pass_attribute(attribute: dict[str, Any]) -> str:
    return f"({attribute['name']!r}, {python_name(attribute['name'])}, {attribute['default']!r})"


def write_function(op: dict[str, Any]) -> str:
    parameters, arguments = [], []
    for parameter in op["parameters"]:
        name = python_name(parameter["name"])
        arguments.append(f"*spread({name})" if parameter["variadic"] else name)
        if parameter["variadic"]:
            parameters.append(f"*{name}: Operand | Sequence[Operand]")
        else:
            parameters.append(f"{name}: Operand | None = None" if parameter["optional"] else f"{name}: Operand")
    attributes = [attribute for attribute in op["attributes"] if attribute["name"] not in arguments]
    # Required ones first, so that where the arguments are of a fixed number, all can follow them by position.
    attributes.sort(key=lambda attribute: not attribute["required"])
    keywords = [f"{python_name(body)}: Body" for body in op["bodies"]] + list(map(declare_attribute, attributes))
    is_variadic = any(parameter["variadic"] for parameter in op["parameters"])
    needs_no_value = all(parameter["optional"] for parameter in op["parameters"]) or bool(op["bodies"])
    if needs_no_value:
        keywords.append("graph: Graph | None = None")
    if keywords and not is_variadic and any(parameter["optional"] for parameter in op["parameters"]):
        parameters.append("*")
    call = [repr(op["name"]), f"[{', '.join(arguments)}]", f"[{', '.join(map(pass_attribute, attributes))}]"]
    if op["bodies"]:
        call.append("bodies={" + ", ".join(f"{body!r}: {python_name(body)}" for body in op["bodies"]) + "}")
    if needs_no_value:
        call.append("graph=graph")
    return (
        f"\n\ndef {python_name(op['name'])}({', '.join(parameters + keywords)}) -> Value:\n"
        f"    {op['summary']!r}\n"
        f"    return apply({', '.join(call)})\n"
    )


def main() -> None:
    spec = importlib.util.spec_from_file_location("_native", sys.argv[1])
    assert spec is not None
    native = importlib.util.module_from_spec(spec)
    assert spec.loader is not None
    spec.loader.exec_module(native)
    table = native.op_table()
    names = [python_name(op["name"]) for op in table]
    Path(sys.argv[2]).write_text(f"{HEAD}\n__all__ = {names!r}\n" + "".join(map(write_function, table)))


if __name__ == "__main__":
    main()
