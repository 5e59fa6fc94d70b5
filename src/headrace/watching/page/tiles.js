// One tile for each stream, and the pictures in them.

import { byId, count, duration, fill, instance, sleep } from "./common.js";

const PICTURE_INTERVAL_MS = 50;
const IDLE_INTERVAL_MS = 500;
const PICTURE_PATIENCE_MS = 10000;
const COURIERS = 3; // fewer than a browser's six connections, so that the state never waits for one
const SIDES = [480, 960, 1920];

const tiles = new Map();
let clicked = () => {};
export const onClick = (handler) => (clicked = handler);

const onScreen = new WeakSet();
const visibility = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) onScreen.add(target);
    else onScreen.delete(target);
  }
});

function makeTile(stream) {
  const element = byId("streams").appendChild(instance("stream"));
  const tile = { element, image: element.querySelector("img"), stream, size: null, seen: "", due: 0, onGone: null };
  tile.image.alt = `The latest frame of ${stream.name}`;
  element.addEventListener("click", () => clicked(tile));
  visibility.observe(element);
  tiles.set(stream.key, tile);
}

function dropTile(tile) {
  tile.onGone?.();
  visibility.unobserve(tile.element);
  tile.element.remove();
  URL.revokeObjectURL(tile.image.src);
  tiles.delete(tile.stream.key);
}

function notice(stream) {
  if (stream.state === "failed" || stream.state.endsWith("connecting")) return stream.error ?? "Connecting…";
  if (stream.state === "queued") return "Waiting for its turn…";
  return stream.delivered || stream.state !== "running" ? "" : "Waiting for the first frame…";
}

function countRow([place, counts]) {
  const stay = counts.exited ? ` · ${duration(counts.seconds / counts.exited)} each` : "";
  const figures =
    "inside" in counts
      ? `${count(counts.inside)} inside · ${count(counts.entered)} entered${stay}`
      : `${count(counts.in)} in · ${count(counts.out)} out`;
  return fill(instance("count"), { place, figures });
}

function showStream(tile, stream) {
  const { element } = tile;
  tile.stream = stream;
  if (!stream.delivered) tile.image.hidden = true; // it is of an earlier stream of that name
  element.dataset.state = stream.state;
  element.querySelector(".name").title = stream.source;
  element.querySelector(".failed").classList.toggle("trouble", stream.failed > 0);
  element.querySelector(".counts").replaceChildren(...stream.counts.map(countRow));
  fill(element, {
    name: stream.name,
    state: stream.state,
    notice: notice(stream),
    rate: stream.rate?.toFixed(1) ?? "–",
    latency: stream.latency === null ? "–" : `${count(Math.round(stream.latency * 1000))} ms`,
    delivered: count(stream.delivered),
    dropped: count(stream.dropped),
    failed: count(stream.failed),
  });
}

export function showStreams(streams) {
  const keys = new Set(streams.map(({ key }) => key));
  for (const [key, tile] of tiles) if (!keys.has(key)) dropTile(tile);
  for (const stream of streams) {
    if (!tiles.has(stream.key)) makeTile(stream);
    showStream(tiles.get(stream.key), stream);
  }
}

// How a stream ended is still true, but nothing else is known any more.
export function showOutage(cause) {
  for (const { element, stream } of tiles.values()) {
    if (!["finished", "failed"].includes(stream.state)) {
      element.dataset.state = cause;
      fill(element, { state: cause, rate: "–", latency: "–" });
    }
  }
}

function nextDue() {
  if (document.hidden || document.body.dataset.outage) return null;
  const dialog = document.querySelector("dialog[open]");
  const isSeen = ({ element }) => (dialog ? dialog.contains(element) : onScreen.has(element));
  const due = [...tiles.values()].filter((tile) => tile.stream.delivered && isSeen(tile));
  return due.filter((tile) => tile.due <= performance.now()).sort((a, b) => a.due - b.due)[0];
}

async function fetchPicture(tile) {
  const { image, element, stream, seen } = tile;
  const side = SIDES.find((each) => each >= element.clientWidth * devicePixelRatio) ?? SIDES.at(-1);
  const query = new URLSearchParams({ stream: stream.key, side, seen });
  const reply = await fetch(`picture?${query}`, { signal: AbortSignal.timeout(PICTURE_PATIENCE_MS) });
  const picture = reply.status === 200 && (await reply.blob());
  if (picture && element.isConnected) {
    const previous = image.src;
    tile.seen = reply.headers.get("Picture-Tag");
    image.src = URL.createObjectURL(picture);
    image.hidden = false;
    await image.decode().finally(() => URL.revokeObjectURL(previous));
    tile.size = [image.naturalWidth, image.naturalHeight]; // which are 0 again while the next picture loads
  }
}

async function carryPictures() {
  for (;;) {
    const tile = nextDue();
    if (!tile) {
      await sleep(PICTURE_INTERVAL_MS / 2);
      continue;
    }
    const next = performance.now() + (tile.stream.state === "running" ? PICTURE_INTERVAL_MS : IDLE_INTERVAL_MS);
    tile.due = Infinity;
    await fetchPicture(tile).catch(() => {}); // the state's own request reports a program that has gone
    tile.due = next;
  }
}

for (let each = 0; each < COURIERS; each++) carryPictures();
