"""The commands that the manual shows work, and its links lead somewhere.

Each `$ ` line of a console block is run, and must exit 0 unless it ends with `# exits N`. A block that follows a line
ending in `NAME.ext`: is first saved under that name.
"""

import os
import re
import subprocess
from pathlib import Path

from harness import GRADC, ROOT, CommandTest

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:`([\w.-]+\.\w+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Manual(CommandTest):
    def test_commands(self):
        environment = os.environ | {"PATH": f"{Path(GRADC).parent}:{os.environ['PATH']}"}
        commands = 0
        for page in PAGES:
            folder = self.folder / page.stem
            folder.mkdir()
            (folder / "graphs").symlink_to(ROOT / "graphs")
            for name, language, body in BLOCK.findall(page.read_text()):
                if name and language != "console":
                    (folder / name).write_text(body)
                lines = body.replace("\\\n", "").splitlines() if language == "console" else []
                for command in (line[2:] for line in lines if line.startswith("$ ")):
                    commands += 1
                    status = re.search(r"# exits (\d)$", command)
                    with self.subTest(page=page.name, command=command):
                        done = subprocess.run(
                            ["bash", "-c", command], cwd=folder, env=environment, capture_output=True, text=True
                        )
                        self.assertEqual(done.returncode, int(status[1]) if status else 0, done.stdout + done.stderr)
        self.assertGreater(commands, 5)

    def test_links(self):
        for page in PAGES:
            for target in re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text())):
                self.assertTrue((page.parent / target).exists(), f"{page.name} links to {target}")
