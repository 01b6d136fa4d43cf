// The grid of variants by tasks. A row gets its cells when it comes into view.

const SPLITS = ["search", "select", "test"];
const LABEL_COLUMNS = 4;
const watcher = new IntersectionObserver((rows) => rows.forEach((row) => row.isIntersecting && fill(row.target)));
let columns = new Map();

function drawGrid() {
  const box = document.querySelector(".cells");
  if (!box) return;
  const variants = [...index.variants.values()].filter((each) => !each.isDraft);
  const best = box.dataset.best, rank = (each) => (!each.parent ? 3 : each.id === best ? 2 : (each.score ?? -1));
  const head = make("div", { class: "head" }, make("span", { class: "name" }));
  const width = layOut(head);
  const filled = new Set([...box.querySelectorAll("[data-filled]")].map((row) => row.dataset.key));
  const rows = variants.sort((left, right) => rank(right) - rank(left)).map(({ id }, at) => {
    const row = make("div", { "data-key": id }, make("a", { class: "name", href: `#variant-${id}`, tabindex: at ? -1 : 0 }, id === best ? `★ ${id}` : id));
    if (filled.has(id)) fill(row);
    return row;
  });
  for (const row of [head, ...rows]) row.style.setProperty("--columns", width);
  watcher.disconnect();
  morph(box, rows.length ? make("div", {}, head, ...rows) : make("div", {}, "No trial has ended yet."));
  box.querySelectorAll("div[data-key]:not([data-filled])").forEach((row) => watcher.observe(row));
}

// Give each task a column, the easiest of its split first. A split is at least as wide as its label.
function layOut(head) {
  const byTask = new Map();
  for (const trial of index.trials) {
    if (trial.split !== "training" && !trial.variant.isDraft) byTask.get(trial.task)?.push(trial) ?? byTask.set(trial.task, [trial]);
  }
  const ease = new Map([...byTask].map(([task, trials]) => [task, meanScore(trials) ?? 0]));
  columns = new Map();
  let at = 0, letters = 0;
  for (const split of SPLITS) {
    const tasks = [...ease.keys()].filter((task) => task.split === split);
    if (!tasks.length) continue;
    head.append(make("span", { class: "side", style: `--at: ${at}` }, split));
    tasks.sort((left, right) => ease.get(right) - ease.get(left) || byName(left.id, right.id)).forEach((task, place) => {
      columns.set(task, at + place);
      const href = `#trials?${new URLSearchParams({ task: task.id })}`;
      const label = task.id.split("/").at(-1);
      head.append(make("a", { class: "task", href, title: task.id, tabindex: -1, style: `--at: ${at + place}` }, label));
      letters = Math.max(letters, label.length);
    });
    at += Math.max(tasks.length + 1, LABEL_COLUMNS);
  }
  head.style.setProperty("--letters", letters);
  return at;
}

function fill(row) {
  const variant = index.variants.get(row.dataset.key);
  if (!variant || "filled" in row.dataset) return;
  row.dataset.filled = "";
  watcher.unobserve(row);
  for (const [task, at] of columns) {
    const trials = variant.cells.get(task);
    if (!trials) continue;
    // With repeats, the cell opens the worst of them.
    const worst = trials.reduce((low, each) => ((each.score ?? 2) < (low.score ?? 2) ? each : low));
    const mark = meanScore(trials) > (worst.score ?? 1) ? "partly" : worst.mark;
    const title = `${variant.id} on ${task.id}: ${trials.map((each) => OUTCOMES[each.mark]).join(", ")}`;
    row.append(make("a", { class: `cell mark ${mark}`, href: trialAddress(worst), title, tabindex: -1, style: `--at: ${at}` }));
  }
}
