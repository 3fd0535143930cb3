// What the graph and the timeline share: a canvas that redraws on demand, and can be dragged, zoomed and pointed at.

const theme = {};

function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const names = "card sunken line edge text muted accent good warn bad teal violet sans".split(" ");
  for (const name of names) theme[name] = style.getPropertyValue(`--${name}`).trim();
}
readTheme();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  readTheme();
  update({});
});

function showTip(text, event) {
  const tip = byId("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

// A subclass gives paint(), pan(dx, dy), zoom(factor, x, y), reveal(kernel), and pick(x, y) for a { kernel, tip }.
class Drawing {
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
    this.isStale = false;
    let dragged = null; // The distance so far, while a button is down.

    canvas.addEventListener("pointerdown", (event) => {
      dragged = 0;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (dragged === null) return showTip(this.pick(event.offsetX, event.offsetY)?.tip, event);
      dragged += Math.hypot(event.movementX, event.movementY);
      this.pan(event.movementX, event.movementY);
      this.redraw();
    });
    canvas.addEventListener("lostpointercapture", () => (dragged = null));
    canvas.addEventListener("pointerup", (event) => {
      const kernel = dragged < 4 && this.pick(event.offsetX, event.offsetY)?.kernel;
      if (kernel) update({ selected: kernel }, this);
    });
    canvas.addEventListener("pointerleave", () => showTip(null));
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-clamp(event.deltaY, -150, 150) / 300), event.offsetX, event.offsetY);
      this.redraw();
    }, { passive: false });

    new ResizeObserver(() => this.resize()).observe(canvas);
    listeners.push((changes, origin) => {
      if (changes.selected && origin !== this) this.reveal(changes.selected);
      this.redraw();
    });
  }

  get width() { return this.canvas.clientWidth; }
  get height() { return this.canvas.clientHeight; }

  resize() {
    this.redraw();
  }

  redraw() {
    if (this.isStale) return;
    this.isStale = true;
    requestAnimationFrame(() => {
      this.isStale = false;
      this.canvas.width = this.width * devicePixelRatio;
      this.canvas.height = this.height * devicePixelRatio;
      this.pen.scale(devicePixelRatio, devicePixelRatio);
      this.pen.textBaseline = "middle";
      this.paint();
    });
  }

  ink(colour, alpha = 1) {
    this.pen.fillStyle = this.pen.strokeStyle = theme[colour];
    this.pen.globalAlpha = alpha;
  }

  // Shortens the text to fit `room`, and returns its width.
  write(text, x, y, { room = Infinity, align = "left", size = 11, weight = 400 } = {}) {
    this.pen.font = `${weight} ${size}px ${theme.sans}`;
    this.pen.textAlign = align;
    let shown = text.slice(0, 80);
    for (let kept = shown.length; kept > 0 && this.pen.measureText(shown).width > room; ) {
      shown = `${text.slice(0, --kept)}…`;
    }
    this.pen.fillText(shown, x, y);
    return this.pen.measureText(shown).width;
  }
}
