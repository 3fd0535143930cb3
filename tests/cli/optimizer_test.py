"""The edges of losses and updates. The expected values follow PyTorch's documented algorithms."""

import json

from harness import CommandTest


class Updates(CommandTest):
    def w_after(self, nodes, updates):
        graph = self.write("g.json", {"params": {"w": 1.5}, "nodes": nodes, "outputs": ["w"], "loss": "loss"})
        steps = "\n".join(json.dumps(step) for step in [*({"update": update} for update in updates), {}])
        done = self.gradc("run", graph, "--device=cpu", "--steps=-", "--json", input=steps)
        return json.loads(done.stdout.splitlines()[-1])["outputs"]["w"]["data"][0]

    def test_dampening_that_is_turned_on_applies_at_once(self):
        sgd = {"optimizer": "sgd", "lr": 1, "momentum": 0.5}
        nodes = {"loss": {"op": "mul", "args": ["w", 1]}}
        self.assertEqual(self.w_after(nodes, [sgd, sgd | {"dampening": 0.75}]), 1.5 - 1 - (0.5 + 0.25))
        self.assertEqual(self.w_after(nodes, [sgd | {"momentum": 0}, sgd | {"dampening": 0.75}]), 1.5 - 1 - 1)

    def test_a_zero_gradient_still_decays_and_no_gradient_does_not(self):
        decay = [{"optimizer": "sgd", "lr": 1, "weight_decay": 0.5}]
        for op, wanted in {"floor": 0.75, "sign": 0.75, "stop_gradient": 1.5}.items():
            self.assertEqual(self.w_after({"loss": {"op": op, "args": ["w"]}}, decay), wanted, op)

    def test_the_operands_of_a_loss_do_not_broadcast_each_other(self):
        def mse(target, status):
            nodes = {"loss": {"op": "mse", "args": ["y", "t"]}}
            graph = {"inputs": {"y": [[1], [2], [3]], "t": target}, "nodes": nodes, "outputs": ["loss"]}
            return self.json("run", self.write("g.json", graph), "--device=cpu", status=status)

        self.assertIn("broadcast each other to [3, 3]", mse([1, 2, 3], 2)["error"])
        self.assertAlmostEqual(mse(2, 0)["outputs"]["loss"]["data"][0], 2 / 3, places=6)
