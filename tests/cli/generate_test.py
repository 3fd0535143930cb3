"""The manual, the completions and the schema are true to the program. Each is tried in its own tool, if installed."""

import json
import re
import shutil
import subprocess
import unittest

from harness import ROOT, CommandTest

# Debian's own Python sees its python3-jsonschema, whichever Python runs the tests.
VALIDATOR = """import json, sys, jsonschema
schema, graphs = json.load(sys.stdin)
jsonschema.Draft7Validator.check_schema(schema)
check = jsonschema.Draft7Validator(schema)
print(json.dumps([[error.message[:200] for error in check.iter_errors(graph)] for graph in graphs]))"""
PYTHON = "/usr/bin/python3"


def succeeds(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


class Generate(CommandTest):
    def flags(self):
        """Each command's flags, by --help."""
        commands = re.findall(r"^  (\w+)  ", self.gradc("--help").stdout.split("Subcommands:")[1], re.MULTILINE)
        self.assertIn("generate", commands)
        return {name: set(re.findall(r"^  (--[\w-]+)", self.gradc(name, "--help").stdout, re.M)) for name in commands}

    def shell(self, *command):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True)
        self.assertEqual(done.stderr, "")
        return done.stdout

    def test_the_page_of_commands_is_current(self):
        page = (ROOT / "docs/commands.md").read_text()
        self.assertTrue(page == self.gradc("generate", "markdown").stdout, "gradc generate markdown > docs/commands.md")
        for name, flags in self.flags().items():
            section = page.split(f"## gradc {name}\n")[1].split("\n## ")[0]
            self.assertLessEqual(flags, set(re.findall(r"--[\w-]+", section)))

    @unittest.skipUnless(shutil.which("groff"), "needs groff")
    def test_the_man_page_has_every_flag(self):
        self.gradc("generate", "man", "--out", "gradc.1")
        text = self.shell("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=400n", "gradc.1")
        for name, flags in self.flags().items():
            self.assertIn(f"gradc {name} ", text)
            self.assertLessEqual(flags, set(re.findall(r"--[\w-]+", text)))

    def check_completions(self, complete):
        self.assertEqual(complete("gradc te"), {"test"})
        self.assertEqual(complete("gradc run g.json --device v"), {"vulkan"})
        self.assertEqual(complete("gradc generate s"), {"schema"})
        for name, flags in self.flags().items():
            self.assertEqual(complete(f"gradc {name} --"), flags | {"--help"})

    def test_bash(self):
        self.gradc("generate", "bash", "--out", "script")
        body = '. ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _gradc; echo "${COMPREPLY[@]}"'
        self.check_completions(lambda line: set(self.shell("bash", "-c", body, "-", *line.split()).split()))

    @unittest.skipUnless(shutil.which("fish"), "needs fish")
    def test_fish(self):
        self.gradc("generate", "fish", "--out", "script")

        def complete(line):
            text = self.shell("fish", "--no-config", "-c", "source script; complete -C $argv[1]", line)
            return {word for word in re.findall(r"^[^\t\n]+", text, re.M) if word.startswith(line.split()[-1])}

        self.check_completions(complete)

    @unittest.skipUnless(shutil.which("zsh"), "needs zsh")
    def test_zsh_is_given_every_flag(self):
        self.gradc("generate", "zsh", "--out", "script")
        body = '_arguments() { print -rl -- "$@" }; words=(gradc $1 --); CURRENT=3; . ./script'
        for name, flags in self.flags().items():
            specs = self.shell("zsh", "-fc", body, "-", name)
            self.assertEqual(set(re.findall(r"^\*?(--[\w-]+)", specs, re.M)), flags | {"--help"})

    @unittest.skipUnless(succeeds(PYTHON, "-c", "import jsonschema"), "needs python3-jsonschema")
    def test_the_schema_accepts_the_examples_and_refuses_what_gradc_does(self):
        paths = [path for path in (ROOT / "graphs").rglob("*.json") if "gpt" not in path.name]
        nodes = [
            {"op": "rellu", "args": ["x"]},
            {"op": "relu", "args": ["x", "x"]},
            {"op": "softmax", "args": ["x"], "axes": [0]},
            {"op": "softmax", "args": ["x"], "axis": 0.5},
            {"op": "reshape", "args": ["x"]},
            {"args": ["x"]},
        ]
        bad = [{"inputs": {"x": [1]}, "nodes": {"y": node}, "outputs": ["y"]} for node in nodes]
        bad += [{"input": {}}, {"inputs": {"x": {"dtype": "f31", "data": 1}}}]
        graphs = [json.loads(path.read_text()) for path in paths] + bad
        request = json.dumps([json.loads(self.gradc("generate", "schema").stdout), graphs])
        errors = json.loads(subprocess.check_output([PYTHON, "-c", VALIDATOR], input=request, text=True))
        self.assertEqual({path.name: found for path, found in zip(paths, errors, strict=False) if found}, {})
        for graph, found in zip(bad, errors[len(paths) :], strict=True):
            self.assertTrue(found, graph)
            self.gradc("run", self.write("g.json", graph), "--device", "ref", status=2)
