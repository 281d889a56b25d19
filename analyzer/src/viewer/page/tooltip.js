// The one tooltip, which follows the pointer over a canvas.

import { element, fill } from "luge/dom.js";

const GAP = 14;

/** @typedef {{ title: string, lines?: (string | false | undefined)[], hint?: string }} Tip */

const box = element("div", { className: "tooltip", role: "tooltip", hidden: true });
document.body.append(box);

export function hideTooltip() {
  box.hidden = true;
}

/**
 * @param {MouseEvent} event
 * @param {Tip | null} tip
 */
export function showTooltip(event, tip) {
  box.hidden = tip === null;
  if (tip === null) {
    return;
  }
  const lines = (tip.lines ?? []).map((line) => line && element("div", {}, line));
  fill(box, element("strong", {}, tip.title), ...lines.filter(Boolean), tip.hint && element("div", "faint", tip.hint));
  const left = Math.min(event.clientX + GAP, innerWidth - box.offsetWidth - GAP);
  const fitsBelow = event.clientY + GAP + box.offsetHeight < innerHeight;
  const top = fitsBelow ? event.clientY + GAP : event.clientY - GAP - box.offsetHeight;
  box.style.translate = `${Math.max(left, 0)}px ${Math.max(top, 0)}px`;
}
