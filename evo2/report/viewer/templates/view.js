"use strict";
// The page and its parts come escaped from the templates. This script adds text only through textContent and attributes.
const panel = document.getElementById("panel");
const holder = document.getElementById("part");
const stored = document.getElementById("parts");
const CELLS = { p: ["passed", "passed"], h: ["partly", "passed in part"], f: ["failed", "failed"], u: ["pending", "unscored"] };
let parts, shown;

// Parts: a variant or a trial, named by the address.

async function fetchPart(name) {
  if (stored) {
    parts ??= new Map(Object.entries(JSON.parse(stored.textContent)));
    if (!parts.has(name)) throw Error("This file does not hold that. To see all of a run: evo2 view RUN");
    return parts.get(name);
  }
  const reply = await fetch(`part/${name}`);
  if (!reply.ok) throw Error(await reply.text());
  return reply.text();
}

async function route(event) {
  const name = location.hash.slice(1);
  if (!/^(variant|trial)-[^/]+$/.test(name)) return panel.close();
  const found = await fetchPart(name).catch((error) => error);
  if (name !== location.hash.slice(1) || (!event && found === shown)) return;
  if (found instanceof Error) holder.textContent = found.message;
  else holder.innerHTML = found;
  shown = found;
  if (!event) return;
  if (!panel.open) panel.showModal();
  panel.scrollTop = 0;
  const start = document.getElementById("first-difference") ?? holder;
  start.focus({ preventScroll: true });
  if (start.getBoundingClientRect().top > innerHeight / 2) start.scrollIntoView();
}

panel.addEventListener("close", () => {
  if (!panel.open && /^#(variant|trial)-/.test(location.hash)) history.pushState(null, "", location.href.split("#")[0]);
});
panel.addEventListener("click", (event) => event.clientX < panel.offsetLeft && event.detail && panel.close());
addEventListener("hashchange", route);

// The grid: a row gets its cells when it comes into view.

const watcher = new IntersectionObserver((rows) => rows.forEach((row) => row.isIntersecting && fill(row.target)));

function fill(row) {
  const { node, cells } = row.dataset;
  if (cells === undefined) return;
  delete row.dataset.cells;
  watcher.unobserve(row);
  const tasks = row.parentNode.querySelectorAll(".task");
  [...cells].forEach((mark, at) => {
    if (!CELLS[mark]) return;
    const cell = row.appendChild(document.createElement("a"));
    cell.href = `#trial-${node}-${tasks[at].dataset.key}-0`;
    cell.title = `${node} on ${tasks[at].title}: ${CELLS[mark][1]}`;
    cell.className = `cell ${CELLS[mark][0]}`;
    cell.tabIndex = -1;
    cell.style.setProperty("--at", at);
  });
}

const watchRows = () => document.querySelectorAll("[data-cells]").forEach((row) => watcher.observe(row));

// Arrow keys: the tree and the grid are one stop each for Tab.

function inTree(link, key, box) {
  const links = [...box.querySelectorAll("a")];
  if (key === "ArrowLeft") return links.find((each) => each.dataset.node === link.dataset.parent);
  if (key === "ArrowRight") return links.find((each) => each.dataset.parent === link.dataset.node);
  return links[links.indexOf(link) + (key === "ArrowDown" ? 1 : -1)];
}

function inGrid(link, key) {
  fill(link.parentNode);
  if (key === "ArrowLeft") return link.previousElementSibling;
  if (key === "ArrowRight") return link.nextElementSibling;
  const row = key === "ArrowDown" ? link.parentNode.nextElementSibling : link.parentNode.previousElementSibling;
  if (!row?.dataset.node) return null;
  fill(row);
  const column = (each) => Number(each.style.getPropertyValue("--at") || -1);
  const away = (each) => Math.abs(column(each) - column(link));
  return [...row.children].reduce((best, each) => (away(each) < away(best) ? each : best));
}

function moveTo(link) {
  link.closest("[data-arrows]")?.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
  link.setAttribute("tabindex", 0);
}

addEventListener("keydown", (event) => {
  const box = event.target.closest?.("[data-arrows]");
  if (!box || !event.target.matches("a") || !event.key.startsWith("Arrow") || event.altKey || event.metaKey) return;
  event.preventDefault();
  const next = (box.dataset.arrows === "tree" ? inTree : inGrid)(event.target, event.key, box);
  if (next) {
    moveTo(next);
    next.focus();
  }
});

// A live page: only the sections that changed are replaced, and the reader keeps their place.

const sections = (page) => [page.querySelector("nav"), ...page.querySelector("main").children];
let sources = document.body.dataset.stamp ? sections(document).map((section) => section.outerHTML) : [];

function swap(old, fresh) {
  const focused = old.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const places = [...old.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, at) => places[at] && box.scrollTo(...places[at]));
  if (!focused) return;
  fresh.querySelectorAll("[data-cells]").forEach((row) => focused.startsWith(`#trial-${row.dataset.node}-`) && fill(row));
  const again = [...fresh.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused);
  if (again) {
    moveTo(again);
    again.focus({ preventScroll: true });
  }
}

async function text(address) {
  const reply = await fetch(address);
  if (!reply.ok) throw Error(reply.statusText);
  return reply.text();
}

async function refresh() {
  if ((await text("stamp")) === document.body.dataset.stamp) return;
  const page = new DOMParser().parseFromString(await text("."), "text/html");
  const [old, fresh] = [sections(document), sections(page)];
  const now = fresh.map((section) => section.outerHTML);
  watcher.disconnect();
  if (old.length === fresh.length) {
    fresh.forEach((section, at) => now[at] !== sources[at] && swap(old[at], section));
  } else {
    old[0].replaceWith(fresh[0]);
    document.querySelector("main").replaceChildren(...fresh.slice(1));
  }
  sources = now;
  document.body.dataset.stamp = page.body.dataset.stamp;
  watchRows();
  if (panel.open) await route();
}

async function follow() {
  const began = performance.now();
  const state = await (document.hidden ? Promise.resolve() : refresh()).then(() => "● live", () => "○ not connected");
  const link = document.getElementById("link");
  if (link.textContent !== state) link.textContent = state;
  // A large run is drawn less often, so that watching takes little from the campaign.
  setTimeout(follow, Math.max(1000, 10 * (performance.now() - began)));
}

watchRows();
route(true);
if (document.body.dataset.stamp) setTimeout(follow, 500);
