// The panel shows the variant, comparison, trial or iteration that the address names.
// Each history entry has an `id`, under which the reader's place is kept, and a `depth`: how many entries back the
// panel was closed. The depth is null if the page was opened at the panel.

const panel = byId("panel");
const holder = byId("part");
const places = new Map();
const MAX_PLACES = 30;
let embeddedParts, current;

const isPart = (address) => /^((variant|trial|iteration)-[^/\\]+|compare(\?[^/\\]*)?)$/.test(address);

async function fetchPart(address) {
  if (!byId("parts")) return download(`part/${address}`);
  embeddedParts ??= new Map(Object.entries(JSON.parse(byId("parts").textContent)));
  // A trial that is not here beside the variant that was asked for may still be here beside its parent.
  if (embeddedParts.has(address)) return embeddedParts.get(address);
  const part = embeddedParts.get(address.replace(/\?with=.*/, ""));
  if (!part) throw Error("This file does not hold that. To see all of a run: evo2 view RUN");
  return `<p class="notice">This file holds this trial only beside its parent's. For the pair that you asked for: evo2 view RUN</p>${part}`;
}

async function route() {
  const address = location.hash.slice(1);
  const isNew = !history.state;
  if (panel.open) Object.assign(current, { top: panel.scrollTop, focused: document.activeElement });
  if (isNew) {
    const depth = !isPart(address) ? 0 : (current?.depth ?? null) === null ? null : current.depth + (address !== current.address);
    history.replaceState({ id: Math.random(), depth }, "");
  }
  const { id, depth } = history.state;
  const place = (current = places.get(id) ?? { address, depth });
  if (!isPart(address)) {
    panel.close();
    return showTrials(address, isNew);
  }
  places.set(id, place);
  if (places.size > MAX_PLACES) places.delete(places.keys().next().value);
  const wasSeen = Boolean(place.content);
  if (!wasSeen) await load(place);
  if (place !== current) return;
  holder.replaceChildren(place.content);
  if (!panel.open) panel.showModal();
  const start = place.focused ?? byId("first-difference") ?? holder;
  start.focus({ preventScroll: true });
  panel.scrollTop = place.top ?? 0;
  if (wasSeen) return load(place);
  if (start.getBoundingClientRect().top > innerHeight - 100) start.scrollIntoView({ block: "center" });
}

// Fetch a place's part, and bring what it shows up to date. If that fails, what it showed before stays.
async function load(place) {
  const found = await fetchPart(place.address).catch((error) => error);
  place.content ??= make("div");
  if (found instanceof Error) {
    if (!place.html) place.content.textContent = found instanceof TypeError ? "The viewer's server does not answer." : found.message;
  } else if (found !== place.html) {
    place.html = found;
    holdingFocus(() => morph(place.content, parse(found)));
  }
}

panel.addEventListener("close", () => {
  if (panel.open || !isPart(location.hash.slice(1))) return;
  if (current.depth && current.depth < history.length) return history.go(-current.depth);
  history.replaceState(null, "", location.href.split("#")[0]);
  route();
});
panel.addEventListener("click", (event) => event.target === panel && event.clientX < panel.offsetLeft && panel.close());
panel.addEventListener("change", ({ target: { form } }) => {
  if (!form?.dataset.opens) return;
  const address = `${form.dataset.opens}?${new URLSearchParams(new FormData(form))}`;
  form.reset();
  location.hash = address;
});
addEventListener("popstate", route);
