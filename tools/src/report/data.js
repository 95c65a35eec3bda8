// The page's data, and what every view needs. Times are nanoseconds from the frame's start.

const byId = (id) => document.getElementById(id);
const parseBlock = (id) => JSON.parse(byId(id).textContent);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const themeColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

const index = parseBlock("index");
const STATES = ["running", "queued", "waiting"];
const [RESUMED, CHILD, BACKGROUND] = [1, 2, 4];

function unpackTurns(numbers) {
  const turns = [];
  let [at, end, name, ready] = [0, 0, 0, 0];
  while (at < numbers.length) {
    const start = end + numbers[at++];
    end = start + numbers[at++];
    name += numbers[at++];
    ready += numbers[at++];
    const sort = numbers[at++];
    const [awaited, waited] = sort & RESUMED ? [numbers[at++], numbers[at++]] : [null, 0];
    turns.push({ start, end, name, queued: start - ready, sort, awaited, waited });
  }
  return turns;
}

function loadFrame(place) {
  const detail = parseBlock(`frame-${place}`);
  const length = Math.max(index.workers, ...detail.lanes.map(([worker]) => worker + 1));
  const lanes = Array.from({ length }, () => []);
  for (const [worker, numbers] of detail.lanes) lanes[worker] = unpackTurns(numbers);
  let now = 0;
  const steps = detail.steps.map(([length, state, worker, name]) => {
    return { start: now, end: (now += length), state: STATES[state], worker, name };
  });
  return { ...index.frames[place], ...detail, lanes, steps };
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

function addTip(canvas, textAt) {
  const tip = byId("tip");
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    tip.textContent = textAt(event.offsetX, event.offsetY) ?? "";
    tip.hidden = tip.textContent === "";
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  });
}
