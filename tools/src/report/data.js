// The page's data, and what every view needs. Times are nanoseconds from the frame's start.

const byId = (id) => document.getElementById(id);
const parseBlock = (id) => JSON.parse(byId(id).textContent);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const themeColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

const index = parseBlock("index");
const STATES = ["running", "queued", "waiting", "returning"];
const [RESUMED, CHILD, BACKGROUND] = [1, 2, 4];

const SIGNALLERS = { "-1": "another thread", "-2": "a timer or a cancellation", "-3": "something not recorded" };
const signaller = (by) => SIGNALLERS[by] ?? `“${index.labels[by]}”`;
const formatMicros = (us) => formatTime(Math.round(us * 1e3));
const runningTime = (turns = []) => turns.reduce((sum, turn) => sum + turn.end - turn.start, 0);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function unpackTurns(worker, numbers) {
  const turns = [];
  let [at, end, name, ready] = [0, 0, 0, 0];
  while (at < numbers.length) {
    const start = end + numbers[at++];
    end = start + numbers[at++];
    name += numbers[at++];
    ready += numbers[at++];
    const sort = numbers[at++];
    const [awaited, waited, by] = sort & RESUMED ? numbers.slice(at, (at += 3)) : [null, 0, null];
    turns.push({ worker, start, end, name, ready, sort, awaited, waited, by });
  }
  return turns;
}

function loadFrame(place) {
  const detail = parseBlock(`frame-${place}`);
  const length = Math.max(index.workers, ...detail.lanes.map(([worker]) => worker + 1));
  const lanes = Array.from({ length }, () => []);
  for (const [worker, numbers] of detail.lanes) lanes[worker] = unpackTurns(worker, numbers);
  let now = 0;
  const steps = detail.steps.map(([length, state, worker, name]) => {
    const isInJob = STATES[state] !== "returning";
    return { start: now, end: (now += length), state: STATES[state], worker, name: isInJob ? name : undefined };
  });
  const turnsOf = Map.groupBy(lanes.flat().sort((a, b) => a.start - b.start), (turn) => turn.name);
  return { ...index.frames[place], ...detail, place, lanes, steps, turnsOf };
}

// The names that the frame's graph puts just before and just after this one.
function neighbours(frame, name) {
  const [edges, before, after] = [frame.graph === null ? [] : parseBlock(`edges-${frame.graph}`), new Set(), new Set()];
  for (let at = 0; at < edges.length; at += 2) {
    if (edges[at + 1] === name) before.add(edges[at]);
    if (edges[at] === name) after.add(edges[at + 1]);
  }
  return [before, after].map((names) => [...names].filter((other) => other !== name && frame.turnsOf.has(other)));
}

function formatTime(nanos) {
  const size = Math.abs(nanos);
  if (size === 0) return "0";
  if (size < 1e3) return `${nanos.toFixed(0)} ns`;
  if (size < 1e6) return `${(nanos / 1e3).toFixed(1)} µs`;
  return size < 1e9 ? `${(nanos / 1e6).toFixed(2)} ms` : `${(nanos / 1e9).toFixed(2)} s`;
}

// Round times from `from` to `to`, about `count` of them, with labels that tell them apart.
function ticks(from, to, count) {
  const rough = Math.max((to - from) / count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
  const [unit, symbol] = to >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  const found = [];
  for (let time = Math.ceil(from / step) * step; time <= to; time += step) {
    found.push({ time, label: time === 0 ? "0" : `${time / unit} ${symbol}` });
  }
  return found;
}

// Strings become text nodes, so a name is never read as markup.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const aside = (text) => Object.assign(element("span", text && ` ${text}`), { className: "quiet" });

// Clears a canvas and returns its context, which then counts in CSS pixels.
function freshContext(canvas, height) {
  canvas.style.height = `${height}px`;
  const scale = Math.min(devicePixelRatio, 32_000 / height);
  [canvas.width, canvas.height] = [canvas.clientWidth * scale, height * scale];
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  context.font = "12px system-ui, sans-serif";
  context.textBaseline = "middle";
  return context;
}

function showTip(text, x, y) {
  const tip = byId("tip");
  tip.textContent = text ?? "";
  tip.hidden = !text;
  tip.style.left = `${Math.max(Math.min(x + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${Math.min(y + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

function addTip(canvas, textAt) {
  canvas.addEventListener("pointerleave", () => showTip(null));
  canvas.addEventListener("blur", () => showTip(null));
  canvas.addEventListener("pointermove", (event) => {
    showTip(textAt(event.offsetX, event.offsetY), event.clientX, event.clientY);
  });
}
