"""Tables as pandas, R and spreadsheets save them, and columns that are matched by heading."""

import json

from harness import ROOT, CommandTest

ANY = {"inputs": {"x": {"shape": ["rows", "columns"]}}, "outputs": ["x"]}
LINE = {
    "inputs": {"x": {"shape": ["batch", 2]}, "target": {"shape": ["batch", 1]}},
    "params": {"w": {"data": [[0.5, 0.25]]}},
    "nodes": {"y": {"op": "linear", "args": ["x", "w"]}, "loss": {"op": "mse", "args": ["y", "target"]}},
    "outputs": ["y", "loss"],
    "loss": "loss",
}
SQUARE = [[0.5, 1.5], [2.5, 3.5]]


class Reading(CommandTest):
    def run_on(self, text, *flags, graph=ANY, status=0):
        self.write("x.csv", text)
        return self.json("run", self.write("g.json", graph), "--device=cpu", "--input=x=x.csv", *flags, status=status)

    def read(self, text, *flags, graph=ANY):
        x = self.run_on(text, *flags, graph=graph)["outputs"]["x"]
        width = x["shape"][1]
        return [x["data"][first : first + width] for first in range(0, len(x["data"]), width)]

    def refusal(self, text, *flags, graph=ANY):
        return self.run_on(text, *flags, graph=graph, status=2)["error"]

    def test_a_row_index_is_no_feature(self):
        for text in (
            ",a,b\n7,0.5,1.5\n2,2.5,3.5\n",
            ",a,b\n2024-01-01,0.5,1.5\n2024-01-02,2.5,3.5\n",
            ",,a,b\nx,1,0.5,1.5\nx,2,2.5,3.5\n",
            ",Unnamed: 0,a,b\n0,7,0.5,1.5\n1,2,2.5,3.5\n",
            ",0,1\n7,0.5,1.5\n2,2.5,3.5\n",
            '"","a","b"\n"Mazda RX4",0.5,1.5\n"Fiat 128",2.5,3.5\n',
            '"";"a";"b"\n"3";0,5;1,5\n"3.1";2,5;3,5\n',
            '"a" "b"\n"7" 0.5 1.5\n"2" 2.5 3.5\n',
            '"a" "b"\n"7" 0,5 1,5\n"2" 2,5 3,5\n',
            '"a"\t"b"\n"x y"\t0.5\t1.5\n"z"\t2.5\t3.5\n',
            "a b\n1 0.5 1.5\n2 2.5 3.5\n",
            '"1" 0.5 1.5\n"2" 2.5 3.5\n',
            '"1",0.5,1.5\n"2",2.5,3.5\n',
            ',a,b\n"#1",0.5,1.5\n# 2,0,0\n"#3",2.5,3.5\n',
        ):
            self.assertEqual(self.read(text), SQUARE, text)
        self.assertIn("no row index", self.refusal(",b\n0.5,1.5\n"))

    def test_rows_never_vanish(self):
        for text, cause in {
            "y\n1\n\n3\n": "row 3: the line is blank",
            "y\n\n2\n3\n": "row 2: the line is blank",
            "\n2\n3\n": "row 1: the line is blank",
            "a,b\n1,1\n,\n3,3\n": "row 3: every cell is empty",
            "a\tb\n\t\n3\t3\n": "row 2: every cell is empty",
            "y\n1\n####\n5\n": "row 3, column 1: '####'",
            "y\n####\n5\n": "row 2, column 1: '####'",
            "####\n5\n": "row 1, column 1: '####'",
            "a,b\n1,2\n###,4\n": "row 3, column 1: '###'",
            "a\tb\n1\t2\n###\t4\n": "row 3, column 1: '###'",
            "a,b\n####\n1,2\n": "row 2, column 1: '####'",
            ",a,a\n,m,s\nkey,,\n7,1,2\n": "row 3, column 2: the cell is empty",
            ",y\n0,1\n1,\n2,3\n": "row 3, column 2: the cell is empty",
            "y\nErr:502\n1\n": "row 2, column 1: 'Err:502'",
            "y\nmissing\n1\n": "row 2, column 1: 'missing'",
            "y\npending\n1\n": "row 2: 'pending' is ambiguous",
            "a,b\nErr:502,Err:502\n1,2\n": "row 2, column 1: 'Err:502'",
            ",a,b\n#1,0.5,1.5\nc,2.5,3.5\n": "'#1,0.5,1.5' is ambiguous",
            ",a,b\nc,0.5,1.5\n#2,2.5,3.5\n": "'#2,2.5,3.5' is ambiguous",
        }.items():
            self.assertIn(cause, self.refusal(text), text)

    def test_what_is_no_row_is_still_skipped(self):
        for text in (
            "a,b\n\n0.5,1.5\n\n2.5,3.5\n,\n,\n",
            "######\n# made today\n######\n0.5,1.5\n# second\n2.5,3.5\n",
            "Report,\n,\na,b\n0.5,1.5\n2.5,3.5\n",
        ):
            self.assertEqual(self.read(text), SQUARE, text)
        for text in ("y\n1\n2\n\n\n", "# labels\n\n1\n2\n", "y\r\r\n1\r\r\n2\r\r\n"):
            self.assertEqual(self.read(text), [[1], [2]], text)

    def test_a_flag_settles_what_is_ambiguous(self):
        for text, headed, plain in (
            ("0,1\n0.5,1.5\n2.5,3.5\n", SQUARE, [[0, 1], *SQUARE]),
            ("1,0\n0.5,1.5\n2.5,3.5\n", SQUARE, [[1, 0], *SQUARE]),
            ("0,2,3\n0.5,1.0,1\n2.5,3.5,0\n", [[0.5, 1, 1], [2.5, 3.5, 0]], [[0, 2, 3], [0.5, 1, 1], [2.5, 3.5, 0]]),
            (",x,x\n,1,2\n0,0.5,1.5\n1,2.5,3.5\n", SQUARE, [[1, 2], *SQUARE]),
            ("x,x\n1,2\n0.5,1.5\n2.5,3.5\n", SQUARE, [[1, 2], *SQUARE]),
            ("0,1\n5,6\n", [[5, 6]], [[0, 1], [5, 6]]),
            ("0\n0.5\n2.0\n", [[0.5], [2]], [[0], [0.5], [2]]),
            ("2019,2020\n0.5,1.5\n2.5,3.5\n", SQUARE, [[2019, 2020], *SQUARE]),
            ('"3","8"\n0.5,1.5\n2.5,3.5\n', SQUARE, [[3, 8], *SQUARE]),
            ("a b\n7 0.5 1.5\n2 2.5 3.5\n", SQUARE, [[7, 0.5, 1.5], [2, 2.5, 3.5]]),
            ("y\n0,5\n2,5e+01\n", [[0.5], [25]], [[0, 5], [2, 50]]),
        ):
            self.assertRegex(self.refusal(text), "ambiguous.*--header.*--no-header")
            self.assertEqual((self.read(text, "--header"), self.read(text, "--no-header")), (headed, plain), text)
        self.assertIn("--header", self.refusal("age,7\n0.5,1.5\n2.5,3.5\n"))
        self.assertEqual(self.read("age,7\n0.5,1.5\n2.5,3.5\n", "--header"), SQUARE)
        self.assertEqual(self.read("0\n1\n2\n"), [[0], [1], [2]])

    def test_no_header_keeps_a_quoted_column_and_skips_a_title(self):
        for text, plain in (('"7",0.5\n"2",2.5\n', [[7, 0.5], [2, 2.5]]), ("Report\ny\n1\n2\n", [[1], [2]])):
            self.assertRegex(self.refusal(text), "ambiguous.*--no-header")
            self.assertEqual(self.read(text, "--no-header"), plain)

    def test_plain_numbers_need_no_flag(self):
        for rows in ([[1, 2], [3, 4]], [[0, 0], *SQUARE], [[1, 0], [2, 0.5], [3, 0.75]], [[3], [0.5], [1.5]]):
            self.assertEqual(self.read("".join(",".join(map(str, row)) + "\n" for row in rows)), rows)
        self.assertEqual(self.read('"1",0.5\n"2",1.5\n"1",2.5\n'), [[1, 0.5], [2, 1.5], [1, 2.5]])

    def test_a_tensor_may_say_so(self):
        text = "0,1\n0.5,1.5\n2.5,3.5\n"
        said = ANY | {"inputs": {"x": ANY["inputs"]["x"] | {"header": True}}}
        self.assertEqual(self.read(text, "--no-header", graph=said), SQUARE)
        self.write("own.json", ANY | {"inputs": {"x": {"file": "x.csv", "header": False}}})
        self.assertEqual(self.json("run", "own.json", "--device=cpu")["outputs"]["x"]["shape"], [3, 2])
        step = '{"set": {"x": {"file": "x.csv", "header": true}}}'
        result = self.json("run", self.write("g.json", ANY), "--device=cpu", "--steps=-", input=step)
        self.assertEqual(result["outputs"]["x"]["shape"], [2, 2])
        self.gradc("compare", "x.csv", self.write("plain.csv", "a,b\n0.5,1.5\n2.5,3.5\n"), status=2)
        self.gradc("compare", "x.csv", "plain.csv", "--header")

    def test_a_decimal_comma_stays_one_beside_an_exponent(self):
        self.assertEqual(self.read('"y"\n0,5\n2,5e+01\n3\n'), [[0.5], [25], [3]])
        self.assertEqual(self.read("a;b\n0,5;2,5E+01\n"), [[0.5, 25]])
        self.assertIn("sep=;", self.refusal("0,5\n2,5e+01\n"))
        self.assertEqual(self.read("sep=;\n0,5\n2,5e+01\n"), [[0.5], [25]])

    def test_rows_are_not_merged_or_split(self):
        for shape, text in ((["n"], "a,b\n1,2\n3,4\n"), (["n"], "a,b\n1,2\n"), (["n", 4], "a,b\n1,2\n3,4\n")):
            graph = ANY | {"inputs": {"x": {"shape": shape}}}
            self.assertIn("rows are never merged or split", self.refusal(text, graph=graph))

    def test_a_number_that_overflows_is_refused(self):
        for dtype, number in (("f16", "70000"), ("f32", "-1e39"), ("bf16", "1e39")):
            graph = ANY | {"inputs": {"x": {"shape": ["n"], "dtype": dtype}}}
            self.assertRegex(self.refusal(f"y\n1\n{number}\n", graph=graph), f"line 3, column 1 .* {dtype} cannot hold")
            self.assertEqual(self.run_on("inf\n", graph=graph)["outputs"]["x"]["data"], ["inf"])
            self.write("x.csv", f"y\n1\n{number}\n")
            self.assertIn("cannot hold", self.gradc("predict", "g.json", "--input=x=x.csv", status=2).stderr)


class Matching(CommandTest):
    TRAIN = ("train", "line.json", "--device=cpu", "--input=target=y.csv", "--lr=0.1")

    def setUp(self):
        super().setUp()
        self.write("line.json", LINE)
        self.write("x.csv", "age,dose\n1,10\n2,30\n")
        self.write("swapped.csv", "dose;age\n10;1\n30;2\n")
        self.write("y.csv", "y\n3\n7\n")

    def test_validation_follows_training(self):
        def held_loss(x):
            flags = ("--input=x=x.csv", f"--validation=x={x}", "--validation=target=y.csv")
            return self.json(*self.TRAIN, *flags)["val_loss"]

        self.assertEqual(held_loss("swapped.csv"), held_loss("x.csv"))

    def test_a_heading_in_a_comment_or_above_units(self):
        for heading in ("# {},{}", "{},{}\nmg,mg"):
            self.write("x.csv", heading.format("salt", "dose") + "\n1,10\n2,30\n")
            self.write("swapped.csv", heading.format("dose", "salt") + "\n10,1\n30,2\n")
            self.test_validation_follows_training()

    def test_saved_params_remember_the_headings(self):
        self.write("bare.csv", "1,10\n2,30\n")
        self.write("renamed.csv", "age,weight\n1,10\n2,30\n")
        for flag in ("--save=p.safetensors", "--save=p.npz", "--checkpoint=c.ckpt"):
            self.gradc(*self.TRAIN, "--input=x=x.csv", flag)
            for command in (["predict"], ["run", "--input=target=y.csv"]):
                use = (*command, "line.json", "--device=cpu", f"--params={flag.split('=')[1]}")
                results = [self.json(*use, f"--input=x={x}.csv")["outputs"] for x in ("x", "swapped", "bare")]
                self.assertEqual(results, [results[0]] * 3)
                self.assertIn("no column 'dose'", self.gradc(*use, "--input=x=renamed.csv", status=2).stderr)

    def predicted(self, x, *flags, graph="line.json"):
        return self.json("predict", graph, "--device=cpu", f"--input=x={x}", *flags)["outputs"]

    def test_a_comment_with_the_same_words_is_a_heading_and_another_is_a_remark(self):
        self.write("saved.txt", "# age dose\n1 10\n2 30\n")
        self.write("spaces.txt", "# dose age\n10 1\n30 2\n")
        self.write("commas.txt", "# dose,age\n10 1\n30 2\n")
        self.write("remark.txt", "# made today\n1 10\n2 30\n")
        files = ("x.csv", "swapped.csv", "saved.txt", "spaces.txt", "commas.txt", "remark.txt")
        for trained, others in (("x.csv", files), ("saved.txt", files), ("remark.txt", ["x.csv"])):
            self.gradc(*self.TRAIN, f"--input=x={trained}", "--save=p.npz")
            for x in others:
                self.assertEqual(self.predicted(x, "--params=p.npz"), self.predicted(trained, "--params=p.npz"), x)

    def test_headings_come_with_params_however_they_are_given(self):
        self.gradc(*self.TRAIN, "--input=x=x.csv", "--save=p.safetensors")
        wanted = self.predicted("x.csv", "--params=p.safetensors")
        self.assertEqual(self.predicted("swapped.csv", "--input=w=p.safetensors"), wanted)
        own = LINE | {"params": {"w": {"shape": [1, 2], "file": "p.safetensors"}}}
        self.assertEqual(self.predicted("swapped.csv", graph=self.write("own.json", own)), wanted)
        step = {
            "set": {"x": {"file": "swapped.csv"}, "target": 0},
            "expect": {"outputs": {"y": [[y] for y in wanted["y"]["data"]]}},
        }
        self.gradc("test", self.write("case.json", own | {"steps": [step]}), "--device=cpu")

    def test_random_labels_do_not_stand_beside_real_data(self):
        inputs = {"x": {"shape": ["batch", 2], "file": "x.csv"}, "target": {"shape": ["batch", 1], "normal": [0, 1]}}
        self.write("own.json", LINE | {"inputs": inputs})
        outputs = self.json("predict", "own.json", "--device=cpu")["outputs"]
        self.assertEqual({name: output["data"] for name, output in outputs.items()}, {"y": [3, 8.5]})

    def test_training_that_goes_on_follows_the_first_run(self):
        self.gradc(*self.TRAIN, "--input=x=x.csv", "--checkpoint=c.ckpt")
        for start in ("--resume=c.ckpt", "--params=c.ckpt"):
            for x in ("x", "swapped"):
                self.gradc(*self.TRAIN, f"--input=x={x}.csv", start, "--epochs=2", f"--save={x}.safetensors")
            self.assertEqual(*((self.folder / f"{x}.safetensors").read_bytes() for x in ("x", "swapped")))


class Example(CommandTest):
    def test_it_learns_and_the_devices_agree(self):
        graph = ROOT / "graphs/table.json"
        for device in ("cpu", "vulkan"):
            flags = ("--epochs=20", "--lr=0.05", "--validation-split=0.2", "--json", "--device", device)
            last = json.loads(self.gradc("train", graph, *flags).stdout.splitlines()[-1])
            self.assertAlmostEqual(last["val_metrics"]["accuracy"], 29 / 30, 6)
        self.assertTrue(self.json("diff", graph, "--grad")["passed"])
