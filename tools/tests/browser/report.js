// Run by tools/check-report.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { writeFileSync } = require("node:fs");
const { after, before, test } = require("node:test");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

const { CHROMIUM, FRAMETOOL, OUT } = process.env;
const FIXTURE = `${__dirname}/../fixtures/version-1.recording`;
// Only ends a hang: the machine may be slow.
const PATIENCE_MS = 180_000;
// Where the charts put things, in CSS pixels.
const [LEFT, FRAME_BAR, PATH_LANE, LANE] = [76, 48, 30, 30];

const frametool = (...args) => execFileSync(FRAMETOOL, args, { cwd: OUT, encoding: "utf8" });
const explain = (...args) => JSON.parse(frametool("explain", ...args, "--json"));
const column = (page, place) => page.locator(`#jobs td:nth-child(${place})`).allTextContents();
const picture = (page) => page.locator("#timeline").evaluate((canvas) => canvas.toDataURL());

function nanos(text) {
  const [number, unit] = text.split(" ");
  return number * ({ µs: 1e3, ms: 1e6, s: 1e9 }[unit] ?? 1);
}

async function view(page) {
  const [span, from] = (await page.textContent("#range")).split(" from ").map(nanos);
  return { span, from };
}

let browser;
before(async () => {
  const args = ["--disable-gpu", "--disable-quic"];
  browser = await chromium.launch({ executablePath: CHROMIUM, args, timeout: PATIENCE_MS });
});
after(() => browser.close());

// Fails if the page throws, logs an error, opens a dialog or asks for any other file.
async function withReport(name, recording, check) {
  frametool("report", recording, "-o", `${name}.html`);
  const [url, faults] = [pathToFileURL(`${OUT}/${name}.html`).href, []];
  const page = await browser.newPage({ viewport: { width: 1200, height: 900 } });
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("dialog", (dialog) => faults.push(dialog.message()) && dialog.dismiss());
  page.on("request", (request) => request.url() !== url && faults.push(request.url()));
  const start = performance.now();
  await page.goto(url);
  console.log(`${name}: loaded in ${Math.round(performance.now() - start)} ms`);
  await page.screenshot({ path: `${OUT}/${name}.png` });
  await check(page);
  await page.close();
  assert.deepEqual(faults, []);
}

test("it opens at the slowest frame, and a click shows another", () =>
  withReport("frames", FIXTURE, async (page) => {
    assert.equal(await page.textContent("#frame-name"), `Frame ${explain(FIXTURE).frame}`);
    for (const frame of [0, 4]) {
      await page.click("#frames", { position: { x: LEFT + (frame + 0.4) * FRAME_BAR, y: 90 } });
      const { verdict, reason, critical_path } = explain(FIXTURE, "--frame", `${frame}`);
      assert.equal(await page.textContent("#frame-name"), `Frame ${frame}`);
      assert.equal(await page.textContent("#finding"), `${verdict} ${reason}`);
      assert.equal(await page.locator("#path tbody tr").count(), critical_path.length + 2);
    }
    await page.keyboard.press("ArrowLeft");
    assert.equal(await page.textContent("#frame-name"), "Frame 3");
  }));

test("the timeline marks the path, and zooms and pans", () =>
  withReport("timeline", FIXTURE, async (page) => {
    const { frame_us, critical_path } = explain(FIXTURE);
    const box = await page.locator("#timeline").boundingBox();
    const gpu = critical_path.find((link) => link.name === "gpu");
    const x = LEFT + ((gpu.start_us + gpu.waiting_us / 2) / frame_us) * (box.width - LEFT);
    await page.mouse.move(box.x + x, box.y + PATH_LANE);
    assert.match(await page.textContent("#tip"), /^gpu\nwaiting for/);
    const hasRedUnderAJob = await page.locator("#timeline").evaluate((canvas, top) => {
      const { data } = canvas.getContext("2d").getImageData(0, top, canvas.width, canvas.height);
      return data.some((red, at) => at % 4 === 0 && red > 200 && data[at + 1] < 60);
    }, PATH_LANE + LANE);
    assert.ok(hasRedUnderAJob);

    const [whole, before] = [await view(page), await picture(page)];
    await page.keyboard.down("Control");
    await page.mouse.wheel(0, -600);
    await page.keyboard.up("Control");
    await page.waitForFunction(() => !document.getElementById("range").value.endsWith("from 0"));
    const zoomed = await view(page);
    assert.ok(zoomed.span < whole.span / 4);
    assert.notEqual(await picture(page), before);
    await page.mouse.down();
    await page.mouse.move(box.x + x + 200, box.y + PATH_LANE);
    await page.mouse.up();
    assert.ok((await view(page)).from < zoomed.from);
    await page.click("#zoom-in");
    assert.ok((await view(page)).span < zoomed.span);
    await page.click("#zoom-fit");
    assert.equal(await picture(page), before);
  }));

test("the table sorts, filters and marks", () =>
  withReport("table", FIXTURE, async (page) => {
    const running = (await column(page, 3)).map(nanos);
    assert.deepEqual(running, running.toSorted((a, b) => b - a));
    await page.click("#jobs th >> text=Running");
    assert.deepEqual((await column(page, 3)).map(nanos), running.toReversed());
    const names = await column(page, 1);
    await page.click("#jobs th >> text=Job");
    assert.deepEqual(await column(page, 1), names.toSorted());
    await page.fill("#filter", "SKI");
    assert.deepEqual(await column(page, 1), ["skin"]);
    const before = await picture(page);
    await page.click("#jobs td");
    assert.notEqual(await picture(page), before);
  }));

test("names stay text", () => {
  const names = [
    "</script><script>alert(1)</script>",
    "<!--<script>",
    "<img src=x onerror=alert(2)>",
    `"it's" \\ &amp; &lt;b&gt; \${x} \u2028 描画`,
  ];
  const job = (name, at) => ({ name, cost_us: 500, after: at > 0 ? [names[at - 1]] : [] });
  writeFileSync(`${OUT}/names.json`, JSON.stringify({ jobs: names.map(job) }));
  frametool("replay", "names.json", "--workers=2", "--frames=5", "--record=<b>&amp;");
  return withReport("names", "<b>&amp;", async (page) => {
    assert.deepEqual((await column(page, 1)).sort(), names.toSorted());
    for (const name of names) assert.ok((await page.textContent("#path")).includes(name));
    assert.equal(await page.textContent("h1"), "<b>&amp;");
    assert.equal(await page.locator("img, b").count(), 0);
  });
});

test("hundreds of frames of 10,000 jobs", () => {
  frametool("generate", "layered", "--jobs=10000", "--cost-us=0.2", "--spread=1", "-o", "big.json");
  frametool("replay", "big.json", "--workers=2", "--record=big.recording");
  return withReport("big", "big.recording", async (page) => {
    assert.match(await page.textContent("#notes"), /A full ring lost/);
    const start = performance.now();
    await page.click("#median");
    console.log(`big: changed frame in ${Math.round(performance.now() - start)} ms`);
    assert.match(await page.textContent("#differences"), /the median frame/);
    assert.equal((await column(page, 1)).length, 100);
    const whole = await view(page);
    await page.click("#jobs th >> text=Running");
    await page.click("#jobs td");
    assert.ok((await view(page)).span < whole.span / 10);
  });
});

const cells = (page, table) =>
  page.locator(`${table} tbody tr`).evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.firstChild.textContent)));

test("no job has more of a state on the path than in the whole frame", () =>
  withReport("figures", FIXTURE, async (page) => {
    await page.goto(`${page.url().split("#")[0]}#frame=0`);
    for (let frame = 0; frame < 6; frame++) {
      await page.waitForSelector(`#frame-name >> text="Frame ${frame}"`);
      const jobs = new Map((await cells(page, "#jobs")).map((row) => [row[0], [row[2], row[5], row[6]]]));
      const path = (await cells(page, "#path")).filter(([name]) => jobs.has(name));
      assert.ok(path.length > 0);
      for (const [name, ...times] of path) {
        // A child's end reaches its parent a moment after it.
        times.forEach((time, state) => assert.ok(nanos(time) <= nanos(jobs.get(name)[state]) * 1.01 + 20_000, `${name}: ${time}`));
      }
      await page.keyboard.press("ArrowRight");
    }
  }));

test("a chosen job has its waits and edges, and stays through a new frame and a reload", () =>
  withReport("job", FIXTURE, async (page) => {
    await page.press("#jobs td button >> text=gpu", "Enter");
    assert.match(await page.textContent("#job-facts"), /Follows “.*Waited .* ended by another thread/);
    assert.ok(await page.evaluate(() => timeline.arrows.length > 0));
    await page.click("#median");
    await page.click("#zoom-in");
    await page.waitForFunction(() => location.hash.endsWith(`&span=${Math.round(timeline.span)}`));
    const state = () => Promise.all(["#frame-name", "#job-name", "#range"].map((id) => page.textContent(id)));
    const before = await state();
    assert.equal(before[1], "gpu");
    await page.reload();
    assert.deepEqual(await state(), before);
    await page.keyboard.press("Escape");
    assert.ok(await page.isHidden("#job"));
    await page.fill("#filter", "no such job");
    assert.ok(await page.isVisible("#no-match"));
    await page.fill("#filter", "");
    assert.ok((await column(page, 1)).some((name) => name.endsWith(" background")));
  }));

test("the keyboard reaches the bars, and the wheel scrolls the page", () =>
  withReport("keys", FIXTURE, async (page) => {
    await page.focus("#timeline");
    for (const key of ["ArrowDown", "ArrowDown", "ArrowRight"]) await page.keyboard.press(key);
    const [name] = (await page.textContent("#tip")).split(/ \(|\n/);
    await page.keyboard.press("Enter");
    assert.equal(await page.textContent("#job-name"), name);
    assert.ok(await page.isHidden("#tip"));
    const whole = await view(page);
    await page.hover("#timeline");
    await page.mouse.wheel(0, 100);
    await page.waitForFunction(() => scrollY > 0);
    await page.mouse.wheel(0, -300);
    await page.waitForFunction(() => scrollY === 0);
    assert.deepEqual(await view(page), whole);
  }));

test("16 workers and very long names, in the dark", () => {
  const job = (at) => ({ name: `${"physics-".repeat(40)}${at}`, cost_us: 200, after: [] });
  writeFileSync(`${OUT}/long.json`, JSON.stringify({ jobs: [...Array(200).keys()].map(job) }));
  frametool("replay", "long.json", "--workers=16", "--frames=8", "--record=long.recording");
  return withReport("long", "long.recording", async (page) => {
    await page.emulateMedia({ colorScheme: "dark" });
    await page.click("#jobs td");
    await page.screenshot({ path: `${OUT}/long-dark.png` });
    assert.equal(await page.evaluate(() => timeline.rows.length), 17);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    const cut = await page.evaluate(() => shortened(byId("timeline").getContext("2d"), "physics-190", 55));
    assert.match(cut, /^ph.*….*190$/);
  });
});

test("each verdict", async () => {
  const chain = (costs) => costs.map((cost_us, at) => ({ name: `link ${at}`, cost_us, after: at > 0 ? [`link ${at - 1}`] : [] }));
  const replayed = (name, jobs, workers) => {
    writeFileSync(`${OUT}/${name}.json`, JSON.stringify({ jobs }));
    frametool("replay", `${name}.json`, `--workers=${workers}`, "--frames=1", `--record=${name}.recording`);
    return `${name}.recording`;
  };
  const recordings = {
    "too much work": replayed("work", chain(Array(20).fill(2000)), 1),
    "too serial": replayed("serial", chain(Array(20).fill(2000)), 2),
    "one oversized job": replayed("oversized", chain([100, 40_000]), 1),
    "an outside wait": FIXTURE,
    "scheduler delay": `${__dirname}/../fixtures/version-1-held-worker.recording`,
  };
  for (const [verdict, recording] of Object.entries(recordings)) {
    await withReport(verdict.replaceAll(" ", "-"), recording, async (page) => {
      if (recording === FIXTURE) await page.evaluate(() => choose(4));
      assert.equal(await page.textContent("#verdict"), verdict);
    });
  }
});
