// Strips that share the order of the kernels as their axis: error, time, and the arena as offset against time.

const FRAME = { left: 132, right: 14, top: 12, bottom: 24, gap: 16 };

// The share of a strip's height for a value between two powers of ten.
const logScale = (low, high) => (value) => (Math.log10(value) - low) / (high - low);
const ERROR_SCALES = { excess: logScale(-3, 3), drift: logScale(-9, 1) };

class TimelineView extends Drawing {
  constructor(canvas) {
    super(canvas);
    this.count = Math.max(kernels.length, 1);
    this.first = 0;
    this.span = this.count;
    this.arena = values.filter((value) => value.offset !== undefined);
    this.strips = [
      findings && { title: "Own error", key: "excess", share: 1.5, ticks: [[0.5, "bound"]], paint: this.paintErrors },
      findings && { title: "Drift", key: "drift", share: 1.5, ticks: [[0.3, "1e-6"], [0.9, "1"]], paint: this.paintErrors },
      isTimed && { title: "Time", share: 1.2, ticks: [[1, formatTime(longestUs)]], paint: this.paintTimes },
      { title: "Arena", share: 3, ticks: [[0, "0"], [1, formatBytes(report.arenaBytes)]], paint: this.paintArena },
    ].filter(Boolean);
  }

  get step() { return (this.width - FRAME.left - FRAME.right) / this.span; }
  xOf(index) { return FRAME.left + (index - this.first) * this.step; }
  indexAt(x) { return this.first + (x - FRAME.left) / this.step; }

  pan(dx) {
    this.first = clamp(this.first - dx / this.step, 0, this.count - this.span);
  }

  zoom(factor, x) {
    const anchor = this.indexAt(x);
    this.span = clamp(this.span / factor, Math.min(this.count, 6), this.count);
    this.pan(x - this.xOf(anchor));
  }

  reveal({ index }) {
    if (index < this.first || index + 1 > this.first + this.span) this.pan(this.xOf(this.first + this.span / 2) - this.xOf(index));
  }

  placeStrips() {
    const room = this.height - FRAME.top - FRAME.bottom - FRAME.gap * (this.strips.length - 1);
    const shares = this.strips.reduce((sum, strip) => sum + strip.share, 0);
    let top = FRAME.top;
    for (const strip of this.strips) {
      strip.height = (room * strip.share) / shares;
      strip.bottom = top + strip.height;
      top = strip.bottom + FRAME.gap;
    }
  }

  pick(x, y) {
    const index = Math.floor(this.indexAt(x));
    if (x < FRAME.left || !kernels[index]) return null;
    const { bottom, height } = this.strips.at(-1);
    const offset = ((bottom - y) / height) * report.arenaBytes;
    const value = this.arena.find((v) => v.first <= index && index <= v.last && v.offset <= offset && offset < v.offset + v.bytes);
    if (!value) return { kernel: kernels[index], tip: describeKernel(kernels[index]) };
    const life = `kernel ${value.first} to ${value.last === kernels.length ? "the end" : value.last}`;
    return { kernel: value.writer, tip: `${value.name}  ${value.type}\n${formatBytes(value.bytes)} at offset ${value.offset} · ${life}` };
  }

  paint() {
    const { pen } = this;
    const across = this.width - FRAME.left - FRAME.right;
    this.placeStrips();
    for (const strip of this.strips) {
      this.ink("sunken");
      pen.fillRect(FRAME.left, strip.bottom - strip.height, across, strip.height);
      this.ink("text");
      this.write(strip.title, 12, strip.bottom - strip.height / 2, { size: 12, weight: 500 });
      for (const [share, text] of strip.ticks) {
        const y = Math.round(strip.bottom - share * strip.height);
        this.ink("muted");
        this.write(text, FRAME.left - 6, y, { align: "right", size: 10 });
        this.ink("edge", 0.5);
        pen.fillRect(FRAME.left, y, across, 1);
      }
    }
    this.paintAxis();

    pen.beginPath();
    pen.rect(FRAME.left, 0, across, this.height);
    pen.clip();
    const shown = kernels.slice(Math.floor(this.first), Math.ceil(this.first + this.span));
    for (const strip of this.strips) strip.paint.call(this, strip, shown);
    if (!state.selected) return;
    this.ink("text", 0.8);
    pen.strokeRect(this.xOf(state.selected.index), FRAME.top - 3.5, this.step, this.height - FRAME.top - FRAME.bottom + 7);
  }

  paintAxis() {
    const y = this.height - FRAME.bottom / 2;
    const least = Math.max(50 / this.step, 1);
    const every = [1, 2, 5, 10].map((k) => k * 10 ** Math.floor(Math.log10(least))).find((size) => size >= least);
    this.ink("muted");
    this.write("Kernel", 12, y, { size: 12 });
    for (let index = Math.ceil(this.first / every) * every; index < Math.min(this.first + this.span, kernels.length); index += every) {
      this.write(String(index), this.xOf(index + 0.5), y, { align: "center", size: 10 });
    }
  }

  paintBar(strip, kernel, share) {
    const gap = this.step > 4 ? Math.min(this.step / 8, 6) : 0;
    const height = Math.max(clamp(share, 0, 1) * strip.height, 1.5);
    this.pen.fillRect(this.xOf(kernel.index) + gap, strip.bottom - height, Math.max(this.step - 2 * gap, 1), height);
  }

  paintErrors(strip, shown) {
    for (const kernel of shown) {
      if (kernel.excess === null) continue;
      this.ink(COLOURINGS.error.of(kernel)[0], matchesQuery(kernel) ? 0.85 : 0.15);
      this.paintBar(strip, kernel, ERROR_SCALES[strip.key](kernel[strip.key]));
    }
  }

  paintTimes(strip, shown) {
    for (const kernel of shown) {
      this.ink(COLOURINGS.kind.of(kernel)[0], matchesQuery(kernel) ? 0.8 : 0.15);
      this.paintBar(strip, kernel, kernel.us / longestUs);
    }
  }

  paintArena(strip) {
    const used = new Set([...(state.selected?.reads ?? []), ...(state.selected?.writes ?? [])].map((id) => values[id]));
    const perByte = strip.height / report.arenaBytes;
    for (const value of this.arena) {
      const left = this.xOf(Math.max(value.first, this.first));
      const width = this.xOf(Math.min(value.last + 1, this.first + this.span)) - left;
      if (width <= 0) continue;
      const height = value.bytes * perByte;
      const top = strip.bottom - value.offset * perByte - height;
      this.ink(value.writer ? COLOURINGS.kind.of(value.writer)[0] : "edge", used.has(value) ? 0.7 : 0.3);
      this.pen.fillRect(left, top, Math.max(width - 1, 0.7), Math.max(height - 1, 0.7));
      if (height < 12 || width < 44) continue;
      this.ink("text");
      this.write(value.name, left + 4, top + height / 2, { room: width - 9, size: 10 });
    }
  }
}
