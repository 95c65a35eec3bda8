// One frame: the critical path on top, and under it a lane for each thread.

class Timeline {
  static LEFT = 76;
  static RULER = 20;
  static LANE = 30;
  static BAR = 22;
  static NARROWEST_VIEW = 200;
  static MOST_ARROWS = 200;

  constructor(canvas, readout, onMark, onChange) {
    Object.assign(this, { canvas, readout, onMark, onChange, marked: null, arrows: [], cursor: null });
    canvas.addEventListener("wheel", (event) => {
      // Plain scrolling belongs to the page. A pinch comes with `ctrlKey`.
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
      this.zoom(Math.exp(pixels / 300), this.timeAt(event.offsetX));
    }, { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.pressedAt = this.draggedTo = event.clientX;
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      this.pan(this.draggedTo - event.clientX);
      this.draggedTo = event.clientX;
    });
    canvas.addEventListener("click", (event) => {
      if (Math.abs(event.clientX - this.pressedAt) < 3) onMark(this.barAt(event.offsetX, event.offsetY)?.name ?? null);
    });
    canvas.addEventListener("keydown", (event) => this.press(event));
    canvas.addEventListener("blur", () => this.moveCursor(null));
    addTip(canvas, (x, y) => this.describe(this.barAt(x, y)));
  }

  get width() {
    return this.canvas.clientWidth - Timeline.LEFT;
  }

  timeAt(x) {
    return this.from + ((x - Timeline.LEFT) / this.width) * this.span;
  }

  xOf(time) {
    return Timeline.LEFT + clamp((time - this.from) / this.span, 0, 1) * this.width;
  }

  topOf(row) {
    return Timeline.RULER + Timeline.LANE * row;
  }

  show(frame) {
    const lanes = frame.lanes.map((bars, worker) => {
      return { bars, worker, label: worker < index.workers ? `worker ${worker}` : `background ${worker}` };
    });
    const shown = lanes.filter(({ bars, worker }) => worker < index.workers || bars.length > 0);
    Object.assign(this, { frame, rows: [{ bars: frame.steps, label: "critical path" }, ...shown], cursor: null, arrows: [] });
    this.fit();
  }

  fit() {
    this.view(0, Infinity);
  }

  pan(pixels) {
    if (pixels) this.view(this.from + (pixels / this.width) * this.span, this.span);
  }

  zoom(factor, around = this.from + this.span / 2) {
    const span = Math.max(this.span * factor, Timeline.NARROWEST_VIEW);
    this.view(around - ((around - this.from) * span) / this.span, span);
  }

  view(from, span) {
    const whole = Math.max(this.frame.length, 1);
    this.span = Math.min(Math.max(span, Timeline.NARROWEST_VIEW), whole);
    this.from = clamp(from, 0, whole - this.span);
    this.readout.value = `${formatTime(this.span)} from ${formatTime(this.from)}`;
    showTip(null);
    this.draw();
  }

  // Dims all other names, and draws this one's edges and signals. An arrow's ends are a turn and a time.
  mark(name) {
    const { turnsOf } = this.frame;
    const edge = (from, to) => {
      const last = turnsOf.get(from).reduce((last, turn) => (turn.end > last.end ? turn : last));
      const next = turnsOf.get(to).find((turn) => turn.start >= last.end) ?? turnsOf.get(to)[0];
      return [last, last.end, next, "ink"];
    };
    const signals = (turnsOf.get(name) ?? []).filter((turn) => turn.waited > 0).slice(0, Timeline.MOST_ARROWS).map((turn) => {
      return [turnsOf.get(turn.by)?.findLast((by) => by.start <= turn.ready), turn.ready, turn, "waiting"];
    });
    const [before, after] = turnsOf.has(name) ? neighbours(this.frame, name).map((it) => it.slice(0, Timeline.MOST_ARROWS)) : [[], []];
    this.arrows = [...before.map((from) => edge(from, name)), ...after.map((to) => edge(name, to)), ...signals.filter(([by]) => by)];
    this.marked = name;
    this.draw();
  }

  // Zooms to the marked job's longest turn if the job is too small to see.
  closeIn() {
    const length = (turn) => turn.end - turn.start;
    const turns = this.frame.turnsOf.get(this.marked);
    const longest = turns?.reduce((most, turn) => (length(turn) > length(most) ? turn : most));
    if (longest && runningTime(turns) < this.frame.length / 100) this.view(longest.start - 4 * length(longest), 9 * length(longest));
    else this.fit();
  }

  press(event) {
    const [across, down] = [{ ArrowLeft: -1, ArrowRight: 1 }[event.key], { ArrowUp: -1, ArrowDown: 1 }[event.key]];
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (factor) this.zoom(factor, this.cursor?.bar.start);
    else if (across && event.shiftKey) this.pan(80 * across);
    else if (across || down) this.step(across ?? 0, down ?? 0);
    else if (event.key === "Enter" && this.cursor) this.onMark(this.cursor.bar.name ?? null);
    else return;
    event.preventDefault();
  }

  step(across, down) {
    const rows = [...this.rows.keys()].filter((row) => this.rows[row].bars.length > 0);
    if (rows.length === 0) return;
    const row = rows[this.cursor ? clamp(rows.indexOf(this.cursor.row) + down, 0, rows.length - 1) : 0];
    const { bars } = this.rows[row];
    const time = this.cursor?.bar.start ?? this.from;
    const at = row === this.cursor?.row ? bars.indexOf(this.cursor.bar) + across : bars.findLastIndex((bar) => bar.start <= time);
    const bar = bars[clamp(at, 0, bars.length - 1)];
    if (bar.end < this.from || bar.start > this.from + this.span) this.view(bar.start - this.span / 2, this.span);
    this.moveCursor({ row, bar });
    const box = this.canvas.getBoundingClientRect();
    showTip(this.describe(bar), box.x + this.xOf(bar.start), box.y + this.topOf(row) + 14);
  }

  moveCursor(cursor) {
    this.cursor = cursor;
    this.draw();
  }

  draw() {
    const { LEFT, BAR } = Timeline;
    const height = this.topOf(this.rows.length);
    const context = freshContext(this.canvas, height);
    const colors = Object.fromEntries([...STATES, "background", "line", "quiet", "ink", "card"].map((c) => [c, themeColor(c)]));
    for (const { time, label } of ticks(this.from, this.from + this.span, this.width / 110)) {
      const x = Math.round(this.xOf(time));
      context.fillStyle = colors.line;
      context.fillRect(x, 0, 1, height);
      context.fillStyle = colors.quiet;
      if (x < this.canvas.clientWidth - 60) context.fillText(label, x + 4, 8);
    }
    // Blues and greens only, which leaves the warm colours to the critical path.
    const paint = ({ state, sort, name }) => {
      if (this.marked !== null && name !== this.marked) return [colors.line, colors.quiet];
      if (state) return [colors[state], state === "running" || state === "waiting" ? colors.card : "#1c2330"];
      return [sort & BACKGROUND ? colors.background : `hsl(${110 + ((name * 80) % 130)} 50% ${66 + 8 * (name % 3)}%)`, "#1c2330"];
    };
    const running = Map.groupBy(this.frame.steps.filter((step) => step.state === "running"), (step) => step.worker);
    this.rows.forEach(({ bars, worker, label }, row) => {
      context.fillStyle = colors.quiet;
      context.fillText(label, 0, this.topOf(row) + BAR / 2, LEFT - 6);
      this.drawBars(context, bars, this.topOf(row), BAR, paint);
      this.drawBars(context, running.get(worker) ?? [], this.topOf(row) + BAR, 4, (step) => paint(step).slice(0, 1));
    });
    for (const [from, time, to, color] of this.arrows) this.drawArrow(context, from, time, to, colors[color]);
    if (this.cursor) {
      const [left, right] = [this.xOf(this.cursor.bar.start), this.xOf(this.cursor.bar.end)];
      Object.assign(context, { strokeStyle: colors.ink, lineWidth: 2 });
      context.strokeRect(left - 1, this.topOf(this.cursor.row) - 1, right - left + 2, BAR + 2);
    }
    this.onChange();
  }

  drawArrow(context, from, time, to, color) {
    if (Math.max(time, to.start) < this.from || Math.min(time, to.start) > this.from + this.span) return;
    // Along the top of the lanes, which keeps it off the labels.
    const y = (turn) => this.topOf(this.rows.findIndex((row) => row.worker === turn.worker)) - 2;
    Object.assign(context, { strokeStyle: color, fillStyle: color, lineWidth: 1.5 });
    context.beginPath();
    context.moveTo(this.xOf(time), y(from));
    context.lineTo(this.xOf(to.start), y(to));
    context.stroke();
    context.beginPath();
    context.arc(this.xOf(to.start), y(to), 3, 0, 2 * Math.PI);
    context.fill();
  }

  // Draws at most one bar for each pixel, however many fall in it.
  drawBars(context, bars, y, height, paint) {
    let drawnTo = 0;
    for (const bar of bars) {
      if (bar.end < this.from) continue;
      if (bar.start > this.from + this.span) break;
      const [left, right] = [Math.floor(this.xOf(bar.start)), Math.ceil(this.xOf(bar.end))];
      if (right <= drawnTo && bar.name !== this.marked) continue;
      drawnTo = right;
      const [width, [fill, ink]] = [Math.max(right - left, 1), paint(bar)];
      context.fillStyle = fill;
      context.fillRect(left, y, width > 6 ? width - 2 : width, height);
      if (ink && width > 30) {
        context.fillStyle = ink;
        context.fillText(shortened(context, index.labels[bar.name] ?? "", width - 9), left + 4, y + height / 2 + 1);
      }
    }
  }

  barAt(x, y) {
    const bars = this.rows[Math.floor((y - Timeline.RULER) / Timeline.LANE)]?.bars;
    const near = (reach) => {
      const [from, to] = [this.timeAt(x - reach), this.timeAt(x + reach)];
      return bars?.find((bar) => bar.end >= from && bar.start <= to);
    };
    return x >= Timeline.LEFT ? (near(0) ?? near(2)) : undefined;
  }

  describe(bar) {
    if (!bar) return null;
    const sort = bar.sort & BACKGROUND ? " (background)" : bar.sort & CHILD ? " (a child)" : "";
    return [
      (index.labels[bar.name] ?? "(after the last job)") + sort,
      `${bar.state ?? "running"} for ${formatTime(bar.end - bar.start)} from ${formatTime(bar.start)}`,
      bar.waited > 0 && `waited ${formatTime(bar.waited)} for ${index.labels[bar.awaited]}; ended by ${signaller(bar.by)}`,
      bar.start > bar.ready && `queued for ${formatTime(bar.start - bar.ready)} before`,
    ].filter(Boolean).join("\n");
  }
}

// Names often differ only at their ends, so the cut is in the middle, and it is marked.
function shortened(context, text, width) {
  const [letters, whole] = [[...text], context.measureText(text).width];
  if (whole <= width) return text;
  for (let kept = Math.floor((letters.length * width) / whole); kept > 1; kept--) {
    const cut = [...letters.slice(0, Math.floor(kept / 2)), "…", ...letters.slice(-Math.ceil(kept / 2))].join("");
    if (context.measureText(cut).width <= width) return cut;
  }
  return "";
}
