"""The `gradc` command. It stands outside the package, so that it starts without importing NumPy."""

import os
import sys

_PACKAGE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "gradc")
PROGRAM = os.path.join(_PACKAGE, "bin", "gradc")

# Debian names the package of a library after its version.
_SYSTEM_PACKAGES = {
    "libfmt": "libfmt{}",
    "libicudata": "libicu{}",
    "libicui18n": "libicu{}",
    "libicuuc": "libicu{}",
    "libprotobuf-lite": "libprotobuf-lite{}",
    "libstdc++": "libstdc++{}",
    "libz": "zlib1g",
}


def name_the_package(loader_message: str) -> str:
    """Adds to the message of a library that did not load, if a system package would mend that."""
    library, _, version = loader_message.partition(":")[0].partition(".so.")
    if library not in _SYSTEM_PACKAGES:
        return loader_message
    return f"{loader_message}. On Debian or Ubuntu, install the package {_SYSTEM_PACKAGES[library].format(version)}"


def main() -> int:
    import ctypes

    try:
        ctypes.CDLL(os.path.join(_PACKAGE, "lib", "libgradc-core.so"))
        os.execv(PROGRAM, [PROGRAM, *sys.argv[1:]])
    except OSError as error:
        print(f"gradc: error: {name_the_package(str(error))}", file=sys.stderr)
        return 3
