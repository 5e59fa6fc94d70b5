// Names, labels and errors come from users, so they reach the page only through textContent.

const STATE_INTERVAL_MS = 500;
const PICTURE_INTERVAL_MS = 50;
const IDLE_INTERVAL_MS = 500;
const STATES_AVERAGED = 6;

const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const count = (number) => number.toLocaleString("en");
const instance = (template) => byId(template).content.firstElementChild.cloneNode(true);

const tiles = new Map();
const history = [];
const onScreen = new WeakSet();
const visibility = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) onScreen.add(target);
    else onScreen.delete(target);
  }
});

function fill(element, texts) {
  for (const [name, text] of Object.entries(texts)) element.querySelector(`.${name}`).textContent = text;
}

async function showPictures(tile, key) {
  const image = tile.querySelector("img");
  let seen = "";
  while (tile.isConnected) {
    const isLive = tile.dataset.state === "running" && !document.body.classList.contains("offline");
    const pause = sleep(isLive ? PICTURE_INTERVAL_MS : IDLE_INTERVAL_MS);
    if (onScreen.has(tile) && !document.hidden) {
      try {
        const reply = await fetch(`picture?${new URLSearchParams({ stream: key, seen })}`);
        if (reply.status === 200) {
          const previous = image.src;
          seen = reply.headers.get("Picture-Number");
          image.src = URL.createObjectURL(await reply.blob());
          image.hidden = false;
          await image.decode().finally(() => URL.revokeObjectURL(previous));
        }
      } catch {
        // The state's own request reports a server that has gone.
      }
    }
    await pause;
  }
  URL.revokeObjectURL(image.src);
}

function tileFor(stream) {
  if (!tiles.has(stream.key)) {
    const tile = byId("streams").appendChild(instance("stream"));
    tile.dataset.state = stream.state;
    tile.querySelector("img").alt = `The latest frame of ${stream.name}`;
    tiles.set(stream.key, tile);
    visibility.observe(tile);
    showPictures(tile, stream.key);
  }
  return tiles.get(stream.key);
}

function notice(stream) {
  if (stream.state === "failed" || stream.state.endsWith("connecting")) return stream.error ?? "Connecting…";
  return stream.delivered || stream.state === "finished" ? "" : "Waiting for the first frame…";
}

function showStream(stream, earlier, seconds) {
  const tile = tileFor(stream);
  const frames = earlier ? stream.delivered - earlier.delivered : -1;
  const latency = frames > 0 && (stream.latency_seconds - earlier.latency_seconds) / frames;
  tile.dataset.state = stream.state;
  tile.querySelector(".name").title = stream.source;
  tile.querySelector(".failed").classList.toggle("trouble", stream.failed > 0);
  fill(tile, {
    name: stream.name,
    state: stream.state,
    notice: notice(stream),
    rate: frames >= 0 && seconds ? (frames / seconds).toFixed(1) : "–",
    latency: frames > 0 ? `${count(Math.round(latency * 1000))} ms` : "–",
    delivered: count(stream.delivered),
    dropped: count(stream.dropped),
    failed: count(stream.failed),
  });
}

function stageRow(stage, earlier, seconds) {
  const row = instance("stage");
  const busy = earlier && seconds ? Math.min(1, (stage.busy_seconds - earlier.busy_seconds) / seconds) : 0;
  row.querySelector(".queued").classList.toggle("backlog", stage.queued > 0);
  row.querySelector(".failed").classList.toggle("trouble", stage.failed > 0);
  fill(row, { name: stage.name, queued: stage.queued, busy: `${Math.round(busy * 100)}%`, failed: count(stage.failed) });
  return row;
}

function show(state) {
  history.push(state);
  if (history.length > STATES_AVERAGED) history.shift();
  const past = history[0];
  const seconds = state.time - past.time;
  const earlier = (records, record) => records.find(({ name }) => name === record.name);

  for (const stream of state.streams) showStream(stream, earlier(past.streams, stream), seconds);
  for (const [key, tile] of tiles) {
    if (!state.streams.some((stream) => stream.key === key)) {
      visibility.unobserve(tile);
      tile.remove();
      tiles.delete(key);
    }
  }
  byId("stages").replaceChildren(...state.stages.map((stage) => stageRow(stage, earlier(past.stages, stage), seconds)));
  byId("device").textContent = state.device;
  byId("slots").textContent = `${state.slots - state.free_slots} of ${state.slots}`;
  byId("unread").textContent = count(state.unread_results);

  const rate = seconds ? Math.max(0, state.delivered - past.delivered) / seconds : 0;
  const shown = state.streams.length < state.stream_count ? `, ${state.streams.length} shown` : "";
  byId("summary").textContent =
    `${state.running} of ${count(state.stream_count)} streams running${shown} · ${rate.toFixed(1)} frames/s`;
}

for (;;) {
  const state = await fetch("state").then((reply) => reply.json()).catch(() => null);
  document.body.classList.toggle("offline", !state);
  if (state?.open) {
    show(state);
  } else {
    history.length = 0;
    byId("summary").textContent = state ? "Compiling the model…" : "The pipeline has stopped";
  }
  await sleep(STATE_INTERVAL_MS);
}
