"use strict";
// The page and its parts come escaped from the templates. The scripts add text only as text nodes and attributes.

const byId = (id) => document.getElementById(id);
const counted = (amount) => amount.toLocaleString("en");

function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function parse(html) {
  const template = make("template");
  template.innerHTML = html;
  return template.content;
}

async function download(address) {
  const reply = await fetch(address);
  if (!reply.ok) throw Error(await reply.text());
  return reply.text();
}

// Make the children of `old` like those of `fresh`, in place, so that scroll, focus and selection all stay.
// An element with `data-own` is filled by a script, and keeps its children.
function morph(old, fresh) {
  const keyOf = (node) => `${node.nodeName} ${node.id || (node.dataset?.key ?? node.getAttribute?.("href") ?? "")}`;
  const spare = new Map();
  for (const node of [...old.childNodes].reverse()) {
    const key = keyOf(node);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(node);
  }
  const focused = document.activeElement;
  const wanted = [...fresh.childNodes].map((node) => update(spare.get(keyOf(node))?.pop(), node));
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
  if (focused !== document.activeElement && old.contains(focused)) focused.focus({ preventScroll: true });
}

const READER_SETS = ["open", "tabindex"];

function update(old, fresh) {
  if (!old || old.isEqualNode(fresh)) return old ?? fresh;
  if (old.nodeType !== Node.ELEMENT_NODE) return Object.assign(old, { nodeValue: fresh.nodeValue });
  const isOwn = "own" in old.dataset;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (READER_SETS.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  if (!isOwn) morph(old, fresh);
  return old;
}

// Browsers hold the first thing in view still. If the reader's focus is in view, hold that still instead.
function holdingFocus(change) {
  const focused = document.activeElement, { top } = focused.getBoundingClientRect();
  change();
  if (top < 0 || top > innerHeight || !focused.isConnected) return;
  (focused.closest("dialog") ?? window).scrollBy(0, focused.getBoundingClientRect().top - top);
}
