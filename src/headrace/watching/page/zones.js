// Drawing a zone or a line on the enlarged picture, which gives its lines for the config file.

import { byId, instance, setText } from "./common.js";

const HINTS = {
  zone: "Click each corner, where people's feet are. Drag a corner to move it.",
  line: "Click both ends. The arrow shows which way counts as in.",
};
const GRIP = 14; // pixels from a corner within which a press takes hold of it
const WORD = 50; // pixels from a line to the word at its arrow's tip
const PLACES = 3; // of a fraction: two pixels in 1080p

const sketch = instance("sketch");
let tile = null;
let kind = null;
let points = []; // in fractions of the frame
let held = null;

// Where the picture lies in the sketch, which also covers the bars beside it.
function frame() {
  const { width, height, left, top } = sketch.getBoundingClientRect();
  const scale = Math.min(width / tile.size[0], height / tile.size[1]);
  const size = tile.size.map((side) => side * scale);
  return { size, corner: [(width - size[0]) / 2, (height - size[1]) / 2], origin: [left, top] };
}

function inPixels(point) {
  const { size, corner } = frame();
  return point.map((fraction, axis) => corner[axis] + fraction * size[axis]);
}

function pointAt({ clientX, clientY }) {
  const { size, corner, origin } = frame();
  const fractions = [clientX, clientY].map((at, axis) => (at - origin[axis] - corner[axis]) / size[axis]);
  return fractions.map((each) => Number(Math.min(1, Math.max(0, each)).toFixed(PLACES)));
}

// JSON's strings are TOML's too, but for the delete character and half a surrogate pair.
const quoted = (text) => JSON.stringify(text.toWellFormed()).replaceAll("\x7f", "\\u007f");

// A video in a folder is named "source/path", and its settings are the folder's.
function sourceKey({ name, source }) {
  const [first, ...path] = name.split("/");
  const key = path.length && source.includes(`/${path.join("/")}.`) ? first : name;
  return /^[\w-]+$/.test(key) ? key : quoted(key);
}

function toml() {
  const pairs = points.map((point) => `[${point.join(", ")}]`);
  if (pairs.length < (kind === "zone" ? 3 : 2)) return "";
  const shape = kind === "zone" ? `polygon = [${pairs.join(", ")}]` : `start = ${pairs[0]}\nend = ${pairs[1]}`;
  const name = quoted(byId("place-name").value.trim() || kind);
  return `[[sources.${sourceKey(tile.stream)}.zones]]\nname = ${name}\n${shape}\n`;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function drawArrow([[x1, y1], [x2, y2]]) {
  const [x, y, angle] = [(x1 + x2) / 2, (y1 + y2) / 2, Math.atan2(y2 - y1, x2 - x1)];
  setAttributes(sketch.querySelector("path"), { transform: `translate(${x} ${y}) rotate(${(angle * 180) / Math.PI})` });
  setAttributes(sketch.querySelector("text"), { x: x + WORD * Math.sin(angle), y: y - WORD * Math.cos(angle) });
}

function draw() {
  if (!kind) return;
  const corners = tile.size ? points.map(inPixels) : [];
  const dot = ([cx, cy]) => setAttributes(document.createElementNS(sketch.namespaceURI, "circle"), { cx, cy, r: 6 });
  sketch.querySelector("polygon").setAttribute("points", corners.join(" "));
  sketch.querySelector("g").replaceChildren(...corners.map(dot));
  if (sketch.classList.toggle("directed", kind === "line" && corners.length === 2)) drawArrow(corners);
  byId("toml").value = toml();
  byId("copy").disabled = !byId("toml").value;
  byId("undo").disabled = !points.length;
  setText(byId("copy"), "Copy TOML");
}

function begin(wanted) {
  [kind, points, held] = [wanted, [], null];
  for (const each of Object.keys(HINTS)) byId(`draw-${each}`).ariaPressed = each === kind;
  byId("drawing").hidden = !kind;
  if (kind) {
    setText(byId("hint"), HINTS[kind]);
    byId("place-name").placeholder = kind;
    tile.element.querySelector(".screen").append(sketch);
    draw();
  } else {
    sketch.remove();
  }
}

export const offerDrawing = (enlarged) => (tile = enlarged);
export const stopDrawing = () => begin(null);

sketch.addEventListener("pointerdown", (event) => {
  if (tile.image.hidden || !tile.size || event.button) return;
  const point = pointAt(event);
  const [x, y] = inPixels(point);
  held = points.map(inPixels).findIndex(([cx, cy]) => Math.hypot(cx - x, cy - y) < GRIP);
  if (held < 0) {
    held = kind === "line" ? Math.min(points.length, 1) : points.length;
    points[held] = point;
  }
  sketch.setPointerCapture(event.pointerId);
  draw();
});
sketch.addEventListener("pointermove", (event) => {
  if (held === null) return;
  points[held] = pointAt(event);
  draw();
});
sketch.addEventListener("lostpointercapture", () => (held = null));
new ResizeObserver(draw).observe(sketch);

for (const each of Object.keys(HINTS)) {
  byId(`draw-${each}`).addEventListener("click", () => begin(kind === each ? null : each));
}
byId("place-name").addEventListener("input", draw);
byId("undo").addEventListener("click", () => {
  points.pop();
  draw();
});
byId("copy").addEventListener("click", () => {
  byId("toml").select();
  // navigator.clipboard needs TLS, which a page on another host does not have.
  setText(byId("copy"), document.execCommand("copy") ? "Copied" : "Press Ctrl+C");
});
