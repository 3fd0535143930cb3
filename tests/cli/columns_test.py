"""Columns picked by heading, categories, missing values and standardising, against Python's csv and statistics."""

import csv
import io
import json
import math
import random
import statistics
import struct
import zipfile

from file_harness import CPU, FileTest, npy

HEADING = ["name", "age", "town", "income", "label"]
ROWS = [
    ['Ann "A"; B', 31, "St. Ives, Cornwall", 1200.5, "dog"],
    ["#2", 47, "Köln", -80.25, "cat"],
    ["two\nlines", 5, "Köln", 3e-07, "dog"],
]
TOWNS = ["Köln", "St. Ives, Cornwall"]
PICKED = [[1200.5, 31], [-80.25, 47], [3e-07, 5]]


def table(rows=ROWS, heading=HEADING, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([heading, *rows])
    return text.getvalue()


def shown(**keys):
    return {"inputs": {"x": {"shape": ["rows", "columns"], "dtype": "f64"} | keys}, "outputs": ["x"]}


def rows_of(tensor):
    width = tensor["shape"][1]
    return [tensor["data"][first : first + width] for first in range(0, len(tensor["data"]), width)]


def node(op, *args, **attributes):
    return {"op": op, "args": args} | attributes


class Columns(FileTest):
    def run_on(self, text, *flags, pick="", status=0, **keys):
        self.put("t.csv", text if isinstance(text, bytes) else text.encode())
        return self.json(
            "run", self.write("g.json", shown(**keys)), *CPU, f"--input=x=t.csv{pick}", *flags, status=status
        )

    def read(self, text, *flags, **keys):
        return rows_of(self.run_on(text, *flags, **keys)["outputs"]["x"])

    def refuses(self, cause, text, *flags, **keys):
        self.assertIn(cause, self.run_on(text, *flags, status=2, **keys)["error"])

    def test_every_way_of_saving_gives_one_table(self):
        saved = [
            table(delimiter=delimiter, quoting=quoting, lineterminator=end).encode(encoding)
            for delimiter in ",;\t|"
            for quoting, end, encoding in [
                (csv.QUOTE_MINIMAL, "\n", "utf-8"),
                (csv.QUOTE_ALL, "\r\n", "utf-8-sig"),
                (csv.QUOTE_NONNUMERIC, "\r\n", "utf-16"),
            ]
        ]
        saved += [
            "Survey, 2024\n\n" + table() + ",,,,\n\n",
            "age,,,,\n# a remark\n" + table(),
            "# " + table(),
            "sep=;\n" + table(delimiter=";"),
            table([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADING]),
            table([[f" {cell}  " for cell in row] for row in ROWS], [f" {name} " for name in HEADING]),
            table(
                [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in ROWS],
                delimiter=";",
            ),
            table([[str(i), *row] for i, row in enumerate(ROWS)], delimiter=" ", quoting=csv.QUOTE_NONNUMERIC),
        ]
        categories = {"town": TOWNS, "label": ["cat", "dog"]}
        for text in saved:
            with self.subTest(text=text):
                self.assertEqual(self.read(text, pick=":income,age"), PICKED)
                self.assertEqual(
                    self.read(text, columns=["!name", "!income"], categories=categories),
                    [[row[1], TOWNS.index(row[2]), row[4] == "dog"] for row in ROWS],
                )

    def test_any_text_in_other_columns(self):
        draw = random.Random(1)
        for delimiter in ",;\t" * 8:
            rows = [
                ["".join(draw.choices('ab1 ,;\t|"\n#=', k=draw.randrange(6))).replace("# ", "#"), i, "age", i / 4]
                for i in range(9)
            ]
            text = table(rows, ["note", "age", "other", "dose"], delimiter=delimiter)
            with self.subTest(text=text):
                self.assertEqual(self.read(text, pick=":dose,age"), [[i / 4, i] for i in range(9)])

    def test_the_flag_wins_over_the_graph(self):
        self.assertEqual(self.read(table(), columns=["income", "age"]), PICKED)
        self.assertEqual(self.read(table(), columns=["town"], pick=":income,age"), PICKED)
        self.assertEqual(self.read(table(), columns=["income", "age"], pick=":!name,!town,!label"), PICKED)
        self.assertEqual(self.read('"a,b",t:0\n1,2\n', pick=':t:0,"a,b"'), [[2, 1]])

    def test_a_path_that_exists_wins(self):
        self.write("t.csv:age", "7,8\n")
        self.assertEqual(self.read(table(), pick=":age"), [[7, 8]])

    def test_the_graph_may_omit_a_column_that_new_data_lacks(self):
        self.assertEqual(self.read("a,b\n1,2\n", columns=["!label"]), [[1, 2]])
        self.refuses("no column 'label'", "a,b\n1,2\n", pick=":!label")
        self.refuses("no heading", "1,2\n3,4\n", columns=["!label"])

    def test_bad_headings(self):
        self.refuses("no column 'incme' (did you mean 'income'?)", table(), pick=":age,incme")
        self.refuses("no column 'Age' (did you mean 'age'?)", table(), pick=":Age")
        self.refuses("columns 1 and 3 are both headed 'a'", "a,b,a\n1,2,3\n", pick=":a")
        self.refuses("'age' is listed twice", table(), pick=":age,age")
        self.refuses("takes 'age' and leaves out 'name'", table(), pick=":age,!name")
        self.refuses("no column is left", "a\n1\n", pick=":!a")
        self.refuses("line 3 has 3 cells, but the heading has 2", "a,b\nx,1\ny,7,2\n", pick=":b")
        self.refuses("line 2, column 1 ('name'): 'Ann", table(), pick=":!label")
        self.refuses("not a CSV table", npy([1.0]), pick=":a")
        self.refuses("--no-header", "1,2\n3,4\n", columns=["a", "b"])
        self.assertEqual(self.read("1,2\n3,4\n", "--no-header", columns=["a", "b"]), [[1, 2], [3, 4]])

    def test_categories(self):
        pets = ["cat", "guinea pig", "NA", "#1"]
        for text in ("pet\nguinea pig\nNA\n#1\n", "guinea pig\r\nNA\r\n#1", ',pet\n0,"guinea pig"\n1,NA\n2,#1\n'):
            self.assertEqual(self.read(text, categories=pets), [[1], [2], [3]])
        self.assertEqual(self.read("a;b\n1,5;cat\n", categories=pets), [[1.5, 0]])
        self.assertEqual(self.read("grade\n3\n1\n", categories=[1, 2, 3]), [[2], [0]])
        self.refuses("unknown category '4'", "grade\n4\n", categories=[1, 2, 3])
        self.refuses("between a heading and a misspelt category", "caat\ncat\n", categories=pets)
        self.refuses(
            "line 4, column 5 ('label'): unknown category 'dog' (did you mean 'dogs'?)",
            table(ROWS[1:2] * 2 + ROWS),
            columns=["label"],
            categories=["cat", "dogs"],
        )
        self.refuses("'lable' is not one of the \"columns\"", table(), columns=["label"], categories={"lable": pets})
        self.refuses("no column 'lable'", table(), categories={"lable": pets})

    def test_missing_values(self):
        for text in (
            "a,b\n,\n1,NA\n,2\n",
            ",a,b\n0,,\n1,1,\n2,,2\n",
            "Title\n\na;b\nNA;NA\n1;#N/A\n?;2\n;\n",
            "NA,\n1,\n,2\n",
        ):
            with self.subTest(text=text):
                self.assertEqual(self.read(text, missing="nan"), [["nan", "nan"], [1, "nan"], ["nan", 2]])
        for text in ('a\n""\n1\n', "a\n\n1\n\n"):
            self.assertEqual(self.read(text, missing="nan"), [["nan"], [1]])
        self.refuses("line 2, column 2 ('b'): the cell is empty", "a,b\nx,\n", pick=":b")
        self.refuses("line 3, column 2 ('b'): 'l' is not a number", "a,b\n1,\n2,l\n", missing="nan")
        self.refuses("line 3, column 1 ('a'): i64 cannot hold a missing", "a,b\n1,2\n,3\n", missing="nan", dtype="i64")
        self.refuses("line 2, column 2 ('b'): f32 cannot hold 1e+300", "a,b\n1,1e300\n", dtype="f32")
        self.refuses("ambiguous", "0,1\n0.5,\n", missing="nan")

    def test_a_step_picks_columns(self):
        self.write("t.csv", table())
        step = json.dumps({"set": {"x": {"file": "t.csv", "columns": ["income", "age"]}}})
        reply = self.json("run", self.write("g.json", shown()), *CPU, "--steps=-", input=step)
        self.assertEqual(rows_of(reply["outputs"]["x"]), PICKED)


LINE = {
    "inputs": {
        "x": {"shape": ["batch", 3], "columns": ["a", "b", "c"], "missing": "nan", "standardise": True},
        "target": {"shape": ["batch", 1]},
    },
    "params": {"w": [[0.5, 0.25, 1]]},
    "nodes": {
        "is_known": node("eq", "x", "x"),
        "filled": node("where", "is_known", "x", 0),
        "y": node("linear", "filled", "w"),
        "loss": node("mse", "y", "target"),
    },
    "outputs": ["y", "loss"],
    "loss": "loss",
}
DATA = [[f"r{i}", 1e4 + i * i, "" if i % 3 == 1 else -i / 8, 7, i % 2] for i in range(12)]
NAMES = ["id", "a", "b", "c", "target"]


class DataSets(FileTest):
    def setUp(self):
        super().setUp()
        self.write("g.json", LINE)
        self.write("t.csv", table(DATA, NAMES))

    def saved(self, name, file="p.safetensors"):
        data = (self.folder / file).read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        first, end = json.loads(data[8:start])[name]["data_offsets"]
        return [value for (value,) in struct.iter_unpack("<f", data[start + first : start + end])]

    def assert_close(self, got, wanted):
        for one, other in zip(got, wanted, strict=True):
            self.assertTrue(math.isclose(one, other, rel_tol=1e-4, abs_tol=1e-5), (got, wanted))

    def assert_statistics_of(self, rows, file="p.safetensors"):
        columns = [[row[i] for row in rows if row[i] != ""] for i in (1, 2, 3)]
        self.assert_close(self.saved("x.mean", file), [statistics.fmean(column) for column in columns])
        self.assert_close(self.saved("x.std", file), [statistics.pstdev(column) or 1 for column in columns])

    def test_statistics_are_those_of_the_training_rows(self):
        self.write("v.csv", table([row[::-1] for row in DATA[9:]], NAMES[::-1]))
        self.write("first.csv", table(DATA[:9], NAMES))
        for device in ("cpu", "ref", "vulkan"):
            common = ("train", "g.json", "--device", device, "--no-shuffle", "--batch-size=4", "--save=p.safetensors")
            split = self.json(*common, "--input=t.csv", "--validation-split=0.25")
            self.assert_statistics_of(DATA[:9])
            apart = self.json(*common, "--input=first.csv", "--validation=v.csv")
            self.assert_statistics_of(DATA[:9])
            self.assertEqual(split["val_loss"], apart["val_loss"])

            mean, std, w = map(self.saved, ("x.mean", "x.std", "w"))
            wanted = [
                sum((row[i + 1] - mean[i]) / std[i] * w[i] for i in range(3) if row[i + 1] != "") for row in DATA[9:]
            ]
            for command in ("predict", "run"):
                reply = self.json(command, "g.json", "--device", device, "--params=p.safetensors", "--input=v.csv")
                self.assert_close(reply["outputs"]["y"]["data"], wanted)
                self.assert_close(reply["outputs"]["loss"]["data"], [apart["val_loss"]])

    def test_a_shuffled_split_leaves_out_its_own_rows(self):
        self.write("t.csv", table([["r", 2**i, i, i, 0] for i in range(12)], NAMES))
        flags = ("--input=t.csv", "--validation-split=0.25", "--lr=0", "--save=p.safetensors")
        epoch = self.json("train", "g.json", *CPU, *flags)
        total = round(self.saved("x.mean")[0] * 9)
        self.write("held.csv", table([["r", 2**i, i, i, 0] for i in range(12) if not total >> i & 1], NAMES))
        reply = self.json("predict", "g.json", *CPU, "--params=p.safetensors", "--input=held.csv")
        self.assertEqual(reply["outputs"]["y"]["shape"], [3, 1])
        self.assert_close(reply["outputs"]["loss"]["data"], [epoch["val_loss"]])

    def test_trained_statistics_stay(self):
        self.gradc("train", "g.json", *CPU, "--input=t.csv", "--checkpoint=c.safetensors")
        self.gradc(
            "train", "g.json", *CPU, "--input=t.csv", "--resume=c.safetensors", "--epochs=2", "--save=p.safetensors"
        )
        self.assert_statistics_of(DATA)
        self.write("other.csv", table(DATA[:4], NAMES))
        self.gradc("train", "g.json", *CPU, "--input=other.csv", "--params=c.safetensors", "--save=q.safetensors")
        self.assert_statistics_of(DATA, "q.safetensors")

    def test_statistics_that_were_never_set(self):
        for command in ("run", "predict"):
            self.assert_refused("'x.mean' has no value", command, "g.json", *CPU, "--input=t.csv")
        self.write("own.json", LINE | {"inputs": LINE["inputs"] | {"x": LINE["inputs"]["x"] | {"file": "t.csv"}}})
        self.assertIn("not trained", self.gradc("run", "own.json", *CPU, "--input=t.csv").stderr)
        self.put("w.npy", npy([1.0, 2.0, 3.0]))
        self.assert_refused("'x.mean' has no value", "run", "own.json", *CPU, "--input=t.csv", "--input=w=w.npy")
        self.write("twice.json", LINE | {"nodes": LINE["nodes"] | {"z": node("sub", "x", "x.mean")}})
        self.assert_refused("subtract its mean twice", "run", "twice.json", *CPU)
        self.write("t.csv", table([row[:2] + [""] + row[3:] for row in DATA], NAMES))
        self.assert_refused("column 'b' has no value", "train", "g.json", *CPU, "--input=t.csv")

    def test_training_traces_a_value_to_its_line(self):
        known = [["r", i, i, i, 0] for i in range(12)]
        self.write("good.csv", table(known, NAMES))
        self.write(
            "t.csv", "Title\n" + table([*known[:7], ["two\nlines", 1, 1, 1, 0], ["r", 1, 1, 1, "nan"], *known], NAMES)
        )
        for device in ("cpu", "vulkan"):
            for data in (["--input=t.csv"], ["--input=good.csv", "--validation=t.csv"]):
                cause = "input 'target' (t.csv) has nan at line 12, column 5 ('target')"
                self.assert_refused(cause, "train", "g.json", "--device", device, "--batch-size=4", *data, status=1)

    def test_a_check_traces_a_value_to_its_line(self):
        self.gradc("train", "g.json", *CPU, "--input=t.csv", "--save=p.safetensors")
        self.write("bad.csv", table([row[::-1] for row in [*DATA[:3], ["r", 1, 1, "inf", 0]]], NAMES[::-1]))
        for device in ("cpu", "ref", "vulkan"):
            run = ("run", "g.json", "--device", device, "--params=p.safetensors", "--check-finite")
            self.gradc(*run, "--input=t.csv")
            self.assert_refused("bad.csv has inf at line 5, column 2 ('c')", *run, "--input=bad.csv", status=1)
            cause = "t.csv has a missing value at line 3, column 3 ('b')"
            self.assert_refused(cause, *run, "--input=t.csv", "--dump=x.standardised", status=1)

    def test_missing_values_are_not_blamed_for_an_overflow(self):
        done = self.gradc(
            "train", "g.json", *CPU, "--input=t.csv", "--optimizer=sgd", "--lr=1e30", "--epochs=3", status=1
        )
        self.assertIn("is the first to produce", done.stderr)
        self.assertNotIn("missing", done.stderr)

    def test_one_file_gives_every_input(self):
        graph = {"inputs": {name: {"shape": ["batch"]} for name in "ab"}, "nodes": {"y": node("sub", "a", "b")}}
        self.write("g.json", graph | {"outputs": ["y"]})
        with zipfile.ZipFile(self.folder / "all.npz", "w") as archive:
            for name, values in {"b": [1.0, 2.0], "a": [5.0, 7.0], "spare": [0.0]}.items():
                archive.writestr(f"{name}.npy", npy(values))
                self.put(f"k=v/{name}.npy", npy(values))
        self.write("all.csv", "b,note,a\n1,x,5\n2,y,7\n")
        for command in ("run", "predict"):
            for file in ("all.npz", "k=v", "all.csv"):
                self.assertEqual(self.json(command, "g.json", *CPU, "--input", file)["outputs"]["y"]["data"], [4, 5])
            reply = self.json(command, "g.json", *CPU, "--input=b=all.csv:a", "--input=all.npz")
            self.assertEqual(reply["outputs"]["y"]["data"], [0, 0])
        self.assertIn("'spare'", self.gradc("diff", "g.json", "--devices=cpu,ref", "--input=all.npz").stderr)
        self.assert_refused("gives 'a' twice", "run", "g.json", *CPU, "--input=all.npz", "--input=all.csv")
        self.assert_refused("names none of the inputs", "run", "g.json", *CPU, "--input=k=v/a.npy")
        self.assert_refused("there is no file 'none.npz'", "run", "g.json", *CPU, "--input=none.npz")


CLASSES = ["=1+1", "-2", "@a", '+"x",y', "-a1", "plain"]
CLASSIFIER = {
    "inputs": {
        "x": {"shape": ["batch", 6], "columns": ["!label"]},
        "labels": {"shape": ["batch"], "dtype": "i64", "columns": ["label"], "categories": CLASSES},
    },
    "nodes": {
        "\tclass": node("argmax", "x"),
        "-y": node("neg", "x"),
        "p": node("softmax", "x"),
        "sums": node("sum", "x", axes=[0]),
        "loss": node("cross_entropy", "x", "labels"),
    },
    "outputs": ["\tclass", "-y", "p", "sums", "loss"],
}


class PredictedTable(FileTest):
    def setUp(self):
        super().setUp()
        rows = [[*(1.5 * (i == j) for j in range(6)), CLASSES[i]] for i in range(6)]
        self.write("t.csv", table(rows, [*"abcdef", "label"]))
        self.predict = ("predict", self.write("g.json", CLASSIFIER), *CPU, "--input=t.csv")

    def test_text_stays_text_and_numbers_stay_numbers(self):
        for size in (1, 4, 6):
            printed = self.gradc(*self.predict, "--csv=out.csv", "--batch-size", size).stdout
            heading, *rows = csv.reader(io.StringIO((self.folder / "out.csv").read_text()))
            self.assertEqual(
                heading, ["'\tclass", *(f"'-y[{i}]" for i in range(6)), *(f"p[{name}]" for name in CLASSES)]
            )
            self.assertEqual([row[0] for row in rows], ["'=1+1", "-2", "'@a", '\'+"x",y', "'-a1", "plain"])
            self.assertEqual([row[1 + i] for i, row in enumerate(rows)], ["-1.5"] * 6)
            self.assertAlmostEqual(float(rows[2][9]), math.exp(1.5) / (math.exp(1.5) + 5), 6)
            self.assertRegex(printed, r"(?s)^sums .*\nloss ")
        self.assertEqual(self.gradc(*self.predict, "--csv=/dev/stdout").stdout, (self.folder / "out.csv").read_text())

    def test_refusals(self):
        (self.folder / "link.csv").symlink_to("t.csv")
        for path in ("t.csv", "link.csv", "g.json"):
            self.assert_refused("--csv", *self.predict, "--csv", path)
        self.assert_refused("--csv", *self.predict[:-1], "--input=x=t.csv:!label", "--csv=t.csv")
        self.assert_refused("first axis is the rows", *self.predict, "--csv=out.csv", "--output=sums")


class MadeUpInputs(FileTest):
    def test_indices_are_in_range(self):
        graph = {
            "inputs": {name: {"shape": ["batch", 64], "dtype": "i64"} for name in ("ids", "labels")}
            | {"x": {"shape": [3]}},
            "params": {"table": {"shape": [5, 3], "normal": [0, 1]}},
            "nodes": {
                "rows": node("take", "table", "ids"),
                "logits": node("mul", "rows", "x"),
                "loss": node("cross_entropy", "logits", "labels"),
            },
            "outputs": ["loss"],
            "loss": "loss",
        }
        self.write("g.json", graph)
        for command in (["bench", "--seconds=0"], ["plan", "--report=plan.html"]):
            notes = self.gradc(*command, "g.json", *CPU, "--grad").stderr
            self.assertRegex(notes, "(?s)made up values for .*'ids'.*size 1 for 'batch'")
        self.put("x.npy", npy([1.0, 2.0, 3.0]))
        notes = self.gradc("bench", "g.json", *CPU, "--seconds=0", "--dim=batch=9", "--input=x=x.npy").stderr
        self.assertNotRegex(notes, "'x'|'batch'")
        self.assert_refused("has no value", "run", "g.json", *CPU, "--dim=batch=9")
