import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gradc

ROOT = Path(__file__).parents[3]
PACKAGE = Path(gradc.__file__).parent


def test_the_command_the_module_and_the_wheel_have_one_version(command):
    assert command("--version").stdout.split() == ["gradc", gradc.__version__]
    assert importlib.metadata.version("gradc") == gradc.__version__


def test_vulkan_needs_nothing_outside_the_package(regression, command):
    regression.save("graph.json")
    environment = {**os.environ, "XDG_CACHE_HOME": os.path.abspath("cache"), "LD_DEBUG": "files"}
    done = command("bench", "graph.json", "--device", "vulkan", "--dim", "batch=1", env=environment)
    assert done.returncode == 0
    loaded = re.findall(r"calling init: (.*lib(?:glslang|SPIRV-Tools|gradc).*)", done.stderr)
    assert loaded and all(path.startswith(str(PACKAGE)) for path in loaded)


def test_a_missing_system_library_is_named_by_its_package():
    shutil.copytree(PACKAGE, "gradc", ignore=shutil.ignore_patterns("libglslang*", "libSPIRV*"))
    shutil.copy(PACKAGE.parent / "_gradc_launcher.py", ".")
    core = Path("gradc/lib/libgradc-core.so")
    core.write_bytes(re.sub(rb"libicuuc\.so\.\d\d", b"libicuuc.so.01", core.read_bytes()))
    for code in ("import gradc", "import _gradc_launcher as launcher; exit(launcher.main())"):
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert done.returncode != 0 and "install the package libicu01" in done.stderr


def test_a_missing_development_package_is_named():
    hidden = "-DCMAKE_IGNORE_PATH=/usr/include;/include"
    done = subprocess.run(["cmake", ROOT / "tools/python", hidden], capture_output=True, text=True)
    assert done.returncode != 0 and re.search(r"apt-get install .*libicu-dev", done.stderr)


def test_the_types_check_a_users_program():
    Path("program.py").write_text(
        "import gradc\n"
        "g = gradc.Graph()\n"
        "x = g.input('x', ['batch', 3])\n"
        "g.output(gradc.ops.softmax(2 * x @ x.T + 1, axis=0), 'y')\n"
        "total: float = gradc.load(g).step({'x': [[1, 2, 3]]}, grad=True)['y'].sum()\n"
        "gradc.ops.gelu(x, approximate='fast')\n"
        "gradc.load(g).step(gard=True)\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--config-file", ROOT / ".mypy.ini", "program.py"],
        capture_output=True,
        text=True,
    )
    assert re.findall(r"program.py:(\d+): error", done.stdout) == ["6", "7"], done.stdout
