// The frame's jobs, summed up by name.

// How much time lies in at least one of the spans. Children queue side by side, so a sum would mean nothing.
function covered(spans) {
  let [sum, reached] = [0, 0];
  for (const [start, end] of spans.sort((a, b) => a[0] - b[0])) {
    sum += Math.max(end - Math.max(start, reached), 0);
    reached = Math.max(reached, end);
  }
  return sum;
}

function sumByName(frame, median) {
  const onPath = Map.groupBy(frame.steps, (step) => step.name);
  return [...frame.turnsOf].map(([label, turns]) => ({
    label,
    name: index.labels[label],
    isBackground: turns.every((turn) => turn.sort & BACKGROUND),
    count: turns.filter((turn) => !(turn.sort & (RESUMED | CHILD))).length,
    running: runningTime(turns),
    growth: runningTime(turns) - runningTime(median.turnsOf.get(label)),
    longest: turns.reduce((most, turn) => Math.max(most, turn.end - turn.start), 0),
    queued: covered(turns.map((turn) => [turn.ready, turn.start])),
    waiting: covered(turns.map((turn) => [turn.ready - turn.waited, turn.ready])),
    onPath: runningTime(onPath.get(label)),
  }));
}

class JobTable {
  static PAGE = 100;
  static COLUMNS = [
    ["name", "Job", String],
    ["count", "Count", String],
    ["running", "Running", formatTime],
    ["growth", "Over median", (nanos) => (nanos > 0 ? "+" : "") + formatTime(nanos)],
    ["longest", "Longest stretch", formatTime],
    ["queued", "Queued", formatTime],
    ["waiting", "Waiting", formatTime],
    ["onPath", "On critical path", formatTime],
  ];

  constructor(table, filter, more, onMark) {
    Object.assign(this, { table, filter, more, onMark, marked: null });
    this.order = { key: "running", isAscending: false };
    for (const [key, heading] of JobTable.COLUMNS) {
      const cell = element("th", element("button", heading));
      cell.addEventListener("click", () => {
        const isAscending = key === this.order.key ? !this.order.isAscending : key === "name";
        this.order = { key, isAscending };
        this.draw(JobTable.PAGE);
      });
      table.tHead.rows[0].append(cell);
    }
    filter.addEventListener("input", () => this.draw(JobTable.PAGE));
    more.addEventListener("click", () => this.draw(this.shown * 2));
  }

  show(frame, median) {
    this.rows = sumByName(frame, median);
    this.draw(JobTable.PAGE);
  }

  mark(label) {
    this.marked = label;
    for (const line of this.table.tBodies[0].rows) {
      line.querySelector("button").ariaPressed = String(line.label === label);
    }
  }

  draw(shown) {
    this.shown = shown;
    const { key, isAscending } = this.order;
    const compare = key === "name" ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
    const wanted = this.filter.value.toLowerCase();
    const rows = this.rows.filter((row) => row.name.toLowerCase().includes(wanted));
    rows.sort((a, b) => (isAscending ? 1 : -1) * compare(a[key], b[key]));
    JobTable.COLUMNS.forEach(([column], place) => {
      const direction = isAscending ? "ascending" : "descending";
      this.table.tHead.rows[0].cells[place].ariaSort = column === key ? direction : null;
    });
    this.table.tBodies[0].replaceChildren(...rows.slice(0, shown).map((row) => this.line(row)));
    this.mark(this.marked);
    byId("no-match").hidden = rows.length > 0;
    this.more.hidden = rows.length <= shown;
    this.more.textContent = `Showing ${shown} of ${rows.length}; show more`;
  }

  line(row) {
    const cells = JobTable.COLUMNS.slice(1).map(([key, , format]) => element("td", format(row[key])));
    const name = element("td", element("button", row.name), row.isBackground ? aside("background") : "");
    const line = Object.assign(element("tr", name, ...cells), { label: row.label });
    line.addEventListener("click", () => this.onMark(row.label === this.marked ? null : row.label));
    return line;
  }
}
