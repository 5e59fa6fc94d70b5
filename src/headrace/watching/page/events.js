// The latest events, newest first, and a player for their clips.

import { byId, clock, duration, fill, instance, setText } from "./common.js";

const rows = new Map(); // by the event's number. They are kept, so that a click is never lost
const player = byId("player");
const video = player.querySelector("video");

function sentence({ kind, name, label, track_id, seconds, direction }) {
  const who = [label, track_id === undefined ? "" : `#${track_id}`].join(" ").trim();
  if (kind === "enter") return `${who} entered ${name}`;
  if (kind === "exit" && seconds !== undefined) return `${who} left ${name} after ${duration(seconds)}`;
  if (kind === "cross" && direction) return `${who} crossed ${name}: ${direction}`;
  return [kind, name, who].filter(Boolean).join(" ");
}

function play(clip, seconds, title) {
  setText(byId("clip-title"), title);
  setText(byId("clip-trouble"), "");
  video.src = player.querySelector("a").href = `clip?key=${clip}#t=${seconds}`;
  player.showModal();
}

function makeRow(event) {
  const when = event.timestamp ? new Date(event.timestamp * 1000).toLocaleTimeString() : clock(event.time);
  const texts = { what: sentence(event), where: `${event.stream} · ${when}` };
  const row = fill(instance("event"), texts);
  row.querySelector(".clip").addEventListener("click", ({ target }) => play(target.value, event.clip_seconds, `${texts.what} (${texts.where})`));
  byId("events").prepend(row);
  rows.set(event.number, row);
}

export function showEvents(events) {
  const numbers = new Set(events.map(({ number }) => number));
  for (const [number, row] of rows) {
    if (!numbers.has(number)) {
      row.remove();
      rows.delete(number);
    }
  }
  for (const event of events) {
    if (!rows.has(event.number)) makeRow(event);
    Object.assign(rows.get(event.number).querySelector(".clip"), { hidden: !event.clip, value: event.clip });
  }
  byId("happenings").hidden = !events.length;
}

video.addEventListener("error", () => {
  setText(byId("clip-trouble"), "This browser cannot play the clip. It may be H.265, or only just begun.");
});
player.addEventListener("close", () => {
  video.removeAttribute("src");
  video.load();
});
