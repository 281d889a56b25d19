// A function's latency histogram, whose buckets can be chosen.

import { isOffline } from "luge/api.js";
import { element, setPressed } from "luge/dom.js";
import { count, counted, duration } from "luge/format.js";
import { go, state } from "luge/state.js";

const compact = new Intl.NumberFormat("en-US", { notation: "compact" });

/** @param {TimeRange} bounds */
export function bucketName([from, to]) {
  return from === 0 ? `under ${duration(to)}` : `${duration(from)} to ${duration(to)}`;
}

/**
 * @param {Bucket} bucket
 * @param {number} mostCalls
 */
function column({ from_ns, to_ns, calls }, mostCalls) {
  const isChosen = state.bucket[0] === from_ns && state.bucket[1] === to_ns;
  const bar = element("span", "bar", element("span", {}, calls > 0 && compact.format(calls)));
  // Even one call among millions is seen, since the rare slow ones matter most.
  bar.style.height = calls > 0 ? `max(${(calls / mostCalls) * 100}%, 3px)` : "0";
  const title = `${counted(calls, "call")} took ${bucketName([from_ns, to_ns])}`;
  const choose = () => go({ bucket: isChosen ? [] : [from_ns, to_ns] });
  const label = element("span", "bound", from_ns === 0 ? `<${duration(to_ns)}` : duration(from_ns));
  const properties = { title, ariaLabel: title, disabled: calls === 0 || isOffline, onclick: choose };
  return setPressed(element("button", properties, element("span", "plot", bar), label), isChosen);
}

/** @param {FunctionPage} page */
export function histogram(page) {
  const mostCalls = Math.max(...page.buckets.map((bucket) => bucket.calls));
  const remarks = [
    page.short_calls > 0 && `Calls too short to be stored, which cannot be listed: ${count(page.short_calls)}.`,
    page.counted_calls > 0 && `Calls that were counted without being timed: ${count(page.counted_calls)}.`,
    page.missing_calls > 0 && `Calls whose times the trace has lost: ${count(page.missing_calls)}.`,
    page.buckets.length === 0 && "No call was timed from its start to its end.",
  ];
  return [
    page.buckets.length > 0 && element("div", "histogram", ...page.buckets.map((bucket) => column(bucket, mostCalls))),
    element("p", "faint", remarks.filter(Boolean).join(" ")),
  ];
}
