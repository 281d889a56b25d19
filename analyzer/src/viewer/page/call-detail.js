// All that is known of one call: the calls inside it, its messages, and its waits with their causes.

import { themedColour } from "luge/colours.js";
import { element, meter, tableHead } from "luge/dom.js";
import { duration, moment } from "luge/format.js";
import { functionLink } from "luge/names.js";
import { withCode } from "luge/notices.js";

/** @import { Child } from "luge/dom.js" */

const INDENT_PIXELS = 14;
const DEEPEST_INDENT = 30;

/**
 * @param {number} depth
 * @param {string} className
 * @param {Child[]} children
 */
function indented(depth, className, ...children) {
  const cell = element("td", `text ${className}`, ...children);
  cell.style.paddingLeft = `${8 + Math.min(depth, DEEPEST_INDENT) * INDENT_PIXELS}px`;
  return cell;
}

/**
 * A bar for a part of `call`, where it lies in the whole.
 * @param {Call} call
 * @param {{ start_ns: number, duration_ns: number }} part
 * @param {string} colour
 */
function placeInCall(call, part, colour) {
  const whole = Math.max(call.duration_ns, 1);
  return meter(part.duration_ns / whole, colour, Math.max(part.start_ns - call.start_ns, 0) / whole);
}

/** @param {Message} message */
export function messageText({ level, text }) {
  return [element("span", `level ${level}`, level ? `${level} ` : ""), text];
}

/**
 * @param {Call} call
 * @param {CallRow} row
 */
function callRows(call, row) {
  const thread = call.is_future && row.depth === 0 && element("span", "faint", `  on ${row.thread}`);
  const own = element(
    "tr",
    {},
    element("td", "number", duration(row.duration_ns, row.is_partial)),
    element("td", "number faint", duration(row.self_ns, row.is_partial)),
    element("td", "place", placeInCall(call, row, themedColour(row.function))),
    indented(row.depth, "name", row.text, thread),
  );
  const messages = row.messages.map((message) =>
    element("tr", {}, element("td", { colSpan: 3 }), indented(row.depth + 1, "name", ...messageText(message))),
  );
  return [own, ...messages];
}

/**
 * @param {Call} call
 * @param {Wait} wait
 */
function waitRows(call, wait) {
  const bar = placeInCall(call, wait, "var(--waiting)");
  if (wait.not_ready_ns !== null) {
    const ready = { start_ns: wait.start_ns + wait.not_ready_ns, duration_ns: wait.duration_ns - wait.not_ready_ns };
    bar.append(...placeInCall(call, ready, "var(--ready)").children);
  }
  const heading = element(
    "tr",
    "wait",
    element("td", "number", duration(wait.duration_ns)),
    element("td"),
    element("td", "place", bar),
    indented(0, "", ...withCode(wait.place ? `waiting on ${wait.place}` : "waiting")),
  );
  const lines = wait.lines.map(([depth, text]) =>
    element("tr", "wait", element("td", { colSpan: 3 }), indented(depth, "", ...withCode(text))),
  );
  return [heading, ...lines];
}

/**
 * @param {Call} call
 * @param {Child[]} actions
 */
export function callDetail(call, ...actions) {
  const waits = [...call.waits];
  const rows = [];
  for (const row of call.rows) {
    while (row.depth === 0 && waits.length > 0 && waits[0].start_ns < row.start_ns) {
      rows.push(...waits.splice(0, 1).flatMap((wait) => waitRows(call, wait)));
    }
    rows.push(...callRows(call, row));
  }
  rows.push(...waits.flatMap((wait) => waitRows(call, wait)));
  const took = `${duration(call.duration_ns)}${call.is_cancelled ? ", cancelled" : ""}`;
  const where = call.is_future ? "" : ` on ${call.rows[0]?.thread}`;
  const title = element("h2", {}, functionLink(call.function), element("span", "name faint", call.values));
  return [
    element("div", "title", title, ...actions),
    element("p", "facts", element("strong", {}, took), ` at ${call.began || moment(call.start_ns, 1)}${where}`),
    call.critical_path &&
      element("p", "critical", element("strong", {}, "Critical path: "), ...withCode(call.critical_path)),
    element("table", "detail", tableHead("total#", "self#", "", "call"), element("tbody", {}, ...rows)),
    element("p", "faint", ...withCode(call.notes.join(" "))),
  ];
}
