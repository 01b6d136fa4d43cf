// The list of trials. Its filters are the query of the address `#trials?...`:
// variant (one, or several with commas), split, task, type, outcome, cause, text, traces, and sort (`-` for descending);
// and change (fixed, broken or shared), which is against the variant `against`, or else each one's parent.

const OUTCOMES = {
  passed: "passed", failed: "any failure", partly: "passed in part", wrong: "wrong answer", crashed: "crashed",
  timed_out: "timed out", over_limit: "over a limit", unscored: "unscored", finished: "finished", flagged: "flagged",
};
const PAGE_ROWS = 20;
const MAX_OPTIONS = 2000;
const SCAN_BATCH = 10;
const form = byId("filters");
let index, filters = new URLSearchParams(), shownRows = PAGE_ROWS;
let scan = { text: null, found: new Map(), waiting: [], isBusy: false };

async function loadTrials() {
  index = readIndex(JSON.parse(byId("index")?.textContent ?? (await download("part/index"))));
  drawGrid();
  drawTrials();
}

function readIndex({ repeats, evaluations, variants, tasks, endings, rows }) {
  for (const variant of variants) variant.cells = new Map();
  for (const each of tasks) each.lower = each.id.toLowerCase();
  for (const each of endings) Object.assign(each, { lower: each.text.toLowerCase(), tags: {} });
  const trials = rows.map(([row, variantAt, taskAt, repeat, endingAt, score, calls, tokens, seconds]) => {
    const variant = variants[variantAt], task = tasks[taskAt], ending = endings[endingAt];
    const mark = score === null ? "unscored" : score === 1 ? "passed" : ending.outcome !== "finished" ? ending.outcome : score ? "partly" : "wrong";
    const hasFailed = score !== null && score < 1;
    const tags = (ending.tags[mark] ??= [...new Set([mark, ending.outcome, hasFailed && "failed", ending.isFlagged && "flagged"])].filter(Boolean));
    const split = repeats && repeat >= repeats ? "training" : (task.split === "test" && evaluations[repeat]) || task.split;
    const trial = { row, variant, task, repeat, ending, score, calls, tokens, seconds, mark, tags, split, cause: hasFailed ? ending.cause : "" };
    if (split !== "training") variant.cells.get(task)?.push(trial) ?? variant.cells.set(task, [trial]);
    return trial;
  });
  return { trials, tasks, variants: new Map(variants.map((each) => [each.id, each])), hasRepeats: trials.some((each) => each.repeat) };
}

function meanScore(trials = []) {
  let sum = 0, count = 0;
  for (const { score } of trials) if (score !== null) (sum += score), count++;
  return count ? sum / count : null;
}

const trialAddress = ({ variant, task, repeat }, beside) =>
  `#trial-${variant.id}-${task.key}-${repeat}${beside && beside !== variant.parent ? `?${new URLSearchParams({ with: beside })}` : ""}`;

// Filtering. Each menu counts the trials that pass every filter but its own.

const causeOf = (trial) => (scan.text === null ? trial.cause : (scan.found.get(trial.row)?.[0] ?? ""));
const FACETS = {
  variant: (trial) => trial.variant.id,
  split: (trial) => trial.split,
  task: (trial) => trial.task.id,
  type: (trial) => trial.task.type,
  outcome: (trial) => trial.tags,
  cause: causeOf,
};

function hasChanged({ variant, task, split }, change, against) {
  const before = meanScore(index.variants.get(against ?? variant.parent)?.cells.get(task)), after = meanScore(variant.cells.get(task));
  if (before === null || after === null || split === "training") return false;
  return change === "shared" || (change === "fixed" ? after - before : before - after) > 1e-9;
}

function selectTrials() {
  const text = (filters.get("text") ?? "").toLowerCase(), change = filters.get("change"), against = filters.get("against");
  const scanned = filters.has("traces") && form.elements.traces ? text : null;
  if (scanned !== scan.text) scan = { text: scanned, found: new Map(), isBusy: false };
  const facets = Object.entries(FACETS).map(([name, valueOf]) => {
    const given = filters.get(name);
    return { name, valueOf, counts: new Map(), wanted: given && new Set(name === "variant" ? given.split(",") : [given]) };
  });
  const active = facets.filter((facet) => facet.wanted), matches = [];
  const passes = ({ wanted }, value) => (Array.isArray(value) ? value.some((each) => wanted.has(each)) : wanted.has(value));
  const add = (counts, value) => counts.set(value, (counts.get(value) ?? 0) + 1);
  const count = ({ counts }, value) => (Array.isArray(value) ? value.forEach((each) => add(counts, each)) : add(counts, value));
  scan.waiting = [];
  for (const trial of index.trials) {
    if (change && !hasChanged(trial, change, against)) continue;
    const failed = active.filter((facet) => !passes(facet, facet.valueOf(trial)));
    if (scanned !== null && !scan.found.has(trial.row)) {
      // Only a failure has a cause, so with no text the trace of a pass need not be read.
      const isNeeded = text || trial.cause;
      if (isNeeded && failed.every((facet) => facet.name === "cause")) scan.waiting.push(trial.row);
      if (text) continue;
    }
    const hasText = !text || (scanned === null ? trial.ending.lower.includes(text) || trial.task.lower.includes(text) : scan.found.get(trial.row)[1]);
    if (!hasText || failed.length > 1) continue;
    for (const facet of failed.length ? failed : facets) count(facet, facet.valueOf(trial));
    if (!failed.length) matches.push(trial);
  }
  return { facets, matches };
}

// The server reads a few traces at a time, and the list grows as they come.
async function scanTraces() {
  const own = scan;
  if (own.isBusy) return;
  own.isBusy = true;
  let drawn = performance.now();
  while (own === scan && own.waiting.length) {
    const rows = own.waiting.splice(0, SCAN_BATCH);
    const found = await download(`part/scan?${new URLSearchParams({ rows, text: own.text })}`).catch(() => null);
    if (!found) break;
    JSON.parse(found).forEach((each, at) => own.found.set(rows[at], each));
    if (own === scan && (!own.waiting.length || performance.now() - drawn > 500)) {
      drawTrials();
      drawn = performance.now();
    }
  }
  own.isBusy = false;
}

// Drawing.

const byName = new Intl.Collator("en", { numeric: true }).compare;
const COLUMNS = {
  variant: { sortBy: FACETS.variant, cell: ({ variant }) => (variant.isDraft ? variant.id : make("a", { href: `#variant-${variant.id}` }, variant.id)) },
  task: {
    sortBy: FACETS.task,
    cell: (trial) => make("a", { href: trialAddress(trial, filters.get("against")) }, trial.task.id, index.hasRepeats && !trial.split.startsWith("test:") ? ` #${trial.repeat + 1}` : ""),
  },
  split: { sortBy: FACETS.split, cell: FACETS.split },
  outcome: { sortBy: (trial) => OUTCOMES[trial.mark], cell: ({ mark }) => make("span", {}, make("i", { class: `mark ${mark}` }), ` ${OUTCOMES[mark]}`) },
  score: { isNumber: true, cell: ({ score }) => (score === null ? "-" : `${(100 * score).toFixed(1)}%`) },
  calls: { isNumber: true, cell: ({ calls }) => counted(calls) },
  tokens: { isNumber: true, cell: ({ tokens }) => counted(tokens) },
  seconds: { isNumber: true, cell: ({ seconds }) => seconds.toFixed(1) },
  cause: {
    sortBy: causeOf,
    cell(trial) {
      const { text } = trial.ending, first = causeOf(trial) || text.split("\n")[0].slice(0, 120);
      return !text || first.includes(text) ? first : make("details", {}, make("summary", {}, first), make("div", { class: "text output" }, text));
    },
  },
};

function sortTrials(trials) {
  const [, minus, name] = /^(-?)(.*)$/s.exec(filters.get("sort") ?? "");
  if (!Object.hasOwn(COLUMNS, name)) return;
  const { sortBy } = COLUMNS[name], sign = minus ? -1 : 1;
  // Texts are ranked once, since comparing them is slow.
  const ranks = sortBy && new Map([...new Set(trials.map(sortBy))].sort(byName).map((text, at) => [text, at]));
  for (const trial of trials) trial.rank = sign * (sortBy ? ranks.get(sortBy(trial)) : (trial[name] ?? -1));
  trials.sort((left, right) => left.rank - right.rank);
}

function drawMenu({ name, counts }) {
  const select = form.elements[name], chosen = filters.get(name) ?? "";
  counts.delete("");
  const byCount = (left, right) => counts.get(right) - counts.get(left);
  const values = name === "outcome" ? Object.keys(OUTCOMES).filter((each) => counts.has(each)) : [...counts.keys()].sort(name === "cause" ? byCount : byName);
  const option = (value) => {
    const label = name === "outcome" ? (OUTCOMES[value] ?? value) : value.slice(0, 120);
    return make("option", { value, "data-key": value }, counts.has(value) ? `${label} (${counted(counts.get(value))})` : label);
  };
  const options = [...new Set([...values.slice(0, MAX_OPTIONS), chosen])].filter(Boolean).map(option);
  const rest = values.length > MAX_OPTIONS ? [make("option", { disabled: "" }, `and ${counted(values.length - MAX_OPTIONS)} more: use Text`)] : [];
  morph(select, make("select", {}, make("option", { value: "", "data-key": "" }, "all"), ...options, ...rest));
  select.value = chosen;
  // A menu stays once it has offered a choice, so that the others keep their places.
  if (chosen || values.length > 1 || name === "outcome" || name === "cause") select.parentNode.hidden = false;
}

function drawTrials() {
  if (!index) return;
  const { facets, matches } = selectTrials();
  facets.forEach(drawMenu);
  sortTrials(matches);
  const names = Object.keys(COLUMNS).filter((name) => !["variant", "split"].includes(name) || !form.elements[name].parentNode.hidden);
  const kind = (name) => ({ class: COLUMNS[name].isNumber ? "number" : name, "data-key": name });
  const heads = names.map((name) => {
    const order = { [name]: "ascending", [`-${name}`]: "descending" }[filters.get("sort")] ?? "none";
    return make("th", { ...kind(name), "aria-sort": order }, make("button", { "data-sort": name }, name[0].toUpperCase() + name.slice(1)));
  });
  const rows = matches.slice(0, shownRows).map((trial) => make("tr", { "data-key": trial.row }, ...names.map((name) => make("td", kind(name), COLUMNS[name].cell(trial)))));
  morph(byId("list"), make("table", {}, make("thead", {}, make("tr", {}, ...heads)), make("tbody", {}, ...rows)));
  morph(byId("found"), make("p", {}, ...describe(matches.length, rows.length)));
  byId("more").hidden = rows.length === matches.length;
  scanTraces();
}

function describe(found, shown) {
  if (!index.trials.length) return ["No trial has ended yet."];
  const isFiltered = [...filters.keys()].some((name) => name !== "sort"), against = filters.get("against") ?? "the variant's parent";
  const tasks = { fixed: `, on tasks that were fixed against ${against}`, broken: `, on tasks that were broken against ${against}`, shared: `, on tasks that ${against} also ran` };
  return [
    `${isFiltered ? `${counted(found)} of ` : ""}${counted(index.trials.length)} trials${tasks[filters.get("change")] ?? ""}. `,
    shown < found ? `The first ${counted(shown)} are shown. ` : "",
    scan.waiting.length ? `${counted(scan.waiting.length)} traces are still to be read. ` : "",
    isFiltered ? make("a", { href: "#trials?" }, "Clear the filters") : "",
  ];
}

// The address and the form.

function showTrials(address, isNew) {
  if (!form || !address.startsWith("trials?")) return;
  const given = new URLSearchParams(address.slice("trials?".length));
  if (String(given) !== String(filters)) shownRows = PAGE_ROWS;
  filters = given;
  form.elements.text.value = filters.get("text") ?? "";
  if (form.elements.traces) form.elements.traces.checked = filters.has("traces");
  drawTrials();
  if (isNew) byId("trials").scrollIntoView();
}

function setFilter(name, value) {
  if (value) filters.set(name, value);
  else filters.delete(name);
  if (name === "traces") filters.delete("cause");
  shownRows = PAGE_ROWS;
  history.replaceState(history.state, "", `#trials?${filters}`);
  drawTrials();
}

if (form) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => setFilter(target.name, target.type === "checkbox" ? target.checked && "on" : target.value));
  byId("list").addEventListener("click", ({ target: { dataset } }) => {
    if (dataset.sort) setFilter("sort", filters.get("sort") === dataset.sort ? `-${dataset.sort}` : dataset.sort);
  });
  byId("more").addEventListener("click", () => {
    shownRows *= 2;
    drawTrials();
  });
}
