// A tile moves into a dialog to be enlarged, and a gap keeps its place.

import { byId } from "./common.js";
import { offerDrawing, stopDrawing } from "./zones.js";

const dialog = byId("closeup");
const gap = document.createElement("div");
let enlarged = null;

export function enlarge(tile) {
  if (enlarged) return;
  enlarged = tile;
  tile.onGone = shrink;
  tile.element.replaceWith(gap);
  byId("enlarged").append(tile.element);
  offerDrawing(tile);
  dialog.showModal();
}

function shrink() {
  if (!enlarged) return;
  stopDrawing();
  gap.replaceWith(enlarged.element);
  dialog.close();
  enlarged.element.querySelector(".name").focus({ preventScroll: true });
  enlarged.onGone = null;
  enlarged = null;
}

dialog.addEventListener("close", () => dialog.open || shrink());
