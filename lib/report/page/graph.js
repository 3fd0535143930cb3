// The graph: a box for each kernel, holding the nodes fused into it. Boxes follow the plan's order, in columns of
// kernels that do not feed each other. The columns wind back and forth in bands, so that a deep graph fills the view.

const BOX = { width: 158, heading: 22, line: 16, padding: 5, mostLines: 5, mostInColumn: 3 };
const GAP = { column: 30, box: 10, band: 26, margin: 24 };
const PITCH = BOX.width + GAP.column;
const READABLE_SCALE = 0.45; // Below it, boxes have no text.

function formColumns() {
  const columns = [];
  for (const kernel of kernels) {
    const last = columns.at(-1);
    if (last?.length < BOX.mostInColumn && !kernel.sources.some((source) => last.includes(source))) last.push(kernel);
    else columns.push([kernel]);
    const lines = clamp(kernel.nodes.length, 1, BOX.mostLines);
    kernel.box = { column: columns.length - 1, height: BOX.heading + lines * BOX.line + BOX.padding };
  }
  return columns;
}

// Gives each kernel's box its place, and returns the size of the whole.
function layOut(aspect) {
  const columns = formColumns();
  const heightOf = (column) => column.reduce((sum, kernel) => sum + kernel.box.height + GAP.box, -GAP.box);
  const area = columns.reduce((sum, column) => sum + PITCH * (heightOf(column) * 1.4 + GAP.band), 0);
  const across = Math.min(columns.length, Math.max(5, Math.round(Math.sqrt(area * aspect) / PITCH)));
  let top = 0;
  for (let first = 0; first < columns.length; first += across) {
    const band = columns.slice(first, first + across);
    const direction = (first / across) % 2 === 0 ? 1 : -1;
    const height = Math.max(...band.map(heightOf));
    band.forEach((column, place) => {
      let y = top + (height - heightOf(column)) / 2;
      for (const { box } of column) {
        Object.assign(box, { x: (direction > 0 ? place : across - 1 - place) * PITCH, y, direction });
        y += box.height + GAP.box;
      }
    });
    top += height + GAP.band;
  }
  return { width: Math.max(across * PITCH - GAP.column, 1), height: Math.max(top - GAP.band, 1) };
}

class GraphView extends Drawing {
  constructor(canvas) {
    super(canvas);
    this.extent = layOut(this.width / this.height || 2);
    this.showAll();
  }

  // Until the reader moves the view, it follows the window's size.
  resize() {
    if (this.showsAll) this.showAll();
    super.resize();
  }

  get widestScale() {
    const margins = 2 * GAP.margin;
    return clamp(Math.min((this.width - margins) / this.extent.width, (this.height - margins) / this.extent.height), 1e-3, 1.15);
  }

  showAll() {
    this.showsAll = true;
    this.scale = this.widestScale;
    this.centre = { x: this.extent.width / 2, y: this.extent.height / 2 };
    this.redraw();
  }

  toGraph(x, y) {
    return { x: this.centre.x + (x - this.width / 2) / this.scale, y: this.centre.y + (y - this.height / 2) / this.scale };
  }

  pan(dx, dy) {
    this.showsAll = false;
    this.centre.x = clamp(this.centre.x - dx / this.scale, 0, this.extent.width);
    this.centre.y = clamp(this.centre.y - dy / this.scale, 0, this.extent.height);
  }

  zoom(factor, x, y) {
    const before = this.toGraph(x, y);
    this.scale = clamp(this.scale * factor, this.widestScale * 0.8, 2.5);
    const after = this.toGraph(x, y);
    this.pan((after.x - before.x) * this.scale, (after.y - before.y) * this.scale);
  }

  reveal({ box }) {
    const [low, high] = [this.toGraph(0, 0), this.toGraph(this.width, this.height)];
    const isInside = box.x >= low.x && box.x + BOX.width <= high.x && box.y >= low.y && box.y + box.height <= high.y;
    if (isInside && this.scale >= 0.6) return;
    this.showsAll = false;
    this.scale = Math.max(this.scale, 0.9);
    // Centres the box, unless that would show much beyond the graph's edge.
    const middle = (wanted, extent, view) => {
      const half = Math.min((view / 2 - GAP.margin) / this.scale, extent / 2);
      return clamp(wanted, half, extent - half);
    };
    this.centre = {
      x: middle(box.x + BOX.width / 2, this.extent.width, this.width),
      y: middle(box.y + box.height / 2, this.extent.height, this.height),
    };
  }

  pick(screenX, screenY) {
    const { x, y } = this.toGraph(screenX, screenY);
    const kernel = kernels.find(({ box }) => x >= box.x && x <= box.x + BOX.width && y >= box.y && y <= box.y + box.height);
    return kernel && { kernel, tip: describeKernel(kernel) };
  }

  paint() {
    if (kernels.length === 0) {
      this.ink("muted");
      this.write("This call needs no kernels.", this.width / 2, this.height / 2, { align: "center", size: 13 });
      return;
    }
    const [low, high] = [this.toGraph(-PITCH, -PITCH), this.toGraph(this.width + PITCH, this.height + PITCH)];
    const isNear = ({ box }) => box.x + BOX.width > low.x && box.x < high.x && box.y + box.height > low.y && box.y < high.y;
    this.pen.translate(this.width / 2, this.height / 2);
    this.pen.scale(this.scale, this.scale);
    this.pen.translate(-this.centre.x, -this.centre.y);

    const chosen = [];
    for (const to of kernels) {
      for (const from of to.sources) {
        const isShort = to.box.column - from.box.column <= 1;
        if (from === state.selected || to === state.selected) chosen.push([from, to]);
        else if (this.scale < READABLE_SCALE / 2) continue;
        // Long edges, such as those to the backward pass, would hide the rest.
        else if (isShort ? isNear(to) : isNear(to) && isNear(from)) this.paintEdge(from, to, "edge", isShort ? 1 : 0.28, 1.2);
      }
    }
    for (const [from, to] of chosen) this.paintEdge(from, to, "accent", 1, Math.max(1.8, 1 / this.scale));
    for (const kernel of kernels) if (isNear(kernel)) this.paintBox(kernel);
  }

  paintEdge({ box: from }, { box: to }, colour, alpha, thickness) {
    const { pen } = this;
    const start = { x: from.x + (from.direction > 0 ? BOX.width : 0), y: from.y + from.height / 2 };
    const end = { x: to.x + (to.direction > 0 ? 0 : BOX.width), y: to.y + to.height / 2 };
    const reach = clamp(Math.abs(end.x - start.x) / 2, from.direction === to.direction ? 14 : 26, 120);
    const neck = end.x - 6 * to.direction;
    this.ink(colour, alpha);
    pen.lineWidth = thickness;
    pen.beginPath();
    pen.moveTo(start.x, start.y);
    pen.bezierCurveTo(start.x + reach * from.direction, start.y, neck - reach * to.direction, end.y, neck, end.y);
    pen.stroke();
    pen.beginPath();
    pen.moveTo(end.x, end.y);
    pen.lineTo(neck, end.y - 3.5);
    pen.lineTo(neck, end.y + 3.5);
    pen.fill();
  }

  paintBox(kernel) {
    const { pen } = this;
    const { x, y, height } = kernel.box;
    const [colour, strength] = colourOf(kernel);
    const presence = matchesQuery(kernel) ? 1 : 0.2;
    const isReadable = this.scale >= READABLE_SCALE;
    pen.beginPath();
    pen.roundRect(x, y, BOX.width, height, 6);
    this.ink("card");
    pen.fill();
    this.ink(colour, presence * (isReadable ? 0.4 * strength ** 2 + 0.03 : 0.15 + 0.85 * strength));
    pen.fill();
    const isSelected = kernel === state.selected;
    if (isReadable || isSelected) {
      this.ink(isSelected ? "text" : colour, isSelected ? 1 : presence * 0.7);
      pen.lineWidth = isSelected ? Math.max(2, 2 / this.scale) : 1;
      pen.stroke();
    }
    if (!isReadable) return;

    const [left, right] = [x + 8, x + BOX.width - 8];
    const writeRow = (middle, text, aside, style) => {
      this.ink("muted", presence);
      const taken = this.write(aside, right, middle, { room: 62, align: "right", size: 10 });
      this.ink(style.colour, presence);
      this.write(text, left, middle, { room: right - left - taken - 6, ...style });
    };
    const heading = kernel === guilty ? { colour: "bad", size: 10, weight: 700 } : { colour: "muted", size: 10, weight: 600 };
    writeRow(y + 13, `${kernel.index} · ${kernel === guilty ? "first fault" : kernel.kind}`, figureOf(kernel), heading);
    kernel.nodes.slice(0, BOX.mostLines).forEach((node, line) => {
      const middle = y + BOX.heading + (line + 0.5) * BOX.line;
      const isCut = line === BOX.mostLines - 1 && kernel.nodes.length > BOX.mostLines;
      if (isCut) writeRow(middle, `and ${kernel.nodes.length - line} more`, "", { colour: "muted" });
      else writeRow(middle, node.name, node.name.length > 14 ? "" : node.op, { colour: "text", size: 11.5, weight: 500 });
    });
  }
}
