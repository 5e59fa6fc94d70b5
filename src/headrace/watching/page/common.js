// Names, labels and errors come from users, so they reach the page only through textContent.

export const byId = (id) => document.getElementById(id);
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const instance = (template) => byId(template).content.firstElementChild.cloneNode(true);
export const count = (number) => number?.toLocaleString("en") ?? "";

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text; // or a user's selection would be lost
}

export function fill(element, texts) {
  for (const [name, text] of Object.entries(texts)) setText(element.querySelector(`.${name}`), text);
  return element;
}

export function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const padded = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${padded(minutes)}:${padded(rest)}` : `${minutes}:${padded(rest)}`;
}

export const duration = (seconds) => (seconds < 60 ? `${seconds.toFixed(1)} s` : clock(seconds));
