"""What each release wrote still opens, and its commands keep their JSON keys. pin.py made the folders.

scripts/check-packages builds each release's embedding example.
"""

import json
import shlex
import shutil

from harness import CommandTest
from pin import HERE, keys_of


class Release:
    def setUp(self):
        super().setUp()
        shutil.copytree(self.pinned, self.folder, dirs_exist_ok=True)
        self.commands = json.loads((self.folder / "commands.json").read_text())

    def run_line(self, command, **options):
        return self.gradc(*shlex.split(command), **options)

    def test_checkpoints_resume_to_where_the_release_arrived(self):
        for name, training in self.commands["training"].items():
            with self.subTest(name):
                resumed = f"--epochs 4 --resume {name}.checkpoint.safetensors --save {name}.now.safetensors --json"
                reports = map(json.loads, self.run_line(f"{training} {resumed}").stdout.splitlines())
                self.assertNotIn(1, [report.get("epoch") for report in reports])
                self.run_line(f"compare {name}.now.safetensors {name}.finished.safetensors")
                self.run_line(f"compare {name}.params.safetensors {name}.finished.safetensors", status=1)

    def test_saved_params_give_the_saved_results(self):
        for params in ("adamw.params.safetensors", "adamw.params.npz", "adamw.checkpoint.safetensors"):
            self.run_line(f"run network.json --params {params} --grad --device cpu --out now.safetensors")
            for results in ("results.safetensors", "results.npz", "results"):
                self.run_line(f"compare now.safetensors {results}")

    def test_goldens_and_imported_graphs_pass_on_every_device(self):
        self.assertTrue(list((self.folder / "network_case.golden").iterdir()))
        report = self.json("test", "network_case.json", "imported.json")
        self.assertEqual((report["passed"] >= 6, report["failed"], report["skipped"]), (True, 0, 0))

    def test_a_shrunk_graph_still_shows_its_fault(self):
        self.assertIn("log", self.run_line("run shrunk.json --check-finite --device cpu", status=1).stderr)

    def test_a_speed_baseline_opens(self):
        baseline = json.loads((self.folder / "baseline.json").read_text())
        self.write("baseline.json", baseline | {key: 1e9 for key in baseline if key.endswith("_us")})
        self.run_line(f"{self.commands['reports']['bench']} --baseline baseline.json")

    def test_each_command_keeps_its_keys(self):
        for name, command in self.commands["reports"].items():
            with self.subTest(name):
                printed = self.run_line(f"{command} --json", status=2 if name == "error" else 0).stdout
                keys = set().union(*(keys_of(json.loads(line)) for line in printed.splitlines()))
                pinned = set(json.loads((self.folder / f"reports/{name}.json").read_text()))
                self.assertGreater(len(pinned), 1)
                self.assertEqual(pinned - keys, set())


for commands in HERE.glob("*/commands.json"):
    name = f"Release_{commands.parent.name}"
    globals()[name] = type(name, (Release, CommandTest), {"pinned": commands.parent})
