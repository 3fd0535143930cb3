// The heading, the list of kernels and the chosen kernel's details, and the start of the page.

const ROW_HEIGHT = 24;
const ORDERS = {
  "In plan order": () => 0,
  ...(isTimed && { "Slowest first": (a, b) => b.us - a.us }),
  ...(findings && { "Worst error first": (a, b) => (b.excess ?? -1) - (a.excess ?? -1) }),
  ...(findings && { "Worst drift first": (a, b) => (b.drift ?? -1) - (a.drift ?? -1) }),
};

// Strings among the children become text, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const muted = (text) => element("span", { className: "muted" }, text);

function swatch(colour, strength = 1) {
  return element("i", { style: `background: var(--${colour}); opacity: ${Math.min(0.25 + 1.5 * strength, 1)}` });
}

function showHeading() {
  byId("device").textContent = report.device;
  Object.assign(byId("note"), { hidden: !report.note, textContent: report.note });
  const nodes = new Set(kernels.flatMap((kernel) => kernel.nodes.map((node) => node.name)));
  const totals = {
    Nodes: nodes.size.toLocaleString("en"),
    Kernels: kernels.length.toLocaleString("en"),
    ...(isTimed && { "Kernel time": formatTime(totalUs) }),
    Arena: formatBytes(report.arenaBytes),
    "With no reuse": formatBytes(report.unplannedBytes),
  };
  for (const [name, figure] of Object.entries(totals)) {
    byId("totals").append(element("div", {}, element("dt", {}, name), element("dd", {}, figure)));
  }
  if (!findings) return;
  Object.assign(byId("verdict"), { hidden: false, textContent: findings.passed ? "pass" : "fail" });
  Object.assign(byId("findings"), { hidden: false, textContent: findings.text.trim() });
  for (const id of ["verdict", "findings"]) byId(id).classList.toggle("passed", findings.passed);
}

function showLegend() {
  const entries = Object.entries(COLOURINGS[state.colouring].legend);
  byId("legend").replaceChildren(...entries.flatMap(([text, colour]) => [swatch(colour), text]));
}

// Only the rows in sight exist, so that its length costs nothing.
class KernelList {
  constructor() {
    this.view = byId("list");
    this.view.addEventListener("scroll", () => this.paint());
    new ResizeObserver(() => this.paint()).observe(this.view);
    listeners.push((changes) => {
      if ("query" in changes) this.arrange();
      if (changes.selected) this.reveal(changes.selected);
      this.paint();
    });
    this.arrange();
  }

  arrange() {
    this.kernels = kernels.filter(matchesQuery).sort(ORDERS[byId("order").value]);
    byId("rows").style.height = `${this.kernels.length * ROW_HEIGHT}px`;
    this.view.scrollTop = 0;
  }

  reveal(kernel) {
    const top = this.kernels.indexOf(kernel) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.view;
    if (top >= 0 && (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight)) this.view.scrollTop = top - clientHeight / 2;
  }

  move(by) {
    const next = this.kernels[clamp(this.kernels.indexOf(state.selected) + by, 0, this.kernels.length - 1)];
    if (next) update({ selected: next });
  }

  paint() {
    const first = Math.floor(this.view.scrollTop / ROW_HEIGHT);
    const shown = this.kernels.slice(first, first + Math.ceil(this.view.clientHeight / ROW_HEIGHT) + 1);
    const rows = shown.map((kernel, i) => element(
      "div",
      {
        className: kernel === state.selected ? "row selected" : "row",
        style: `top: ${(first + i) * ROW_HEIGHT}px`,
        onclick: () => update({ selected: kernel }),
      },
      element("span", { className: "number" }, kernel.index),
      swatch(...colourOf(kernel)),
      element("span", { className: "names" }, kernel.names),
      muted(figureOf(kernel)),
    ));
    if (this.kernels.length === 0) rows.push(element("div", { className: "row muted" }, "No kernel matches."));
    byId("rows").replaceChildren(...rows);
  }
}

function showDetails(kernel) {
  const line = (main, aside) => element("p", {}, element("span", {}, main), muted(aside));
  const section = (title, lines) => (lines.length > 0 ? [element("h3", {}, title), ...lines] : []);
  const valueLine = ({ value, from }) => line(
    from ? element("a", { onclick: () => update({ selected: from }) }, value.name) : value.name,
    `${value.type} · ${value.offset === undefined ? value.home : formatBytes(value.bytes)}`,
  );
  const errorLines = (error) => [
    line(error.name, `${formatError(error.ulps)} ULPs`),
    element("p", { className: error.excess > 1 ? "bad" : "muted" }, describeError(error)),
  ];
  const code = (title, id, open) =>
    element("details", { open }, element("summary", {}, title), element("pre", {}, report.sources[id]));
  const time = isTimed ? `${formatTime(kernel.us)} · ${threeDigits((100 * kernel.us) / (totalUs || 1))}%` : "";
  byId("details").replaceChildren(
    element("h2", {}, `Kernel ${kernel.index}: ${kernel.kind} ${kernel.size}`, muted(time)),
    ...section("Error", kernel.errors.flatMap(errorLines)),
    ...section("Nodes", kernel.nodes.map((node) => line(node.name, node.op))),
    ...section("Reads", kernel.inputs.map(valueLine)),
    ...section("Writes", kernel.writes.map((id) => valueLine({ value: values[id] }))),
    ...(kernel.source === null ? [] : [code("Source on the device", kernel.source, true)]),
    code("Loads, arithmetic and stores", kernel.body, kernel.source === null),
  );
}

function start() {
  showHeading();
  for (const name of Object.keys(ORDERS)) byId("order").append(new Option(name));
  for (const [name, { isAvailable }] of Object.entries(COLOURINGS)) {
    if (isAvailable) byId("colouring").append(new Option(`Colour by ${name}`, name));
  }
  const graph = new GraphView(byId("graph"));
  const list = new KernelList();
  new TimelineView(byId("timeline"));
  listeners.push((changes) => {
    showLegend();
    if (changes.selected) showDetails(changes.selected);
  });

  byId("fit").onclick = () => graph.showAll();
  byId("colouring").onchange = (event) => update({ colouring: event.target.value });
  byId("order").onchange = () => update({ query: state.query });
  byId("search").oninput = (event) => update({ query: event.target.value.trim().toLowerCase() });
  addEventListener("keydown", (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key] ?? (event.key === "Enter" && event.target.id === "search" ? 1 : 0);
    if (by === 0 || event.target.closest("select, #details, #findings")) return;
    event.preventDefault();
    list.move(by);
  });

  // A link such as report.html#node=fc1 opens at that node's kernel.
  const wanted = new URLSearchParams(location.hash.slice(1)).get("node");
  const linked = kernels.find((kernel) => kernel.nodes.some((node) => node.name === wanted));
  update({ selected: linked ?? guilty ?? kernels.find((kernel) => kernel.us === longestUs) ?? kernels[0] });
}

start();
