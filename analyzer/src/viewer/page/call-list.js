// A table of single calls.

import { element, tableHead } from "luge/dom.js";
import { duration, moment } from "luge/format.js";
import { wholeTrace } from "luge/overview.js";
import { callNumbers, go, link } from "luge/state.js";

/**
 * The change that shows `call` on the timeline.
 * @param {{ function: number, start_ns: number, duration_ns: number }} call
 */
export function timelineChange(call) {
  return { view: "timeline", call: callNumbers(call), reveal: true, messages: [], trackFilter: "" };
}

/** @param {Call[]} calls */
export function callList(calls) {
  const rows = calls.map((call) => {
    const values = `${call.values}${call.is_cancelled ? " [cancelled]" : ""}`;
    return element(
      "tr",
      { onclick: () => go(timelineChange(call)) },
      element("td", "number", link(timelineChange(call), duration(call.duration_ns))),
      element("td", { className: "number", title: call.began }, moment(call.start_ns, 1000, wholeTrace[1])),
      element("td", "faint", call.rows[0]?.thread),
      element("td", { className: "wide name", title: values }, values),
    );
  });
  return element(
    "table",
    "clickable calls",
    tableHead("took#", "at#", "thread", "values"),
    element("tbody", {}, ...rows),
  );
}
