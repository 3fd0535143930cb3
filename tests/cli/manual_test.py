"""The commands that the manual shows work and print what it shows, and its links and paths lead somewhere.

Each `$ ` line of a console block is run, and must exit 0 unless it ends with `# exits N`. Any lines below it must match
its output, with `...` for any text. A block that follows a line ending in `NAME.ext`: is first saved under that name.
"""

import doctest
import re
import shutil
import subprocess
import unittest

from harness import ENVIRONMENT, ROOT, CommandTest, shell_blocks

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:`([\w.-]+\.\w+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXAMPLE = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def has_r():
    probe = ["Rscript", "-e", "library(jsonlite); library(processx)"]
    return shutil.which("Rscript") and subprocess.run(probe, capture_output=True).returncode == 0


def portable(output):
    """Without what differs between machines: times, and the last digits of floats."""
    output = re.sub(r"[\d.]+ (us|ms|s)  \S+ rows/s", "TIME", output)
    return re.sub(r"\d+\.\d+(e[-+]\d+)?", lambda number: f"{float(number[0]):.3g}", output)


def matches(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(portable(shown), portable(printed), flags)


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


class Manual(CommandTest):
    def test_commands(self):
        # The manual shows the output of a machine with no GPU.
        checks_output = self.json("run", ROOT / "graphs/linear_regression.json")["device"] == "cpu"
        commands = 0
        for page in PAGES:
            folder = self.folder / page.stem
            folder.mkdir()
            (folder / "graphs").symlink_to(ROOT / "graphs")
            for name, language, body in BLOCK.findall(page.read_text()):
                if name and language != "console":
                    (folder / name).write_text(body)
                for command, shown in EXAMPLE.findall(body.replace("\\\n", "")) if language == "console" else []:
                    commands += 1
                    with self.subTest(page=page.name, command=command):
                        printed = self.run_example(command, folder)
                        if shown and checks_output:
                            self.assertTrue(matches(shown, printed), f"it printed:\n{printed}")
        self.assertGreater(commands, 50)

    def run_example(self, command, folder):
        status = re.search(r"# exits (\d)$", command)
        done = subprocess.run(
            ["bash", "-c", f"exec 2>&1; {command}"], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, int(status[1]) if status else 0, done.stdout)
        return done.stdout

    def test_stale_output_is_noticed(self):
        self.assertTrue(matches("...\nloss  4.69648\n", "y  1\nloss 4.69649\n"))
        self.assertFalse(matches("...\nloss  4.69648\n", "y  1\nloss 4.8\n"))
        self.assertFalse(matches("loss  4.69648\n", "y  1\nloss 4.69648\n"))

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
            for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
                with self.subTest(page=page.name, path=path, anchor=anchor):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors_of(target))

    def test_paths(self):
        # installing.md's lib/ is under the prefix, and a capital starts a placeholder.
        in_the_clone = r"(?<![\w/.-])(?:scripts|graphs|tests|tools|shaders|docs|cmake|\.ci|lib)/[a-z0-9_./-]*[a-z0-9]\b"
        for page in PAGES:
            for path in re.findall(in_the_clone, page.read_text()):
                if not (page.name == "installing.md" and path.startswith("lib/")):
                    with self.subTest(page=page.name, path=path):
                        self.assertTrue((ROOT / path).exists())
