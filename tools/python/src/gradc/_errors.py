"""An exception for each of the command's exit statuses."""

import re


class Error(Exception):
    """Every failure of gradc's. The message is the command's, and `status` is its exit status."""

    status: int


class Mismatch(Error):
    """A check ran, and failed."""

    status = 1


class BadInput(Error, ValueError):
    """The graph, a file, an array or a keyword is at fault."""

    status = 2


class SystemFailure(Error, RuntimeError):
    """The device, the system or gradc is at fault."""

    status = 3


for _public in (Error, Mismatch, BadInput, SystemFailure):
    _public.__module__ = "gradc"  # As a traceback shows them.

_IN_PYTHON = {
    "--input": "a value in the call, as in session(x=array)",
    "--dim": "the keyword dims={'NAME': N}",
    "--eager": "session.step(eager=True)",
    "--training": "session.step(training=True)",
    **{
        "--" + keyword.replace("_", "-"): f"the keyword {keyword}"
        for keyword in ("device", "loss", "memory", "overwrite", "params", "partial_params", "seed")
    },
}


def error_of(message: str, status: int) -> Error:
    """The exception for a failure, with a note on each flag that the message advises."""
    error = {1: Mismatch, 2: BadInput}.get(status, SystemFailure)(message)
    for flag in dict.fromkeys(re.findall(r"(?<= )--[a-z-]+", message)):
        if flag in _IN_PYTHON:
            error.add_note(f"In Python, {flag} is {_IN_PYTHON[flag]}.")
    return error
