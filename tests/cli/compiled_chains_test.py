"""The CPU compiles the chains of large kernels and interprets those of small ones. The bits must not tell which."""

from harness import CommandTest

BODIES = (
    "norm_back(X, Y)",
    "layer_norm(X + Y)",
    "gelu(rms_norm(X))",
    "(1 - X * Y) / (Y - X * X) + 3 / X",
    "sum(X * 0 * -abs(Y), axes=[1])",
)


class CompiledChains(CommandTest):
    def test_a_row_has_the_same_bits_alone_and_among_many(self):
        # Whole chunks, a part of one after them, and enough rows to be prefetched.
        for rows, columns in ((70, 256), (20, 1001), (1030, 1024)):
            inputs = {name: {"shape": [rows, columns], "normal": [0, 1]} for name in "xy"}
            nodes = {"a": "slice(x, start=-2)", "b": "slice(y, start=-2)"}
            for index, body in enumerate(BODIES):
                nodes[f"all{index}"] = body.replace("X", "x").replace("Y", "y")
                nodes[f"few{index}"] = body.replace("X", "a").replace("Y", "b")
            graph = self.write("g.json", {"inputs": inputs, "nodes": nodes, "outputs": list(nodes)[2:]})
            for flags in ([], ["--limits=avx2"]):
                self.gradc("run", graph, "--device=cpu", "--out", self.folder / "out", *flags)
                for index, body in enumerate(BODIES):
                    among_many, alone = (self.elements(f"{kind}{index}") for kind in ("all", "few"))
                    self.assertTrue(among_many[-len(alone) :] == alone, f"{body} of {rows}x{columns} {flags}")

    def test_a_result_too_large_for_the_cache_is_written_whole(self):
        inputs = {"x": {"shape": [4400, 1024], "normal": [0, 1]}}
        graph = self.write("g.json", {"inputs": inputs, "nodes": {"y": "x * 2"}, "outputs": ["y"]})
        self.gradc("run", graph, "--device=cpu", "--out", self.folder / "out")
        streamed = self.elements("y")
        self.gradc("run", graph, "--device=ref", "--out", self.folder / "out")
        self.assertTrue(streamed == self.elements("y"))

    def elements(self, name):
        return (self.folder / "out" / f"{name}.npy").read_bytes().split(b"\n", 1)[1]
