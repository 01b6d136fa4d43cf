// Starting the page, and following a run that is served.

const STATES = { live: "● live", finished: "finished", stopped: "stopped", died: "died" };
let wantedStamp = document.body.dataset.stamp;

async function loadSections() {
  if (form) await loadTrials();
  for (const box of document.querySelectorAll("[data-part]")) morph(box, parse(await download(`part/${box.dataset.part}`)));
}

async function readStatus() {
  const link = byId("link"), lost = byId("lost");
  try {
    const { stamp, state, progress } = JSON.parse(await download("status"));
    wantedStamp = stamp;
    morph(link, make("span", {}, STATES[state] ?? ""));
    link.dataset.state = state;
    morph(byId("progress"), parse(progress));
    lost.hidden = true;
  } catch (error) {
    if (!lost.hidden) return;
    const why = error instanceof TypeError ? "The viewer's server does not answer. The run itself may be going on: run evo2 view again, and open the address that it prints." : `The run cannot be read: ${error.message}`;
    lost.textContent = `${why} This page shows the run as it was at ${new Date().toLocaleTimeString()}.`;
    lost.hidden = false;
    link.textContent = "○ not connected";
    link.dataset.state = "";
  }
}

async function refresh() {
  if (wantedStamp === document.body.dataset.stamp) return;
  const page = new DOMParser().parseFromString(await download("."), "text/html");
  // A run that has only now got its first results is another kind of page.
  if (page.title !== document.title) return location.reload();
  holdingFocus(() => ["nav", "main"].forEach((name) => morph(document.querySelector(name), page.querySelector(name))));
  if (panel.open) await load(current);
  await loadSections();
  document.body.dataset.stamp = page.body.dataset.stamp;
}

// A slow step is taken less often, so that watching a large run takes little from the campaign.
async function repeat(step) {
  const began = performance.now();
  if (!document.hidden) await step().catch(console.warn);
  setTimeout(repeat, Math.min(60000, Math.max(1000, 10 * (performance.now() - began))), step);
}

async function start() {
  if (wantedStamp) repeat(readStatus);
  await route();
  // Let the page be drawn before the trials are read. A hidden tab draws nothing, so it does not wait.
  if (!document.hidden) await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
  // The grid pushes the sections below it down, so an address that names one is found again.
  const top = scrollY;
  await loadSections().catch(console.warn);
  if (scrollY === top && !history.state.wasPlaced) byId(location.hash.slice(1).split("?")[0] || "-")?.scrollIntoView();
  history.replaceState({ ...history.state, wasPlaced: true }, "");
  if (wantedStamp) repeat(refresh);
}

start();
