"""run, plan, bench, devices and ops, as a script sees them."""

import json
import os
import pty
import resource
import struct
import subprocess
import unittest
from pathlib import Path

from harness import GRADC, ROOT, CommandTest

REGRESSION = ROOT / "graphs/linear_regression.json"
NO_DRIVER = {"VK_DRIVER_FILES": "/nonexistent.json", "VK_ICD_FILENAMES": "/nonexistent.json"}


class Run(CommandTest):
    def test_values_and_gradients_match_the_closed_form(self):
        self.write("x.csv", "1,2,3\n4,5,6\n")
        self.write("t.csv", "1\n2\n")
        for device in ("cpu", "ref", "vulkan"):
            result = self.json(
                "run", REGRESSION, "--device", device, "--input=x=x.csv", "--input", "target=t.csv", "--grad"
            )
            self.assertEqual(result["outputs"]["y"], {"dtype": "f32", "shape": [2, 1], "data": [4.5, 9]})
            self.assertEqual(result["gradients"]["w"]["data"], [31.5, 42, 52.5])
            self.assertEqual(result["stats"]["launches"], 1)
            self.assertEqual(result["stats"]["downloads"], int(device == "vulkan"))

    def test_json_numbers_read_back_exactly(self):
        data = {"f32": [0.1, 1e-45, -0.0, 7.038531e-26], "f64": [0.1, 5e-324], "i64": [2**63 - 1], "bool": [True]}
        inputs = {name: {"dtype": name, "data": values} for name, values in data.items()} | {
            "odd": {"data": ["nan", "-inf"]}
        }
        outputs = self.json(
            "run", self.write("g.json", {"inputs": inputs, "outputs": list(inputs)}), "--device", "cpu"
        )["outputs"]
        self.assertEqual(struct.pack("4f", *outputs["f32"]["data"]), struct.pack("4f", *data["f32"]))
        for name in ("f64", "i64", "bool", "odd"):
            self.assertEqual(outputs[name]["data"], inputs[name]["data"])

    def test_saved_results_come_back_as_params(self):
        self.gradc("run", REGRESSION, "--device", "cpu", "--dump", "all", "--grad", "--out", "results")
        self.assertEqual(
            sorted(path.stem for path in (self.folder / "results").iterdir()),
            ["grad.w", "loss", "target", "w", "x", "y"],
        )
        steps = self.write("steps.jsonl", '{"update": {"optimizer": "sgd", "lr": 0.1}}\n\n{}\n')
        lines = self.gradc("run", REGRESSION, "--device", "cpu", "--steps", steps, "--json").stdout.splitlines()
        self.gradc("run", REGRESSION, "--device", "cpu", "--steps", steps, "--dump", "w", "--out", "p.safetensors")
        resumed = self.json("run", REGRESSION, "--device", "cpu", "--params", "p.1.safetensors")
        self.assertEqual(resumed["outputs"], json.loads(lines[1])["outputs"])

    def test_standard_input_is_answered_line_by_line_and_past_errors(self):
        command = [GRADC, "run", REGRESSION, "--device", "cpu", "--steps", "-", "--json"]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as run:

            def ask(line):
                print(line, file=run.stdin, flush=True)
                return json.loads(run.stdout.readline())

            self.assertIn("line 1", ask("{oops")["error"])
            self.assertIn("did you mean 'grad'", ask('{"gard": true}')["error"])
            self.assertEqual(ask('{"set": {"x": [[2, 0, 0]]}}')["outputs"]["y"]["data"], [1])
            run.stdin.close()
            self.assertEqual(run.wait(), 2)

    def test_steps_read_the_same_however_they_were_saved(self):
        lines = ["# note", '{"set": {"x": [[2, 0, 0]]}}', "/* note */", "", '{"set": {"x": [[4, 0, 0]]}}']
        for encoding, ending in (("utf-8-sig", "\r\n"), ("utf-8", "\r"), ("utf-16", "\r\n"), ("utf-32-be", "\n")):
            (self.folder / "steps").write_bytes(ending.join([*lines, "{oops"]).encode(encoding))
            for path in ("steps", "-"):
                with self.subTest(encoding=encoding, path=path), open(self.folder / "steps") as saved:
                    flags = ("--device", "cpu", "--json", "--steps", path)
                    printed = self.gradc("run", REGRESSION, *flags, stdin=saved, status=2).stdout
                    *results, failure = map(json.loads, printed.splitlines())
                    self.assertEqual([result["outputs"]["y"]["data"] for result in results], [[1], [2]])
                    self.assertIn("line 6: column 2", failure["error"])

    def test_a_column_that_may_have_decimal_commas_is_not_read_as_two(self):
        def run(shape, status):
            graph = self.write("g.json", {"inputs": {"x": {"shape": shape}}, "outputs": ["x"]})
            return self.gradc("run", graph, "--device", "cpu", "--input", "x=x.csv", status=status)

        self.write("x.csv", "1,5\n2,25\n3,75\n")
        self.assertIn("decimal commas", run(["n"], 2).stderr)
        self.assertIn("f32[3, 2]", run(["n", 2], 0).stdout)
        self.assertIn("f32[6]", run([6], 0).stdout)

    def test_steps_in_a_list_are_refused_with_the_right_form(self):
        done = self.gradc("run", REGRESSION, "--device", "cpu", "--steps", "-", input="[\n{}\n]", status=2)
        self.assertIn("line 1: a step is a JSON object on one line", done.stderr)

    def test_bad_usage_is_status_2_with_the_cause(self):
        for flags, cause in {
            "--device cuda": "unknown device 'cuda'",
            "--dim btach=3": "did you mean 'batch'",
            "--dim batch=-1": "NAME=N",
            "--seed x": "--seed",
            "--input x": "NAME=FILE",
            "--input x=absent.npy": "absent.npy",
            "--dump lsos": "did you mean 'loss'",
            "--matmul-precision f8": "f32, f16 or int8",
            "--limits no-f64,minimun": "did you mean 'minimum'",
            "--grda": "did you mean '--grad'",
        }.items():
            device = [] if "--device" in flags else ["--device", "cpu"]
            self.assertIn(cause, self.json("run", REGRESSION, *device, *flags.split(), status=2)["error"])

    def test_with_no_driver_the_cpu_works_and_vulkan_says_what_to_install(self):
        self.assertEqual(self.json("run", REGRESSION, env=NO_DRIVER)["device"], "cpu")
        self.assertIn(
            "mesa-vulkan-drivers", self.gradc("run", REGRESSION, "--device", "vulkan", env=NO_DRIVER, status=3).stderr
        )

    def test_a_failed_write_is_status_3(self):
        with open("/dev/full", "w") as full:
            self.gradc("run", REGRESSION, "--device", "cpu", stdout=full, status=3)
        reader, writer = os.pipe()
        os.close(reader)
        self.gradc("run", REGRESSION, "--device", "cpu", "--steps", "-", input="{}\n{}\n", stdout=writer, status=3)
        os.close(writer)

    def test_a_full_disk_is_status_3_and_leaves_the_old_files(self):
        def fill_disk():
            resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

        def files():
            return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

        outs = [("run", "g.json", "--out", out) for out in ("y.npy", "y.npz", "y.safetensors", "folder")]
        for size in (2, 5000):  # A small golden is in the graph file, and a large one beside it.
            for command in [*outs, ("test", "g.json", "--update")]:
                with self.subTest(size=size, command=command):
                    self.write("g.json", {"inputs": {"y": {"shape": [size], "data": 1}}, "outputs": ["y"]})
                    self.gradc(*command, "--device", "cpu")
                    graph = json.loads((self.folder / "g.json").read_text())
                    self.write("g.json", graph | {"inputs": {"y": {"shape": [size], "data": 2}}})
                    before = files()
                    done = self.gradc(*command, "--device", "cpu", status=3, preexec_fn=fill_disk)
                    self.assertIn("cannot write", done.stdout + done.stderr)
                    self.assertEqual(files(), before)
        self.assertIn("No space", self.gradc("run", REGRESSION, "--device=cpu", "--profile=/dev/full", status=3).stderr)

    def test_a_tensor_too_large_for_the_host_is_status_3_and_the_session_goes_on(self):
        graph = self.write("g.json", {"inputs": {"x": {"dtype": "f64", "shape": ["n"]}}, "outputs": ["x"]})
        steps = "".join(json.dumps({"set": {"x": x}}) + "\n" for x in ({"shape": [2**40], "data": 0}, [7]))
        lenient = {f"{tool}_OPTIONS": "allocator_may_return_null=1" for tool in ("ASAN", "TSAN")}
        if Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "1":
            self.skipTest("this kernel grants any allocation")
        done = self.gradc("run", graph, "--device=cpu", "--steps=-", "--json", input=steps, env=lenient, status=3)
        failed, served = map(json.loads, done.stdout.splitlines())
        self.assertIn("out of host memory", failed["error"])
        self.assertEqual(served["outputs"]["x"]["data"], [7])

    def test_processes_share_a_shader_cache_which_may_be_read_only(self):
        command = [GRADC, "run", REGRESSION, "--device=vulkan", "--grad", "--json"]
        cache = {"XDG_CACHE_HOME": str(self.folder)}
        runs = [subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | cache) for _ in range(3)]
        results = [json.loads(run.communicate()[0])["gradients"] for run in runs]
        shaders = self.folder / "gradc/shaders"
        self.assertEqual({path.suffix for path in shaders.iterdir()}, {".pipeline"})
        next(shaders.iterdir()).unlink()
        shaders.chmod(0o555)
        self.addCleanup(shaders.chmod, 0o755)
        self.assertEqual(results, [self.json(*command[1:-1], env=cache)["gradients"]] * 3)

    def test_text_is_summarised_and_coloured_only_on_a_terminal(self):
        graph = self.write(
            "g.json", {"inputs": {"a\x1b[2J": {"shape": [1000, 1000], "data": 2}}, "outputs": ["a\x1b[2J"]}
        )
        text = self.gradc("run", graph, "--device", "cpu").stdout
        self.assertNotIn("\x1b", text)
        self.assertLess(len(text), 500)
        reader, terminal = pty.openpty()
        self.gradc("run", graph, "--device", "cpu", stdout=terminal)
        self.assertEqual(b"\x1b[1m" in os.read(reader, 4096), "NO_COLOR" not in os.environ)
        os.close(reader)
        os.close(terminal)

    def test_trace_logs_each_transfer_and_kernel(self):
        done = self.gradc("run", REGRESSION, "--device", "vulkan", "--trace", "--json")
        stats = json.loads(done.stdout)["stats"]
        words = [line.split()[0] for line in done.stderr.splitlines()]
        for word in ("upload", "kernel", "download"):
            self.assertEqual(words.count(word), stats[word + "s"])


class Inspect(CommandTest):
    def test_the_memory_bound_workloads_are_one_kernel(self):
        for device, folder in (("cpu", "cpu"), ("vulkan", "gpu")):
            for name in ("chain", "norm", "norm_back"):
                plan = self.json("plan", ROOT / f"graphs/workloads/{folder}/{name}.json", "--device", device)
                self.assertEqual(len(plan["kernels"]), 1, name)

    def test_plan_names_each_value(self):
        text = self.gradc("plan", REGRESSION, "--device", "cpu", "--grad").stdout
        self.assertRegex(text, r"\bloss +f32\[.*arena +\d+ +4 +\d+ to output")

    def test_plan_does_not_name_a_node_for_the_positions_that_it_shares(self):
        nodes = {"a": {"op": "argmax", "args": ["x"]}, "b": {"op": "argmin", "args": ["z"]}}
        inputs = {"x": {"shape": [8, 5], "data": 0}, "z": {"shape": [9, 5], "data": 0}}
        graph = self.write("g.json", {"inputs": inputs, "nodes": nodes, "outputs": ["a", "b"]})
        kernels = self.json("plan", graph, "--device", "cpu")["kernels"]
        self.assertEqual([kernel["nodes"] for kernel in kernels], ["a", "b"])

    def test_bench_replays_with_no_transfer(self):
        result = self.json("bench", REGRESSION, "--device", "vulkan", "--grad", "--seconds", 0)
        self.assertGreater(result["median_us"], 0)
        self.assertIn("compile_ms", result)
        self.assertEqual(
            [result["stats"][key] for key in ("launches", "uploads", "downloads", "recorded")], [1, 0, 0, 0]
        )

    def test_devices_lists_all_three_kinds(self):
        self.assertEqual([device["id"] for device in self.json("devices")["devices"]][:3], ["cpu", "ref", "vulkan:0"])

    def test_each_device_takes_its_own_profiles_from_limits(self):
        cpu, _, vulkan, *_ = self.json("devices", "--limits", "no-f64,portable")["devices"]
        self.assertEqual(vulkan["properties"]["f64"], "no")
        self.assertEqual(cpu, self.json("devices", "--limits", "portable")["devices"][0])

    def test_the_manual_holds_the_op_table(self):
        self.assertTrue((ROOT / "docs/ops.md").read_text().endswith(self.gradc("ops", "--markdown").stdout))

    def test_fashion_mnist_agrees_between_the_cpu_and_vulkan(self):
        self.assertIn("grad.hidden.w", self.gradc("diff", ROOT / "graphs/fashion_classifier.json", "--grad").stdout)


def free_bytes():
    return 1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])


class Large(CommandTest):
    @unittest.skipIf(free_bytes() < 21 << 30, "needs 21 GiB of free memory")
    def test_the_cpu_is_right_past_4_gib(self):
        if b"__tsan_init" in Path(GRADC).read_bytes():
            self.skipTest("the thread sanitizer's shadow memory would not fit")
        rows, columns = 66_001, 65_537
        places = [0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, rows * columns - 1]
        graph = {
            "inputs": {
                "row": {"dtype": "u8", "data": [[i % 101] for i in range(rows)]},
                "column": {"dtype": "u8", "data": [i % 127 for i in range(columns)]},
                "places": {"dtype": "i64", "data": places},
            },
            "nodes": {
                "table": {"op": "add", "args": ["row", "column"]},
                "flat": {"op": "reshape", "args": ["table"], "shape": [-1]},
                "picked": {"op": "take", "args": ["flat", "places"]},
                "peaks": {"op": "max", "args": ["table"], "axes": [1]},
            },
            "outputs": ["picked", "peaks"],
        }
        result = self.json("run", self.write("g.json", graph), "--device", "cpu", "--no-fuse")
        self.assertGreater(result["stats"]["arena_bytes"], 2**32)
        self.assertEqual(result["outputs"]["picked"]["data"], [i // columns % 101 + i % columns % 127 for i in places])
        self.assertEqual(result["outputs"]["peaks"]["data"], [i % 101 + 126 for i in range(rows)])
