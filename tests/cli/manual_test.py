"""The commands that the manual shows work, and its links lead somewhere.

Each `$ ` line of a console block is run, and must exit 0 unless it ends with `# exits N`. A block that follows a line
ending in `NAME.ext`: is first saved under that name.
"""

import re
import shutil
import subprocess
import unittest

from harness import ENVIRONMENT, ROOT, CommandTest, shell_blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:`([\w.-]+\.\w+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def has_r():
    probe = ["Rscript", "-e", "library(jsonlite); library(processx)"]
    return shutil.which("Rscript") and subprocess.run(probe, capture_output=True).returncode == 0


class Manual(CommandTest):
    def test_commands(self):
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
                            ["bash", "-c", command], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True
                        )
                        self.assertEqual(done.returncode, int(status[1]) if status else 0, done.stdout + done.stderr)
        self.assertGreater(commands, 5)

    def test_the_training_page_learns_fashion_mnist(self):
        (self.folder / "graphs").symlink_to(ROOT / "graphs")
        printed = self.shell(shell_blocks("training.md")[0])
        self.assertGreater(float(re.findall(r"val.accuracy (\S+)", printed)[-1]), 0.86)
        self.assertTrue(list((self.folder / "results").glob("*.npy")))

    @unittest.skipUnless(has_r(), "needs R with jsonlite and processx")
    def test_the_r_example_prints_what_the_python_one_does(self):
        (self.folder / "graphs").symlink_to(ROOT / "graphs")
        sources = {name: body for name, _, body in BLOCK.findall((ROOT / "docs/steps.md").read_text())}
        losses = []
        for program, name in (("python3", "drive.py"), ("Rscript", "drive.R")):
            self.write(name, sources[name])
            printed = subprocess.check_output([program, name], cwd=self.folder, env=ENVIRONMENT, text=True)
            losses.append([float(number) for number in re.findall(r"\d+\.\d+", printed)])
        self.assertEqual(len(losses[0]), 3)
        for in_python, in_r in zip(*losses, strict=True):
            self.assertAlmostEqual(in_python, in_r, places=5)

    def test_links(self):
        for page in PAGES:
            for target in re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text())):
                self.assertTrue((page.parent / target).exists(), f"{page.name} links to {target}")
