"""No command loses a file, or shows one that it should not. Pipes, links and mapped files behave."""

import json
import os
import pty
import resource
import subprocess
import threading

from file_harness import CPU, FileTest, npy, protos, scaling
from harness import GRADC

SHOW = {"inputs": {"x": {"shape": ["n"]}}, "outputs": ["x"]}
DOUBLE = {"inputs": {"x": {"shape": ["n"]}}, "nodes": {"y": {"op": "add", "args": ["x", "x"]}}, "outputs": ["y"]}


def size_limit(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


class Inputs(FileTest):
    def test_no_output_replaces_an_input(self):
        self.put("data/y.npy", npy([1, 2]))
        self.put("other.npy", npy([3]))
        (self.folder / "soft.npy").symlink_to("data/y.npy")
        os.link(self.folder / "data/y.npy", self.folder / "hard.npy")
        self.write("g.json", DOUBLE)
        self.write("own.json", DOUBLE | {"inputs": {"x": {"shape": ["n"], "file": "data/y.npy"}}})
        self.write("case.json", DOUBLE | {"steps": [{"set": {"x": {"file": "data/y.npy"}}}]})
        self.write("steps.jsonl", "{}")
        given = ("g.json", *CPU, "--input", "x=data/y.npy")
        for command in (
            *(
                ("run", *given, "--out", out)
                for out in ("data/y.npy", "soft.npy", "hard.npy", "no/../soft.npy", "data")
            ),
            ("run", "g.json", *CPU, "--input", "x=data", "--out", "data"),
            ("run", "own.json", *CPU, "--input", "x=other.npy", "--out", "soft.npy"),
            ("run", *given, "--steps", "steps.jsonl", "--profile", "steps.jsonl"),
            ("run", *given, "--profile", "g.json"),
            ("bench", *given, "--seconds", 0, "--profile", "g.json"),
            ("plan", *given, "--report", "g.json"),
            ("test", "case.json", *CPU, "--junit", "case.json"),
            ("test", "case.json", *CPU, "--junit", "data/y.npy"),
        ):
            with self.subTest(command=command):
                self.assert_refused("would replace", *command)
        self.assert_refused("same file", "run", *given, "--out", "a.npz", "--profile", "./a.npz")
        for _ in range(2):  # Results may lie beside inputs, and replace older results.
            self.gradc("run", "g.json", *CPU, "--input", "x=other.npy", "--out", ".")

    def test_raw_bytes_come_only_from_the_graphs_folder(self):
        secret = self.folder / self.put("secret", b"password")
        self.put("got/weights/own.bin", b"12345678")
        (self.folder / "got/link").symlink_to("../secret")
        (self.folder / "got/up").symlink_to("..")

        def graphs(file):
            raw = {"dtype": "u8", "shape": [8], "file": file, "offset": 0}
            blank = {"inputs": {"s": {"dtype": "u8", "shape": [8], "data": 0}}, "outputs": ["s"]}
            self.write("got/blank.json", blank)
            steps = [{"expect": {"outputs": {"s": list(b"12345678")}}}]
            yield blank | {"inputs": {"s": raw}, "steps": steps}
            yield blank | {"steps": [steps[0] | {"set": {"s": raw}}]}
            yield blank | {"steps": [{"set": {"s": list(b"12345678")}, "expect": {"outputs": {"s": raw}}}]}
            yield {"model": "blank.json", "inputs": {"s": raw}, "steps": steps}

        for file in ("../secret", "..\\secret", str(secret), "link", "up/secret", "/proc/self/environ"):
            for graph in graphs(file):
                with self.subTest(graph=graph):
                    self.assert_refused("outside the graph's folder", "test", self.write("got/g.json", graph), *CPU)
        for graph in graphs("weights/own.bin"):
            self.gradc("test", self.write("got/g.json", graph), *CPU)

    def test_a_download_cache_and_tensor_files_elsewhere_still_work(self):
        self.put("blobs/b", protos.pack([1, 2]))
        self.put(
            "blobs/a",
            protos.model([protos.node("Neg", "w", "y")], stored=[protos.external("w", [2], location="w.bin")]),
        )
        self.write("blobs/c", {"inputs": {"y": {"shape": [2], "file": "w.bin", "offset": 0}}, "outputs": ["y"]})
        self.put("x.npy", npy([5]))
        (self.folder / "snapshot").mkdir()
        for name, blob in {"m.onnx": "a", "w.bin": "b", "g.json": "c"}.items():
            (self.folder / "snapshot" / name).symlink_to(f"../blobs/{blob}")
        self.write("snapshot/up.json", {"inputs": {"y": {"file": "../x.npy"}}, "outputs": ["y"]})
        for name, want in {"m.onnx": [-1, -2], "g.json": [1, 2], "up.json": [5]}.items():
            self.assertEqual(self.json("run", f"snapshot/{name}", *CPU)["outputs"]["y"]["data"], want)

    def test_a_pipe_is_read_once(self):
        self.put("x.npy", npy([1, 2]))
        self.write("g.json", DOUBLE | {"steps": [{"expect": {"outputs": {"y": [2, 4]}}}]})
        self.write("stdin.json", {"inputs": {"x": {"file": "/dev/stdin"}}, "outputs": ["x"]})
        self.shell("""
            gradc diff g.json --devices ref,cpu --input x=<(cat x.npy)
            cat x.npy | gradc run stdin.json --device cpu
            gradc test <(cat g.json) --device cpu --device ref --jobs 2 --input x=<(cat x.npy)
            mkfifo named; cat x.npy > named &
            timeout 60 gradc diff g.json --devices ref,cpu --input x=named""")

    def test_each_step_reads_a_named_pipe_anew(self):
        os.mkfifo(self.folder / "pipe")
        command = [GRADC, "run", self.write("g.json", SHOW), *CPU, "--steps", "-", "--json"]
        with subprocess.Popen(command, cwd=self.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            for value in (1, 2):
                threading.Thread(target=self.put, args=("pipe", npy([value])), daemon=True).start()
                process.stdin.write(b'{"set": {"x": {"file": "pipe"}}}\n')
                process.stdin.flush()
                self.assertEqual(json.loads(process.stdout.readline())["outputs"]["x"]["data"], [value])

    def test_a_mapped_file_that_is_cut_short_is_an_error(self):
        self.put("x.npy", npy([1] * 300_000))
        graph = {
            "inputs": {"x": {"shape": ["batch"]}},
            "params": {"w": {"data": 1}},
            "nodes": {"y": {"op": "mul", "args": ["x", "w"]}, "loss": {"op": "mean", "args": ["y"]}},
            "outputs": ["loss"],
            "loss": "loss",
        }
        flags = ["--input=x=x.npy", "--epochs=100000", "--batch-size=100000", "--data-memory=0", "--json"]
        command = [GRADC, "train", self.write("g.json", graph), *CPU, *flags]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            process.stdout.readline()
            os.truncate(self.folder / "x.npy", 100)
            last = process.stdout.readlines()[-1]
        self.assertEqual(process.returncode, 2)
        self.assertIn("x.npy: the file was cut short", json.loads(last)["error"])

    def test_external_data_costs_its_own_size(self):
        count = 1000
        self.put("w.bin", protos.pack([1] * 250 * count))
        stored = [protos.external(f"w{i}", [250], location="w.bin", offset=1000 * i, length=1000) for i in range(count)]
        self.put("m.onnx", protos.model([protos.node("Identity", "w0", "y")], stored=stored))
        with subprocess.Popen([GRADC, "run", "m.onnx", *CPU], cwd=self.folder, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        self.assertEqual(status, 0)
        self.assertLess(usage.ru_maxrss, 300_000)  # In KiB. A copy of the file for each tensor is a million.


class Outputs(FileTest):
    def test_a_folder_of_results_changes_as_one(self):
        def graph(value):
            tensors = {"a": {"data": [value]}, "b": {"shape": [5000], "data": value}}
            return self.write(f"{value}.json", {"inputs": tensors, "outputs": ["a", "b"]})

        self.gradc("run", graph(1), *CPU, "--out", "old")
        for out in ("old", "new/folder"):
            self.assert_refused(
                "cannot write", "run", graph(2), *CPU, "--out", out, status=3, preexec_fn=size_limit(999)
            )

    def test_standard_output_is_appended_to(self):
        self.write("g.json", {"inputs": {"x": {"data": 1}}, "outputs": ["x"]})
        self.shell("""
            echo first > log
            gradc generate bash --out /dev/stdout >> log
            { echo second; gradc run g.json --device cpu --profile /dev/fd/1; echo last; } > both""")
        self.assertEqual((self.folder / "log").read_text(), "first\n" + self.gradc("generate", "bash").stdout)
        self.assertRegex((self.folder / "both").read_text(), r"(?s)\Asecond\nx .*traceEvents.*last\n\Z")

    def test_a_dangling_link_is_followed(self):
        (self.folder / "link").symlink_to("second")
        (self.folder / "second").symlink_to("far/away")
        self.gradc("generate", "bash", "--out", "link")
        self.assertTrue((self.folder / "link").is_symlink())
        self.assertIn("gradc", (self.folder / "far/away").read_text())
        (self.folder / "loop").symlink_to("loop")
        self.assert_refused("symbolic links", "generate", "bash", "--out", "loop")

    def test_a_flag_with_no_value_or_two_is_refused(self):
        run = ("run", self.write("g.json", {"inputs": {"x": {"data": 1}}, "outputs": ["x"]}), *CPU)
        for words in (("--out=", "--json"), ("--out", "--json"), ("--out", "--jsno"), ("--out", ""), ("--out",)):
            self.assert_refused("--out has no value", *run, *words)
        for words in (("--out", "a", "--out", "b"), ("--seed=1", "--seed=2"), ("--device", "ref")):
            self.assert_refused("is given twice", *run, *words)
        self.gradc(*run, *CPU, "--stats", "--stats", "--out=--json")
        self.assertTrue((self.folder / "--json/x.npy").exists())

    def test_the_cache_is_private(self):
        graph = self.write("g.json", DOUBLE | {"inputs": {"x": {"data": [1, 2]}}})
        (self.folder / "old/gradc/shaders").mkdir(parents=True, mode=0o755)
        for cache in ("new", "old"):
            self.gradc("run", graph, "--device", "vulkan", env={"XDG_CACHE_HOME": str(self.folder / cache)})
            paths = [self.folder / cache / "gradc", *(self.folder / cache / "gradc").rglob("*")]
            self.assertEqual({path.stat().st_mode & 0o777 for path in paths}, {0o700, 0o600})

    def test_an_empty_no_color_leaves_colour_on(self):
        graph = self.write("g.json", {"inputs": {"x": {"data": 1}}, "outputs": ["x"]})
        for value, has_colour in (("", True), ("1", False)):
            screen, terminal = pty.openpty()
            self.gradc("run", graph, *CPU, stdout=terminal, env={"NO_COLOR": value})
            self.assertEqual(b"\x1b[" in os.read(screen, 1000), has_colour)
            os.close(screen)
            os.close(terminal)


class Import(FileTest):
    def setUp(self):
        super().setUp()
        self.put("a.onnx", scaling(2))
        self.put("b.onnx", scaling(3))
        self.gradc("import", "a.onnx", "--out", "g.json")

    def weight(self):
        self.write("x.csv", "1,1,1,1")
        return self.json("run", "g.json", *CPU, "--input", "x=x.csv")["outputs"]["y"]["data"][0]

    def assert_needs_overwrite(self):
        self.assert_refused("--overwrite", "import", "b.onnx", "--out", "g.json")
        self.gradc("import", "b.onnx", "--out", "g.json", "--overwrite")
        self.assertEqual(self.weight(), 3)

    def test_its_own_unedited_output_is_replaced(self):
        self.gradc("import", "b.onnx", "--out", "g.json")
        self.assertEqual(self.weight(), 3)

    def test_no_result_or_other_model_replaces_weights_or_a_checkpoint(self):
        nodes = {"loss": {"op": "mse", "args": ["w", "x"]}}
        self.write("fit.json", SHOW | {"params": {"w": {"shape": [], "data": 0}}, "nodes": nodes, "loss": "loss"})
        given = ("fit.json", *CPU, "--input", "x=" + self.put("x.npy", npy([1, 2])))
        self.gradc("train", *given, "--checkpoint", "c.safetensors")
        for kept in ("c.safetensors", "g.safetensors"):
            for command in (
                ("predict", *given, "--out"),
                ("run", *given, "--out"),
                ("run", *given, "--profile"),
                ("test", "fit.json", *CPU, "--junit"),
                ("train", *given, "--save"),
            ):
                self.assert_refused("would replace", *command, kept)
        self.gradc("train", *given, "--save", "g.safetensors", "--overwrite")

    def test_a_comment_is_kept(self):
        self.write("g.json", (self.folder / "g.json").read_text() + "// Mine.\n")
        self.assert_needs_overwrite()

    def test_steps_are_kept(self):
        self.gradc("test", "g.json", *CPU, "--update", "--input", "x=" + self.write("x.csv", "1,2,3,4"))
        self.assert_needs_overwrite()

    def test_changed_weights_are_kept(self):
        self.put("g.safetensors", (self.folder / "g.safetensors").read_bytes()[:-4] + protos.pack([7]))
        self.assert_needs_overwrite()

    def test_the_weights_of_a_renamed_graph_are_kept(self):
        (self.folder / "g.json").rename(self.folder / "mine.json")
        self.assert_needs_overwrite()

    def test_overwrite_spares_inputs_and_strangers(self):
        self.write("theirs.safetensors", "the original")
        self.assert_refused("not from an import", "import", "a.onnx", "--out", "theirs.json", "--overwrite")
        self.assert_refused("would replace", "import", self.put("m.json", scaling(2)), "--out", "m.json", "--overwrite")

    def test_a_failed_write_leaves_the_graph_and_its_weights(self):
        chain = [protos.node("Neg", f"n{i}", f"n{i + 1}") for i in range(100)]
        self.put("long.onnx", protos.model(chain, outputs="n100", stored=[protos.tensor("n0", [4], [5] * 4)]))
        command = ("import", "long.onnx", "--out", "g.json")
        self.assert_refused("cannot write", *command, status=3, preexec_fn=size_limit(999))


class Goldens(FileTest):
    def case(self, *steps, **more):
        graph = DOUBLE | {"inputs": {"x": {"shape": [300], "data": 0}}, "steps": list(steps)}
        return self.write("case.json", graph | more)

    def test_an_inserted_step_takes_no_other_steps_golden(self):
        self.gradc("test", self.case({"set": {"x": 1}}, {"set": {"x": 2}}), *CPU, "--update")
        first, second = self.read("case.json")["steps"]
        before = self.everything()
        self.gradc("test", self.case({"set": {"x": 5}}, first, second, first | {"set": {"x": 7}}), *CPU, "--update")
        self.assertEqual(self.read("case.json")["steps"][1]["expect"]["outputs"], first["expect"]["outputs"])
        for name in ("case.golden/0.safetensors", "case.golden/1.safetensors"):
            self.assertEqual((self.folder / name).read_bytes(), before[self.folder / name])
        files = set(self.everything())
        self.gradc(
            "test", self.case(*(step | {"set": {"x": 9}} for step in self.read("case.json")["steps"])), *CPU, "--update"
        )
        self.assertEqual(set(self.everything()), files)

    def test_a_golden_that_is_an_input_or_a_link_is_not_replaced(self):
        self.gradc("test", self.case({"set": {"x": 1}}), *CPU, "--update")
        (self.folder / "case.golden/1.safetensors").symlink_to(self.folder / self.write("mine", "mine"))
        before = self.everything()
        self.gradc("test", self.case({"set": {"x": {"file": "case.golden/0.safetensors"}}}, {}), *CPU, "--update")
        for name in ("case.golden/0.safetensors", "mine"):
            self.assertEqual((self.folder / name).read_bytes(), before[self.folder / name])

    def test_an_edit_during_an_update_is_kept(self):
        os.mkfifo(self.folder / "slow")
        command = [GRADC, "test", self.case({"set": {"x": {"file": "slow"}}}), *CPU, "--update", "--timeout=20"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True) as process:
            with open(self.folder / "slow", "wb") as pipe:  # Returns once the step is running.
                self.case(about="edited")
                pipe.write(npy([1] * 300))
            self.assertIn("edited while it ran", process.stdout.read())
        self.assertEqual(self.read("case.json")["about"], "edited")

    def test_a_failed_write_leaves_the_case_and_its_goldens(self):
        self.gradc("test", self.case({"set": {"x": 1}}), *CPU, "--update")
        self.case(self.read("case.json")["steps"][0] | {"set": {"x": 2}}, {}, about="long " * 1000)
        self.assert_refused(
            "cannot write", "test", "case.json", *CPU, "--update", status=3, preexec_fn=size_limit(4000)
        )
