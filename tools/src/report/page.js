// Ties the views to the chosen frame.

const chart = new FrameChart(byId("frames"), choose);
const timeline = new Timeline(byId("timeline"), byId("range"), chooseJob, keepInAddress);
const table = new JobTable(byId("jobs"), byId("filter"), byId("more"), (name) => {
  chooseJob(name);
  timeline.closeIn();
  if (name !== null) byId("timeline").scrollIntoView({ block: "nearest" });
});
const MOST_LISTED = 12;

function fillList(id, lines) {
  byId(id).replaceChildren(...lines.map((line) => element("li", line)));
}

function showPath(rows) {
  const lines = rows.map(({ label, remark, times_us }) => {
    const times = times_us.map((us) => element("td", formatMicros(us)));
    return element("tr", element("td", label, aside(remark)), ...times);
  });
  byId("path").tBodies[0].replaceChildren(...lines);
}

function differences(median) {
  if (!median) return ["This is the median frame of its kind."];
  const { frame, frame_us, work_us, jobs } = median;
  return [
    `Frame ${frame} took ${formatMicros(frame_us)}: ${counted(jobs, "job")} with ` +
      `${formatMicros(work_us)} of work.`,
    ...median.differences.map(({ name, state, us, median_us }) => {
      return `“${name}” ${state}: ${formatMicros(us)} against ${formatMicros(median_us)}`;
    }),
  ];
}

function advice({ explanation, is_advised, number }) {
  if (!is_advised) return [`For this frame, run: frametool explain ${index.title} --frame ${number}`];
  const lines = explanation.advice.map(({ gain_us, action }) => `${formatMicros(gain_us)}: ${action}`);
  return lines.length > 0 ? lines : ["No single split or dropped edge is predicted to help much."];
}

function choose(place) {
  place = clamp(place, 0, index.frames.length - 1);
  const frame = loadFrame(place);
  const { verdict, reason, jobs, work_us, median, notes } = frame.explanation;
  byId("frame-name").textContent = `Frame ${frame.number}`;
  byId("frame-facts").textContent =
    `${formatTime(frame.length)}, ${counted(jobs, "job")}, ${formatMicros(work_us)} of work`;
  byId("verdict").textContent = verdict;
  byId("reason").textContent = reason;
  showPath(frame.rows);
  fillList("differences", differences(median));
  fillList("advice", advice(frame));
  fillList("notes", notes);
  table.show(frame, loadFrame(frame.median));
  chart.show(place);
  timeline.show(frame);
  chooseJob(timeline.marked);
  timeline.closeIn();
}

function aboutJob(frame, name) {
  const turns = frame.turnsOf.get(name);
  if (!turns) return ["It did not run in this frame."];
  const some = (lines) => [...lines.slice(0, MOST_LISTED), ...(lines.length > MOST_LISTED ? [`${lines.length - MOST_LISTED} more`] : [])];
  const waits = turns.filter((turn) => turn.waited > 0).sort((a, b) => b.waited - a.waited);
  const describe = ({ waited, ready, awaited, by }) =>
    `Waited ${formatTime(waited)} from ${formatTime(ready - waited)} for ${index.labels[awaited]}; ended by ${signaller(by)}.`;
  const edges = neighbours(frame, name).map((names, side) => {
    return names.length > 0 && `${["Follows", "Is followed by"][side]} ${some(names.map(signaller)).join(", ")}.`;
  });
  return [...edges.filter(Boolean), ...(waits.length > 0 ? some(waits.map(describe)) : ["It never waited."])];
}

function chooseJob(name) {
  byId("job").hidden = name === null;
  byId("job-name").textContent = index.labels[name] ?? "";
  fillList("job-facts", name === null ? [] : aboutJob(timeline.frame, name));
  table.mark(name);
  timeline.mark(name);
}

// Browsers limit how often the address may change, and a drag changes the view all the time.
function keepInAddress() {
  clearTimeout(keepInAddress.timer);
  keepInAddress.timer = setTimeout(() => {
    const { frame, marked, from, span } = timeline;
    const job = marked === null ? {} : { job: index.labels[marked] };
    const zoom = span < frame.length ? { from: Math.round(from), span: Math.round(span) } : {};
    history.replaceState(null, "", `#${new URLSearchParams({ frame: frame.number, ...job, ...zoom })}`);
  }, 50);
}

function followAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const [place, name] = [index.frames.findIndex((it) => it.number === wanted.get("frame")), index.labels.indexOf(wanted.get("job"))];
  timeline.marked = name < 0 ? null : name;
  choose(place < 0 ? index.slowest : place);
  timeline.view(Number(wanted.get("from")) || 0, Number(wanted.get("span")) || Infinity);
}

addEventListener("hashchange", followAddress);
// First, so that a key that shows a new tooltip keeps it.
addEventListener("keydown", () => showTip(null), { capture: true });
addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape") {
    chooseJob(null);
    timeline.fit();
  }
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (move && event.target !== byId("filter")) choose(chart.chosen + move);
});

const actions = {
  previous: () => choose(chart.chosen - 1),
  next: () => choose(chart.chosen + 1),
  slowest: () => choose(index.slowest),
  median: () => choose(index.frames[chart.chosen].median),
  "zoom-in": () => timeline.zoom(0.5),
  "zoom-out": () => timeline.zoom(2),
  "zoom-fit": () => timeline.fit(),
};
for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);

document.title = byId("title").textContent = index.title;
byId("overview").textContent =
  `${counted(index.frames.length, "frame")} on ${counted(index.workers, "worker")}; ` +
  `the slowest took ${formatTime(index.frames[index.slowest].length)}`;
followAddress();

function redraw() {
  chart.show(chart.chosen);
  timeline.draw();
}
new ResizeObserver(redraw).observe(document.querySelector("header"));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
