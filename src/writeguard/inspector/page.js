"use strict";
// The server renders and escapes everything. This fetches the page again, swaps in what changed, and ticks the times.

const form = document.getElementById("filters");
const problem = document.getElementById("problem");
const status = document.getElementById("status");
const main = document.querySelector("main");

let guardTime = Number(main.dataset.now);
let fetchedAt = performance.now();
let shown = withoutTimes(main);
let timer;
let latest = 0;

// Swapping drops the reader's selection, so the tables stay put while only their times have moved.
function withoutTimes(element) {
  const copy = element.cloneNode(true);
  copy.querySelectorAll("time").forEach((time) => time.replaceChildren());
  copy.querySelectorAll("progress").forEach((bar) => bar.remove());
  return copy.innerHTML;
}

function duration(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.round(seconds / size)} ${unit}`;
  }
  return `${Math.max(0, Math.round(seconds))} s`;
}

function tick() {
  const now = guardTime + (performance.now() - fetchedAt) / 1000;
  for (const time of main.querySelectorAll("time")) {
    const seconds = time.dataset.until ? time.dataset.until - now : now - time.dataset.since;
    const text = duration(seconds);
    if (time.textContent !== text) time.textContent = text;
    if (time.previousElementSibling) time.previousElementSibling.value = seconds;
  }
}

function query() {
  const text = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

function show(page) {
  const fresh = page.querySelector("main");
  guardTime = Number(fresh.dataset.now);
  fetchedAt = performance.now();
  document.getElementById("counters").replaceWith(page.getElementById("counters"));
  const contents = withoutTimes(fresh);
  if (contents !== shown) main.replaceChildren(...fresh.childNodes);
  shown = contents;
  tick();
}

function report(message) {
  problem.textContent = message;
  problem.hidden = !message;
  status.textContent = message ? "not updating" : "live";
  status.className = message ? "" : "live";
}

async function refresh() {
  const turn = ++latest;
  const started = performance.now();
  if (!document.hidden) {
    let ok = false;
    let body = "The server doesn't answer. Trying again.";
    try {
      const response = await fetch(location.pathname + query());
      body = await response.text();
      ok = response.ok;
    } catch {
      // `body` says so.
    }
    if (turn !== latest) return; // the filters changed meanwhile
    if (ok) show(new DOMParser().parseFromString(body, "text/html"));
    report(ok ? "" : body);
  }
  // A large table costs the guard time to copy, so ask less often.
  refreshIn(Math.max(1000, 20 * (performance.now() - started)));
}

function refreshIn(milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(refresh, Math.min(milliseconds, 15000));
}

function filtersChanged() {
  latest++;
  history.replaceState(null, "", location.pathname + query());
  document.getElementById("json").search = query();
  refreshIn(150);
}

form.addEventListener("input", filtersChanged);
form.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("clear").addEventListener("click", () => {
  form.elements.path.value = form.elements.agent.value = "";
  filtersChanged();
});
main.addEventListener("click", ({ target }) => {
  const field = ["path", "agent"].find((name) => target.dataset[name]);
  if (!field) return;
  form.elements[field].value = target.dataset[field];
  filtersChanged();
});

document.getElementById("json").search = query();
setInterval(tick, 250);
refreshIn(1000);
