// The report's data, what follows from it, and what the reader has chosen. Users' text reaches the page only through
// textContent and fillText.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const { kernels, values, findings } = report;

kernels.forEach((kernel, index) => {
  kernel.index = index;
  kernel.errors = [];
  kernel.excess = kernel.drift = null;
  kernel.names = kernel.nodes.map((node) => node.name).join(", ");
  kernel.words = [kernel.kind, ...kernel.nodes.flatMap((node) => [node.name, node.op])].join("\n").toLowerCase();
  kernel.inputs = kernel.reads.map((id) => ({ value: values[id], from: values[id].writer }));
  kernel.sources = [...new Set(kernel.inputs.map((input) => input.from))].filter(Boolean);
  for (const id of kernel.writes) values[id].writer = kernel;
});
for (const error of findings?.errors ?? []) {
  const kernel = kernels[error.kernel];
  kernel.errors.push(error);
  kernel.excess = Math.max(kernel.excess ?? 0, error.excess);
  kernel.drift = Math.max(kernel.drift ?? 0, error.drift);
  kernel.hasDrifted ||= error.hasDrifted;
}

const isTimed = kernels.some((kernel) => kernel.us !== null);
const longestUs = kernels.reduce((most, kernel) => Math.max(most, kernel.us ?? 0), 0) || 1;
const totalUs = kernels.reduce((sum, kernel) => sum + (kernel.us ?? 0), 0);
const guilty = kernels[findings?.guilty] ?? null;

const KIND_COLOURS = { contraction: "accent", map: "teal", row: "violet", attention: "warn", other: "edge" };

// Each gives a kernel a colour of the theme, and a strength from 0 to 1.
const COLOURINGS = {
  error: {
    isAvailable: findings !== null,
    legend: { right: "good", "right on inputs that have drifted": "warn", wrong: "bad" },
    of: (kernel) => {
      if (kernel === guilty || kernel.excess > 1) return ["bad", 0.8];
      if (kernel.excess === null) return ["edge", 0.3];
      return kernel.hasDrifted ? ["warn", 0.55] : ["good", 0.4];
    },
  },
  kind: {
    isAvailable: true,
    legend: KIND_COLOURS,
    of: ({ kind }) => [KIND_COLOURS[kind.match(/^[a-z]+/)[0]] ?? KIND_COLOURS.other, 0.5],
  },
  time: {
    isAvailable: isTimed,
    legend: { "darker is slower": "accent" },
    of: ({ us }) => ["accent", 0.05 + 0.95 * (us / longestUs)],
  },
};

const state = { selected: null, query: "", colouring: findings ? "error" : "kind" };
const listeners = [];

// `origin` is the view that made the change, which need not move to show it.
function update(changes, origin = null) {
  Object.assign(state, changes);
  for (const listen of listeners) listen(changes, origin);
}

const colourOf = (kernel) => COLOURINGS[state.colouring].of(kernel);
const matchesQuery = (kernel) => kernel.words.includes(state.query);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const threeDigits = (number) => String(Number(number.toPrecision(3)));

function formatBytes(bytes) {
  const power = clamp(Math.floor(Math.log2(bytes) / 10), 0, 4);
  return `${threeDigits(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function formatTime(us) {
  if (us === null) return "";
  const power = clamp(Math.floor(Math.log10(us) / 3), 0, 2);
  return `${threeDigits(us / 1000 ** power)} ${["µs", "ms", "s"][power]}`;
}

function formatError(error) {
  if (error === null) return "";
  if (error >= 1e300) return "∞";
  return error === 0 || (error >= 0.01 && error < 1e4) ? threeDigits(error) : error.toExponential(1);
}

const describeError = ({ excess, drift }) => `${formatError(excess)} × the rounding bound · drift ${formatError(drift)}`;

// The one figure that goes with a kernel's colour.
const figureOf = (kernel) => (state.colouring === "error" ? formatError(kernel.drift) : formatTime(kernel.us));

function describeKernel(kernel) {
  const error = kernel.excess === null ? "" : describeError(kernel);
  const figures = [`${kernel.kind} ${kernel.size}`, formatTime(kernel.us), error].filter(Boolean);
  return `Kernel ${kernel.index}: ${kernel.names.slice(0, 200)}\n${figures.join(" · ")}`;
}
