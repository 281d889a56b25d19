// Writes numbers as the commands do.

/** @type {[unit: string, ns: number][]} */
const UNITS = [
  ["s", 1e9],
  ["ms", 1e6],
  ["us", 1e3],
];

/**
 * A length of time, to three digits.
 * @param {number} ns
 */
export function duration(ns, isInexact = false) {
  const mark = isInexact ? "~" : "";
  for (const [unit, size] of UNITS) {
    const value = ns / size;
    if (value >= 0.9995) {
      const decimals = value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
      return `${mark}${value.toFixed(decimals)}${unit}`;
    }
  }
  return `${mark}${Math.round(ns)}ns`;
}

/**
 * A moment of the trace, as `--since` takes it, with enough digits to tell it from one `stepNs` later.
 * @param {number} ns
 * @param {number} stepNs
 * @param {number} largestNs The moment that decides on the unit.
 */
export function moment(ns, stepNs, largestNs = ns) {
  const [unit, size] = UNITS.find(([, size]) => Math.abs(largestNs) >= size) ?? ["ns", 1];
  const decimals = Math.ceil(Math.log10(size / Math.max(stepNs, 1)) - 1e-9);
  return `${(ns / size).toFixed(Math.max(decimals, 0))}${unit}`;
}

/** @param {TimeRange} range */
export function timeRange([from, to]) {
  const step = (to - from) / 200;
  return `${moment(from, step, to)} to ${moment(to, step)}`;
}

/** @param {number} number */
export function count(number) {
  return number.toLocaleString("en-US", { maximumSignificantDigits: 15 });
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} share */
export function percent(share) {
  return share > 0 && share < 0.0005 ? "<0.1%" : `${(share * 100).toFixed(1)}%`;
}
