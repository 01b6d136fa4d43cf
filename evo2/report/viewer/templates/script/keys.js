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
  if (!row?.dataset.key) return null;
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
