// Follows the program's state, and says so when it cannot.

import { byId, count, fill, instance, setText, sleep } from "./common.js";
import { enlarge } from "./closeup.js";
import { showEvents } from "./events.js";
import { onClick, showOutage, showStreams } from "./tiles.js";

const PATIENCE_MS = 4000; // the program answers twice a second
const RETRY_MS = 1000;
const OUTAGES = {
  stopped: "The program has stopped.",
  stale: "The program does not answer. It is suspended, or the network is stalled.",
  offline: "This device has no network. The program may still be running.",
  unreachable: "The connection is lost. The network is down, or the program was killed.",
};

const page = Math.random().toString(36).slice(2);
let run = null;
let heard = null;
let outage = null;

function loadRow(load, verdict) {
  const row = instance("load");
  row.classList.toggle("limit", load.name === verdict?.load);
  row.style.setProperty("--busy", `${(load.busy ?? 0) * 100}%`);
  row.querySelector(".failed").classList.toggle("trouble", load.failed > 0);
  const busy = load.busy === null ? "–" : `${Math.round(load.busy * 100)}%`;
  return fill(row, { name: load.name, busy, queued: count(load.queued), failed: count(load.failed) });
}

function showSummary({ states, streams, rate }) {
  const parts = Object.entries(states).filter(([state, number]) => number || state === "running");
  const spans = parts.map(([state, number]) => {
    const span = document.createElement("span");
    span.dataset.state = number ? state : "";
    span.append(`${count(number)} ${state}`);
    return span;
  });
  const total = parts.reduce((sum, [, number]) => sum + number, 0);
  if (streams.length < total) spans.push(`${streams.length} shown`);
  if (rate !== null) spans.push(`${rate.toFixed(1)} frames/s`);
  byId("summary").replaceChildren(...spans.flatMap((each) => [" · ", each]).slice(1));
}

function show(state) {
  if (state.run !== run) {
    showStreams([]);
    showEvents([]);
  }
  run = state.run;
  const { streams = [], events = [], loads = [], device = "", verdict } = state;
  showStreams(streams);
  showEvents(events);
  byId("loads").replaceChildren(...loads.map((load) => loadRow(load, verdict)));
  byId("verdict").dataset.bottleneck = verdict?.bottleneck ?? "";
  setText(byId("verdict"), verdict?.text ?? "");
  setText(byId("device"), device);
  if (state.open) showSummary(state);
  else setText(byId("summary"), "Compiling the model…");
}

function setOutage(cause) {
  outage = cause;
  document.body.dataset.outage = cause ?? "";
  const since = heard ? ` This is how things stood at ${heard.toLocaleTimeString()}.` : "";
  setText(byId("alarm"), cause ? OUTAGES[cause] + since : "");
  if (cause) {
    setText(byId("summary"), "");
    showOutage(cause);
  }
}

async function follow() {
  const query = new URLSearchParams({ page, ...(outage === "stopped" && { stopped: 1 }) });
  try {
    const reply = await fetch(`state?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    return await reply.json();
  } catch (error) {
    const cause = error.name === "TimeoutError" ? "stale" : navigator.onLine ? "unreachable" : "offline";
    if (outage !== "stopped") setOutage(cause);
    return null;
  }
}

onClick(enlarge);
for (;;) {
  const state = await follow();
  const isNews = state && !(state.stopped && outage === "stopped");
  if (isNews) {
    heard = new Date();
    show(state);
    setOutage(state.stopped ? "stopped" : null);
  } else {
    await sleep(RETRY_MS);
  }
}
