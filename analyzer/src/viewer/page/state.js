// The page's state, which lives in its address, so that Back and a reload work.

import { overview } from "luge/overview.js";

const INITIAL = {
  view: "flame",
  /** The range, the thread and the clock that every view follows. */
  range: /** @type {number[]} */ ([]),
  thread: "",
  clock: "",
  search: "",
  theme: "",
  /** The column that orders the table, after a `+` if the least comes first. */
  sort: "self",
  /** The function whose page is open, and the bounds of its chosen bucket. */
  function: /** @type {number[]} */ ([]),
  bucket: /** @type {number[]} */ ([]),
  inverted: false,
  byThread: false,
  /** The crates that are folded away, between commas. */
  folded: "",
  /** Which of two compared traces gives the frames their widths: `earlier` or `later`. */
  compared: "",
  /** The names of the frames from the root to the one that the flame graph is zoomed to. */
  zoom: /** @type {number[]} */ ([]),
  /** The time that the timeline shows, and how far it is scrolled. */
  window: /** @type {number[]} */ ([]),
  scroll: /** @type {number[]} */ ([]),
  trackFilter: "",
  /** The tracks that come first, and those that show all their rows. */
  pinned: /** @type {number[]} */ ([]),
  expanded: /** @type {number[]} */ ([]),
  /** The function, start and end of the selected call. */
  call: /** @type {number[]} */ ([]),
  /** Whether the timeline has yet to bring that call into view. */
  reveal: false,
  /** The start, end and perhaps the track of the messages that are listed. */
  messages: /** @type {number[]} */ ([]),
};

/** @typedef {typeof INITIAL} State */

/** Browsers refuse to change the address many times a second. */
const ADDRESS_DELAY_MS = 150;

/** @returns {State} */
function readAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(INITIAL).map(([name, initial]) => {
    const text = parameters.get(name);
    if (text === null) {
      return [name, initial];
    }
    if (Array.isArray(initial)) {
      const numbers = text.split("_").map(Number);
      return [name, numbers.every((number) => Number.isSafeInteger(number) && number >= 0) ? numbers : initial];
    }
    return [name, typeof initial === "boolean" ? true : text];
  });
  return Object.fromEntries(entries);
}

export let state = readAddress();

/**
 * The address of the state with these `changes`.
 * @param {Partial<State>} changes
 */
export function addressOf(changes) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries({ ...state, ...changes })) {
    if (String(value) !== String(INITIAL[/** @type {keyof State} */ (name)])) {
      parameters.set(name, Array.isArray(value) ? value.map(Math.round).join("_") : String(value));
    }
  }
  return `#${parameters}`;
}

let onChange = () => {};
let addressTimer = 0;

function saveAddress() {
  clearTimeout(addressTimer);
  history.replaceState(null, "", addressOf({}));
}

/**
 * Takes a step that Back undoes.
 * @param {Partial<State>} changes
 */
export function go(changes) {
  saveAddress();
  if (addressOf(changes) !== addressOf({})) {
    history.pushState(null, "", addressOf(changes));
  }
  state = { ...state, ...changes };
  onChange();
}

/**
 * Makes a change that is too small for a step of its own, such as a pan.
 * @param {Partial<State>} changes
 */
export function adjust(changes) {
  state = { ...state, ...changes };
  clearTimeout(addressTimer);
  addressTimer = setTimeout(saveAddress, ADDRESS_DELAY_MS);
  onChange();
}

/** @param {() => void} listener */
export function watchState(listener) {
  onChange = listener;
  addEventListener("popstate", () => {
    clearTimeout(addressTimer);
    state = readAddress();
    onChange();
  });
}

/**
 * A link to the state with these `changes`.
 * @param {Partial<State>} changes
 * @param {(Node | string)[]} children
 */
export function link(changes, ...children) {
  const anchor = document.createElement("a");
  anchor.href = addressOf(changes);
  anchor.append(...children);
  anchor.onclick = (event) => {
    event.stopPropagation();
    // The rest of the state may have changed since the link was made.
    anchor.href = addressOf(changes);
    if (!event.ctrlKey && !event.metaKey && !event.shiftKey) {
      event.preventDefault();
      go(changes);
    }
  };
  return anchor;
}

/**
 * @param {number[]} numbers
 * @returns {TimeRange | null}
 */
export function asRange([from, to]) {
  return from < to ? [from, to] : null;
}

/** @returns {Clock} */
export function clock() {
  const isKnown = state.clock === "wall" || (state.clock === "cpu" && overview.has_cpu_time);
  return isKnown ? /** @type {Clock} */ (state.clock) : overview.clock;
}

/**
 * The part of the trace that is chosen, whatever the clock.
 * @returns {Scope}
 */
export function selection() {
  const range = asRange(state.range);
  return { since_ns: range?.[0], until_ns: range?.[1], thread: state.thread || undefined };
}

/** @returns {Scope} */
export function scope() {
  return { ...selection(), clock: clock() };
}

/**
 * The change that makes every view follow `range`.
 * @param {TimeRange} range
 */
export function rangeChange([from, to]) {
  const start = Math.max(Math.floor(from), 0);
  return { range: [start, Math.max(Math.ceil(to), start + 1)] };
}

/**
 * A call as the state has it.
 * @param {{ function: number, start_ns: number, duration_ns: number }} call
 */
export function callNumbers(call) {
  return [call.function, call.start_ns, call.start_ns + call.duration_ns];
}
