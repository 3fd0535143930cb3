"""Runs the built gradc in a scratch folder."""

import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GRADC = os.environ.get("GRADC", str(ROOT / "build/gradc"))
ENVIRONMENT = os.environ | {"PATH": f"{Path(GRADC).parent}:{os.environ['PATH']}"}


def shell_blocks(page):
    return re.findall(r"(?ms)^```sh\n(.*?)^```$", (ROOT / "docs" / page).read_text())


class CommandTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def write(self, name, contents):
        (self.folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
        return name

    def gradc(self, *args, status=0, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        done = subprocess.run(
            [GRADC, *map(str, args)], cwd=self.folder, text=True, env=os.environ | (env or {}), **options
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def shell(self, script):
        done = subprocess.run(["bash", "-ec", script], cwd=self.folder, env=ENVIRONMENT, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def json(self, *args, **options):
        return json.loads(self.gradc(*args, "--json", **options).stdout)
