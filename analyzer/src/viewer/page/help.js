// The list of keys.

import { button, element } from "luge/dom.js";

/** @type {Record<string, [keys: string, meaning: string][]>} */
const KEYS = {
  Everywhere: [
    ["1 2 3 4", "Go to a view"],
    ["/", "Search"],
    ["Esc", "Undo a zoom, a selection, the search or the range"],
    ["?", "Show these keys"],
  ],
  "Flame graph": [
    ["Click", "Zoom to a frame"],
    ["↑ ↓ ← →", "Zoom to the caller, the widest callee or a neighbour"],
    ["Enter", "Open the page of the function that is zoomed to"],
    ["I", "Invert"],
  ],
  Timeline: [
    ["W S", "Zoom in and out; so does Ctrl with the wheel"],
    ["A D", "Pan; so does a drag"],
    ["↑ ↓", "Scroll"],
    ["Shift drag", "Choose a range for every view; so does a drag on the axis"],
    ["F", "Fit the selected call, and bring its threads to the top"],
    ["0", "Show the whole trace"],
  ],
};

export function helpDialog() {
  const dialog = element("dialog");
  for (const [place, keys] of Object.entries(KEYS)) {
    const rows = keys.flatMap(([key, meaning]) => [element("dt", {}, key), element("dd", {}, meaning)]);
    dialog.append(element("h3", {}, place), element("dl", {}, ...rows));
  }
  dialog.append(button("Close", "Esc", () => dialog.close()));
  return dialog;
}
