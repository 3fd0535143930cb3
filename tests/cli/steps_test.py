"""Steps that choose a loss, hold state, feed inputs, write files, and save or resume."""

import json
import math
import resource

from fault_test import node
from file_harness import FileTest, npy
from harness import GRADC, ROOT
from training_harness import TrainingTest

DEVICES = ("cpu", "ref", "vulkan")
ADAM = {"optimizer": "adam", "lr": 0.1}

# Each call draws anew, counts itself, and has something to learn and something to feed.
WALK = {
    "dims": {"n": 2},
    "inputs": {"x": {"shape": ["n"], "data": 1}, "i": {"dtype": "i32", "data": [0]}},
    "params": {"w": [2.0]},
    "state": {"calls": {"data": 0, "next": "more"}},
    "nodes": {
        "noise": node("random_normal", shape=["n"]),
        "scaled": node("mul", "x", "w"),
        "moved": node("add", "scaled", "noise"),
        "picked": node("take", "moved", "i"),
        "cost": node("mse", "picked", 0),
        "more": node("add", "calls", 1),
    },
    "outputs": ["x", "w", "calls", "picked"],
}
LEARN = {"loss": "cost", "update": ADAM, "feed": {"x": "moved"}}
DOUBLE = {"feed": {"x": "scaled"}}


def lines(steps):
    return "".join(json.dumps(step) + "\n" for step in steps)


def values(reply):
    return {name: tensor["data"] for name, tensor in reply["outputs"].items()}


class StepsTest(FileTest):
    def replies(self, steps, *flags, graph=WALK, device="cpu", **options):
        command = ["run", self.write("g.json", graph), f"--device={device}", "--steps=-", "--json", *flags]
        return [json.loads(line) for line in self.gradc(*command, input=lines(steps), **options).stdout.splitlines()]

    def values(self, steps, *flags, **options):
        return [values(reply) for reply in self.replies(steps, *flags, **options) if "error" not in reply]

    def refuses(self, cause, steps, *flags, graph=WALK):
        command = ["run", self.write("g.json", graph), "--device=cpu", "--steps=-", *flags]
        self.assert_refused(cause, *command, input=lines(steps))


class Calls(StepsTest):
    def test_two_losses_train_their_params_as_two_of_pytorchs_optimizers_do(self):
        nodes = {
            "made": node("mul", "g", "z"),
            "fake": node("matmul", "d", "made"),
            "true": node("matmul", "d", "real"),
            "not_fake": node("neg", "fake"),
            "not_true": node("neg", "true"),
            "fooled": node("softplus", "fake"),
            "missed": node("softplus", "not_true"),
            "d_loss": node("add", "fooled", "missed"),
            "g_loss": node("softplus", "not_fake"),
        }
        graph = {"inputs": {"z": [1, 2], "real": [3, -1]}, "params": {"g": [0.5, -1], "d": [1, 0.25]}}
        graph |= {"nodes": nodes, "outputs": ["g", "d"]}
        # g and d from PyTorch in f64, with an optimizer for each.
        for settings, wanted in [
            ({"optimizer": "adamw", "betas": [0.5, 0.9]}, [0.6991159, -0.7956829, 0.9358824, 0.6304686]),
            ({"optimizer": "sgd", "momentum": 0.9, "dampening": 0.5}, [0.6923697, -0.788714, 0.9728618, 0.7829727]),
            ({"optimizer": "adagrad", "lr_decay": 0.3}, [0.6076606, -0.8906303, 0.9278376, 0.4556876]),
        ]:
            turns = {
                "d": {"loss": "d_loss", "update": settings | {"lr": 0.1, "freeze": ["g"]}},
                "g": {"loss": "g_loss", "update": settings | {"lr": 0.05, "freeze": ["d"]}},
            }
            for device in DEVICES:
                last = self.replies([*map(turns.get, "ddgdgggd"), {}], graph=graph, device=device)[-1]
                self.assertEqual(last["stats"]["recordings"], 3)
                for got, want in zip(values(last)["g"] + values(last)["d"], wanted, strict=True):
                    self.assertAlmostEqual(got, want, delta=2e-6)

    def test_a_bad_loss_is_refused(self):
        self.refuses("did you mean 'cost'", [{"loss": "cots"}])
        self.refuses("the loss 'moved' is f32[2]", [{"loss": "moved", "grad": True}])

    def test_advance_false_holds_state_and_does_not_compute_it(self):
        hold = {"advance": False, "outputs": ["calls"]}
        for device in DEVICES:
            replies = self.replies([{}, hold, hold, {}, {}], device=device)
            self.assertEqual([values(reply)["calls"] for reply in replies], [[0], [1], [1], [1], [2]])
            self.assertEqual(replies[1]["stats"]["kernels"], 0)

    def test_a_fed_value_stays_on_the_device(self):
        quiet = DOUBLE | {"outputs": []}
        for device in DEVICES:
            replies = self.replies([quiet, quiet, quiet, {}, {"set": {"x": [1, 1]}} | DOUBLE, {}], device=device)
            self.assertEqual([values(reply)["x"] for reply in replies[3:]], [[8, 8], [1, 1], [2, 2]])
            stats = replies[2]["stats"]
            self.assertEqual([stats[key] for key in ("launches", "recorded", "uploads", "downloads")], [1, 0, 0, 0])

    def test_inputs_are_fed_together(self):
        graph = {"inputs": {"a": [1], "b": [2], "c": {"shape": [1]}}, "nodes": {"s": node("add", "a", "b")}}
        graph["outputs"] = ["a", "b"]
        steps = [{"feed": {"a": "b", "b": "a"}}, {"feed": {"a": "b", "b": "s", "c": "a"}}, {"outputs": ["all"]}]
        for device in DEVICES:
            for flags in [[], ["--eager"], ["--poison"], ["--check-finite"]]:
                last = self.values(steps, *flags, graph=graph, device=device)[-1]
                self.assertEqual(last, {"a": [1], "b": [3], "c": [2], "s": [4]}, (device, flags))

    def test_a_fed_input_moves_with_the_device(self):
        steps = [DOUBLE, DOUBLE | {"device": "vulkan"}, {"device": "ref"}]
        self.assertEqual(self.values(steps)[-1]["x"], [4, 4])

    def test_a_bad_feed_is_refused(self):
        self.refuses("feed: input 'x' is f32[2], but 'picked' is f32[1]", [{"feed": {"x": "picked"}}])
        self.refuses("feed: input 'i' is i32[1], but 'picked' is f32[1]", [{"feed": {"i": "picked"}}])
        self.refuses("param 'w' is not one", [{"feed": {"w": "picked"}}])
        self.refuses("did you mean 'moved'", [{"feed": {"x": "mvoed"}}])
        self.refuses("feed: expected an object", [{"feed": ["x"]}])

    def test_a_fed_input_is_not_made_anew_for_another_size(self):
        graph = WALK | {"inputs": WALK["inputs"] | {"y": {"shape": ["n"]}}}
        self.refuses("no longer fits", [DOUBLE, {"set": {"y": [1, 2, 3]}}], graph=graph)

    def test_a_line_repeats_its_steps_until_one_fails(self):
        loop = {"repeat": 3, "steps": [DOUBLE, {}]}
        got = self.values([loop, loop | {"repeat": 0}, {}])
        self.assertEqual([each["x"][0] for each in got], [1, 2, 2, 4, 4, 8, 8])
        replies = self.replies([{"repeat": 9, "steps": [DOUBLE, {"loss": "no"}]}, {}], status=2)
        self.assertIn("line 1, round 0, step 1", replies[1]["error"])
        self.assertEqual(values(replies[2])["x"], [2, 2])
        self.refuses("past the limit", [loop | {"repeat": 2**62}])
        self.refuses("0 or more", [loop | {"repeat": -1}])
        self.refuses('"steps": [...]', [{"repeat": 2}])


class Gan(StepsTest):
    def test_the_example_learns_what_the_manual_says(self):
        graph = json.loads((ROOT / "graphs/gan.json").read_text())
        steps = [json.loads(line) for line in (ROOT / "graphs/gan.jsonl").read_text().splitlines() if line[0] != "#"]
        for device in ["cpu", "vulkan"]:
            batches = self.values(steps + [{}] * 20, graph=graph, device=device)[-20:]
            for name, wanted, within in [("fake_mean", 2, 0.1), ("fake_std", 0.5, 0.1), ("d_loss", math.log(4), 0.02)]:
                self.assertAlmostEqual(sum(batch[name][0] for batch in batches) / 20, wanted, delta=within)

    def test_the_devices_agree_on_it(self):
        self.gradc("diff", ROOT / "graphs/gan.json", "--grad")


class Failures(StepsTest):
    def assert_changes_nothing(self, bad, cause, *flags, status=2, **options):
        for device in DEVICES:
            start = [LEARN | {"checkpoint": f"{device}.ckpt"}, LEARN]
            replies = self.replies([*start, bad(device), LEARN, {}], *flags, device=device, status=status, **options)
            self.assertIn(cause, replies.pop(2)["error"])
            self.assertEqual(list(map(values, replies)), self.values([LEARN] * 3 + [{}], device=device))
            (self.folder / f"{device}.ckpt").unlink()

    def test_an_index_out_of_range_undoes_a_resume(self):
        def bad(device):
            return LEARN | {"resume": f"{device}.ckpt", "set": {"i": [5]}, "out": "o.npz"}

        self.assert_changes_nothing(bad, "out of range")
        self.assertFalse((self.folder / "o.npz").exists())

    def test_a_value_that_is_not_finite_undoes_a_set(self):
        bad = LEARN | {"set": {"x": ["nan", 1], "w": [7]}}
        self.assert_changes_nothing(lambda _: bad, "NaN", "--check-finite", status=1)

    def test_a_write_that_fails_undoes_the_call(self):
        for key in ["out", "save", "checkpoint"]:
            bad = LEARN | {"out": "fine.npz", "set": {"w": [7]}, key: "g.json/below.npz"}
            self.assert_changes_nothing(lambda _, bad=bad: bad, "g.json")
            self.assertEqual([path.name for path in self.folder.iterdir()], ["g.json"])

    def test_a_full_disk_leaves_the_old_checkpoint(self):
        self.replies([LEARN | {"checkpoint": "c"}])
        before = self.everything()
        steps = [{"resume": "c"}, LEARN | {"checkpoint": "c"}, {}]
        got = self.values(steps, status=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)))
        self.assertEqual(self.everything(), before)
        self.assertEqual(got, self.values([{"resume": "c"}, {}]))

    def test_params_that_diverged_are_not_saved(self):
        steps = [{"checkpoint": "c"}, LEARN | {"set": {"x": ["inf", 1]}, "checkpoint": "c"}, {"resume": "c"}]
        replies = self.replies(steps, status=1)
        self.assertIn("param 'w' is not finite", replies[1]["error"])
        self.assertEqual(values(replies[2])["w"], [2])

    def test_a_skipped_update_feeds_nothing(self):
        graph = WALK | {"inputs": WALK["inputs"] | {"y": {"shape": [2]}}}
        step = {"loss": "cost", "update": ADAM | {"skip_non_finite": True}, "feed": {"y": "scaled"}}
        read = {"outputs": ["y"]}
        steps = [step | {"set": {"x": ["inf", 1]}}, read, step | {"set": {"x": [1, 3]}}, read]
        for device in DEVICES:
            replies = self.replies(steps, graph=graph, device=device, status=2)
            self.assertIn("input 'y' has no value", replies[1]["error"])
            self.assertEqual(values(replies[3]), {"y": [2, 6]})


class Files(StepsTest):
    def test_out_holds_the_results_and_the_reply_does_not(self):
        for path in ["o.npz", "o.safetensors", "folder"]:
            read = {"set": {"x": {"file": path, "key": "scaled"}}, "outputs": ["scaled"], "out": path}
            steps = [{"outputs": ["scaled"], "out": path}, read, read, {}]
            replies = self.replies(steps)
            self.assertEqual(replies[0]["outputs"], {"scaled": {"dtype": "f32", "shape": [2]}})
            self.assertEqual(values(replies[3])["x"], [4, 4])

    def test_paths_are_relative_to_the_steps_file(self):
        steps = [LEARN | {"out": "o.npz", "save": "p.npz", "checkpoint": "c"}, {"resume": "c"}]
        self.put("job/s.jsonl", lines(steps).encode())
        self.gradc("run", self.write("g.json", WALK), "--device=cpu", "--steps=job/s.jsonl")
        self.assertEqual({path.name for path in (self.folder / "job").iterdir()}, {"s.jsonl", "o.npz", "p.npz", "c"})

    def test_save_holds_the_params_after_the_update_and_may_go_on_from_them(self):
        wanted = self.values([LEARN | {"save": "p.npz"}, {}])[1]
        for _ in range(2):
            got = self.values([{"advance": False, "save": "p.npz"}], "--params=p.npz")[0]
            self.assertEqual((got["w"], got["calls"]), (wanted["w"], [1]))
        self.refuses("save takes a .safetensors or .npz file", [{"save": "p.npy"}])

    def test_no_input_is_replaced(self):
        self.put("x.npy", npy([1, 2]))
        self.replies([{"outputs": ["x"], "out": "x.npz"}])
        (self.folder / "link.npz").symlink_to("x.npz")
        for key in ["out", "save", "checkpoint"]:
            self.refuses("which is being read", [{key: "link.npz"}], "--input=x=x.npz", "--overwrite")
            self.refuses("which is being read", [{"set": {"x": {"file": "x.npz"}}, key: "x.npz"}], "--overwrite")
        self.refuses("which is being read", [{"out": "."}], "--input=x=x.npy")
        self.refuses("which is being read", [{"checkpoint": "g.json"}], "--overwrite")
        self.refuses("out and save name the same file", [{"out": "a.npz", "save": "./a.npz"}])

    def test_another_runs_checkpoint_needs_overwrite(self):
        name = "c.safetensors"
        self.replies([LEARN | {"checkpoint": name}] * 2)
        self.refuses('go on from it with "resume", or give --overwrite', [{"checkpoint": name}])
        self.refuses("save would replace the checkpoint", [{"save": name}])
        self.refuses("out would replace the checkpoint", [{"out": name}], "--overwrite")
        self.refuses("name another file", [{"checkpoint": self.write("notes.txt", "mine")}])
        self.replies([{"resume": name}, {"checkpoint": name}])
        self.assertEqual(self.values([{"resume": name, "checkpoint": name}])[0]["calls"], [4])
        self.replies([{"checkpoint": name}], "--overwrite")
        self.assertEqual(self.values([{"resume": name}])[0]["calls"], [1])


class Resuming(StepsTest):
    def test_a_resumed_run_is_the_whole_run_bit_for_bit(self):
        for device in DEVICES:
            how = {"device": device}
            start = [LEARN | {"set": {"x": [1, 2, 3]}}, LEARN | {"checkpoint": "half"}]
            whole = self.values([*start, LEARN, LEARN | {"checkpoint": "whole"}], "--seed=5", "--overwrite", **how)
            rest = [LEARN | {"resume": "half"}, LEARN | {"checkpoint": "rest"}]
            self.assertEqual(self.values(rest, "--seed=5", "--overwrite", **how), whole[2:])
            self.assertEqual((self.folder / "rest").read_bytes(), (self.folder / "whole").read_bytes())

    def test_resume_goes_back_to_before_the_optimizer_began(self):
        start = {"outputs": [], "advance": False, "checkpoint": "c"}
        for device in DEVICES:
            back = LEARN | {"resume": "c", "set": {"x": 1}}
            replies = self.replies([start, LEARN, LEARN, LEARN, back, LEARN, LEARN], "--overwrite", device=device)
            self.assertEqual(list(map(values, replies[4:])), list(map(values, replies[1:4])))
            self.assertEqual(replies[4]["stats"]["recorded"], 0)

    def test_another_seed_or_graph_is_refused(self):
        self.replies([LEARN | {"checkpoint": "c", "save": "p.npz"}], "--seed=5")
        resume = [{"resume": "c"}]
        self.refuses("the seed was 5, and is now 0; give --seed 5", resume)
        for change in [{"cost": node("mse", "picked", 1)}, {"more": node("add", "calls", 2)}]:
            self.refuses("whose nodes differ", resume, "--seed=5", graph=WALK | {"nodes": WALK["nodes"] | change})
        self.refuses("param 'w' is f32[2]", resume, "--seed=5", graph=WALK | {"params": {"w": [1, 2]}})
        self.refuses("this is not a checkpoint", [{"resume": "p.npz"}])
        self.refuses("missing", [{"resume": "missing"}])
        self.replies(resume, "--seed=5", graph=WALK | {"nodes": WALK["nodes"] | {"metric": node("sum", "x")}})

    def test_a_released_checkpoint_resumes(self):
        release = ROOT / "tests/release/028382e"
        data = [f"--input=x={release}/x.csv", f"--input=labels={release}/labels.csv"]
        for name, seed in [("adamw", 3), ("sgd", 0)]:
            # Training goes on from the step's copy exactly as it does from the original.
            old = release / f"{name}.checkpoint.safetensors"
            step = {"resume": str(old), "outputs": [], "advance": False, "checkpoint": name}
            self.replies([step], f"--seed={seed}", graph=json.loads((release / "network.json").read_text()))
            for checkpoint, saved in [(old, "a.safetensors"), (name, "b.safetensors")]:
                flags = ["--device=cpu", "--epochs=4", f"--resume={checkpoint}", f"--save={saved}"]
                self.gradc("train", "g.json", *data, *flags)
            self.assertEqual((self.folder / "a.safetensors").read_bytes(), (self.folder / "b.safetensors").read_bytes())


class WithTrain(TrainingTest):
    def steps(self, graph, steps, *flags):
        return self.gradc("run", graph, "--device=cpu", "--steps=-", "--json", *flags, input=lines(steps)).stdout

    def test_each_goes_on_from_the_others_checkpoint(self):
        data = f"--input=x={self.npy('few.npy', [1, 2, 6])}"
        train = ["mean.json", data, "--optimizer=adam", "--lr=0.1", "--no-shuffle"]
        self.train(*train, "--epochs=4", "--save=whole.safetensors")
        self.train(*train, "--epochs=2", "--checkpoint=trained")
        step = {"update": ADAM}
        self.steps("mean.json", [step | {"resume": "trained"}, step | {"save": "a.safetensors"}], data)
        self.steps("mean.json", [step, step | {"checkpoint": "stepped"}], data)
        self.train(*train, "--epochs=2", "--resume=stepped", "--save=b.safetensors")
        for name in ["a.safetensors", "b.safetensors"]:
            self.assertAlmostEqual(self.saved(name)["w"][0], self.saved("whole.safetensors")["w"][0], places=6)
        error = self.error("mean.json", data, "--optimizer=sgd", "--resume=stepped")
        self.assertIn('--optimizer was "adam"', error)

    def test_steps_keep_trainings_progress(self):
        self.train("g.json", *self.data, "--epochs=2", "--patience=5", "--checkpoint=c")
        before = self.bytes("c")
        self.steps("g.json", [{"resume": "c", "outputs": [], "advance": False, "checkpoint": "c"}])
        self.assertEqual(self.bytes("c"), before)

    def test_a_table_takes_the_order_of_the_checkpoints_columns(self):
        graph = {"inputs": {"x": {"shape": ["batch", 2]}}, "params": {"w": [1, 1]}, "outputs": ["x"], "loss": "loss"}
        self.write("t.json", graph | {"nodes": {"loss": node("mse", "x", "w")}})
        self.train("t.json", "--input=x=" + self.write("ab.csv", "a,b\n1,2\n3,4\n"), "--checkpoint=c")
        reply = self.steps("t.json", [{"resume": "c"}], "--input=x=" + self.write("ba.csv", "b,a\n2,1\n"))
        self.assertEqual(values(json.loads(reply))["x"], [1, 2])


class Replays(StepsTest):
    STEPS = (
        LEARN | {"checkpoint": "c", "save": "p.npz"},
        LEARN | {"out": "o", "outputs": ["scaled"]},
        LEARN | {"resume": "c", "checkpoint": "c"},
        {"set": {"x": {"file": "o", "key": "scaled"}, "w": {"file": "p.npz"}}, "out": "o"},
    )

    def setUp(self):
        super().setUp()
        for name in ["c", "p.npz", "o/scaled.npy"]:
            self.put(name, b"the user's")
        (self.folder / "tmp").mkdir()
        self.env = {"TMPDIR": str(self.folder / "tmp")}

    def assert_leaves_files(self, *args, **options):
        before = self.everything()
        done = self.gradc(*args, env=self.env, **options)
        self.assertEqual(self.everything(), before)
        return done.stdout

    def test_test_and_diff_write_no_file_and_read_what_steps_wrote(self):
        self.write("case.json", WALK | {"steps": self.STEPS})
        self.gradc("test", "case.json", "--update")
        self.assertEqual((self.folder / "c").read_bytes(), b"the user's")
        first, second, again, last = (step["expect"]["outputs"] for step in self.read("case.json")["steps"])
        self.assertEqual((last["x"], last["w"]), (second["scaled"], again["w"]))
        self.assertNotEqual(first["w"], again["w"])
        self.assert_leaves_files("test", "case.json", *(f"--device={device}" for device in DEVICES))
        self.assert_leaves_files("diff", "case.json", "--graph-steps", "--repeat=2", "--every-kernel", "--check-finite")
        self.assert_leaves_files("diff", "case.json", "--steps=-", "--devices=ref,cpu", input=lines(self.STEPS))

    def test_diff_compares_what_is_fed(self):
        report = self.gradc("diff", self.write("g.json", WALK), "--devices=ref,cpu", "--steps=-", input=lines([LEARN]))
        self.assertIn("next.x", report.stdout)

    def test_shrink_keeps_the_feed_that_a_fault_needs(self):
        nodes = WALK["nodes"] | {"grown": node("mul", "x", 1e15), "small": node("log", "grown")}
        graph = WALK | {"nodes": nodes, "outputs": ["small"]}
        steps = lines([{"repeat": 4, "steps": [{"loss": "cost", "grad": True, "feed": {"x": "grown"}}]}])
        flags = ["--devices=ref,cpu", "--steps=-", "--out=s.json"]
        self.assertEqual(self.json("shrink", self.write("g.json", graph), *flags, input=steps)["nodes"], 2)
        self.assertEqual([step["feed"] for step in self.read("s.json")["steps"]], [{"x": "grown"}] * 3)
        self.gradc("diff", "s.json", "--devices=ref,cpu", "--graph-steps", status=1)

    def test_shrink_writes_a_case_that_needs_no_file(self):
        self.write("case.json", WALK | {"steps": [*self.STEPS, {"set": {"i": [9]}}]})
        command = (
            f"--command={GRADC} diff {{}} --graph-steps --devices ref,cpu 2>&1 | grep -q 'out of range' && exit 1; true"
        )
        small = self.assert_leaves_files("shrink", "case.json", command, "--seconds=1e-9", "--out=/dev/stdout")
        self.assertIn('"steps"', small)
        self.assertNotRegex(small, '"(file|out|save|checkpoint|resume)"')
