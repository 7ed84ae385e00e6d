"use strict";
// The server renders and escapes everything. This fetches the page again, updates what differs, and ticks the times.

const form = document.getElementById("filters");
const problem = document.getElementById("problem");
const status = document.getElementById("status");
const main = document.querySelector("main");
const copied = new Set(); // These buttons say "Copied" for a moment.

const LIVE_FOR = 3; // After this many seconds the page shows the data's age, and its times stand still.

let fetchedAt = performance.now();
let nextScroll = history.state?.scroll; // The page scrolls here after the next answer.
let pressed; // This element is under a click that may become a double click.
let lastWait = 0; // The last answer took this many milliseconds.
let request; // This can abort the request that is under way.
let timer;
let isTyping = false;
let wantsTheCommand = false; // The reader has followed a lock's "end" link.

// Redrawing. A node that stays in its place keeps the reader's selection, focus and scroll.

function keyed(parent) {
  const nodes = new Map();
  const counts = new Map();
  for (const node of parent.childNodes) {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    nodes.set(`${counts.get(kind)} ${kind}`, node);
  }
  return nodes;
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (old.nodeName === "TIME" || copied.has(old)) return; // `tick` and `copy` write the text of these.
  const [have, wanted] = [keyed(old), keyed(fresh)];
  for (const [key, node] of have) if (!wanted.has(key)) node.remove();
  let next = old.firstChild;
  for (const [key, node] of wanted) {
    const kept = have.get(key);
    if (kept) update(kept, node);
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

// A row that the reader is selecting in stays where it is, even if that takes blank space above or below.
function holdingStill(change) {
  const selection = getSelection();
  const row = (selection.isCollapsed ? pressed : selection.anchorNode.parentElement)?.closest("main tr");
  const top = row?.getBoundingClientRect().top;
  form.style.paddingBottom = document.body.style.minHeight = "";
  change();
  if (!row?.isConnected) return;
  const wanted = scrollY + row.getBoundingClientRect().top - top;
  form.style.paddingBottom = wanted < 0 ? `${-wanted}px` : "";
  document.body.style.minHeight = `${wanted + innerHeight}px`;
  scrollBy(0, row.getBoundingClientRect().top - top);
}

function show(page) {
  const link = main.contains(document.activeElement) && document.activeElement.getAttribute("href");
  fetchedAt = performance.now();
  holdingStill(() => {
    for (const part of ["#subject", "#counters", "main"]) update(document.querySelector(part), page.querySelector(part));
    report("");
  });
  if (nextScroll !== undefined) scroll(0, nextScroll);
  nextScroll = undefined;
  if (wantsTheCommand) main.querySelector("#ending button")?.focus();
  wantsTheCommand = false;
  if (link && !main.contains(document.activeElement)) {
    // Its row has gone, and another may lead to the same place.
    [...main.querySelectorAll("a")].find((other) => other.getAttribute("href") === link)?.focus({ preventScroll: true });
  }
}

// Times

function duration(seconds) {
  for (const [unit, part, parts, size] of [["d", "h", 24, 3600], ["h", "min", 60, 60], ["min", "s", 60, 1]]) {
    const count = Math.round(seconds / size);
    if (count >= 2 * parts) return `${Math.floor(count / parts)} ${unit}${count % parts ? ` ${count % parts} ${part}` : ""}`;
  }
  return `${Math.max(0, Math.round(seconds))} s`;
}

function tick() {
  const passed = (performance.now() - fetchedAt) / 1000;
  const age = Number(main.dataset.age ?? 0) + passed;
  const state = !problem.hidden ? "stale" : age > LIVE_FOR ? "old" : "live";
  const asOf = `${state === "stale" ? "stale, " : ""}as of ${duration(age)} ago`;
  const words = state === "live" ? "live" : main.hasChildNodes() ? asOf : "no data";
  if (status.textContent !== words) [status.textContent, status.className] = [words, state];
  // The times stop with old data, since a running countdown would look live.
  const now = Number(main.dataset.now) + Math.min(passed, LIVE_FOR);
  for (const time of main.querySelectorAll("time")) {
    const seconds = time.dataset.until ? time.dataset.until - now : now - time.dataset.since;
    if (time.textContent !== duration(seconds)) time.textContent = duration(seconds);
    if (time.previousElementSibling?.nodeName === "PROGRESS") time.previousElementSibling.value = seconds;
  }
}

// Asking the server

function report(message) {
  problem.textContent = message;
  problem.hidden = !message;
  tick();
}

async function refresh() {
  if (document.hidden) return;
  const own = (request = new AbortController());
  const started = performance.now();
  // A host that is frozen accepts the connection, and then says nothing.
  const slowTimer = setTimeout(report, 3000 + 2 * Math.min(lastWait, 2000), "The server is slow to answer.");
  const giveUpTimer = setTimeout(() => own.abort(), 60000);
  try {
    const response = await fetch(location.href, { signal: own.signal });
    const body = await response.text();
    const page = new DOMParser().parseFromString(body, "text/html");
    const isText = response.headers.get("content-type")?.startsWith("text/plain");
    const isOurs = !isText && page.getElementById("counters");
    if (isOurs && response.status === 503) report(page.getElementById("problem").textContent);
    else if (isOurs) show(page);
    else if (response.status >= 502 && response.status <= 504) {
      report(`A proxy can't reach the host (${response.status}). Trying again.`);
    } else report(isText ? body : `The server answered with another page (${response.status}).`);
  } catch {
    if (own === request) report("The server doesn't answer. Trying again.");
  }
  [slowTimer, giveUpTimer].forEach(clearTimeout);
  if (own !== request) return;
  // A large table costs the guard time to copy, so ask less often. One slow answer doesn't show that it is large.
  const wait = performance.now() - started;
  refreshIn(Math.max(1000, 20 * Math.min(wait, lastWait, 750)));
  lastWait = wait;
}

function refreshIn(milliseconds) {
  request?.abort();
  request = undefined;
  clearTimeout(timer);
  timer = setTimeout(refresh, milliseconds);
}

// Filters. They live in the address, so Back and a copied link both work.

function filterBy(filters, { typed = false } = {}) {
  const address = new URL(location.href);
  address.search = new URLSearchParams([...filters].filter(([, value]) => value));
  if (address.href === location.href) return;
  if (!(typed && isTyping)) rememberScroll();
  history[typed && isTyping ? "replaceState" : "pushState"](null, "", address);
  nextScroll = typed ? undefined : 0;
  followAddress(typed);
}

function rememberScroll() {
  history.replaceState({ scroll: scrollY }, "");
}

function followAddress(typed) {
  isTyping = typed;
  for (const input of typed ? [] : form.querySelectorAll("input")) {
    input.value = new URLSearchParams(location.search).get(input.name) ?? "";
  }
  document.getElementById("json").search = location.search;
  refreshIn(typed ? 300 : 0);
}

// `navigator.clipboard` is missing on a remote page without HTTPS, so this copies the selection.
function copy(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  if (!document.execCommand("copy")) return;
  copied.add(button);
  button.textContent = "Copied";
  setTimeout(() => copied.delete(button), 2000);
}

form.addEventListener("input", () => filterBy(new FormData(form), { typed: true }));
form.addEventListener("change", () => (isTyping = false));
form.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("clear").addEventListener("click", () => filterBy([]));
main.addEventListener("click", (event) => {
  if (event.target.matches(".copy")) return copy(event.target);
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  pressed = undefined;
  wantsTheCommand = link.matches(".end");
  filterBy(new URLSearchParams(link.search));
});
main.addEventListener("mousedown", ({ target }) => {
  pressed = target;
  setTimeout(() => pressed === target && (pressed = undefined), 1000);
});
addEventListener("popstate", () => {
  nextScroll = history.state?.scroll ?? 0;
  followAddress(false);
});
addEventListener("pagehide", rememberScroll);
document.addEventListener("visibilitychange", () => refreshIn(0));

// The browser scrolls what has the focus into view, and mustn't count the strip under the header as that.
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.scrollPaddingTop = `${target.offsetHeight + 8}px`;
}).observe(document.querySelector("header"));

history.scrollRestoration = "manual"; // The browser would scroll before the rows are there.
if (nextScroll !== undefined) scroll(0, nextScroll);
nextScroll = undefined;
document.getElementById("json").search = location.search;
setInterval(tick, 250);
refreshIn(1000);
