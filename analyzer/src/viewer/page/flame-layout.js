// Where the frames of a flame graph lie. A frame goes by its index, and is followed by those that it calls.

import { foundFunctions, matches } from "luge/names.js";
import { overview } from "luge/overview.js";
import { state } from "luge/state.js";

/** Stands for all frames together, above the outermost. */
export const ROOT = -1;

export class FlameLayout {
  /**
   * @param {Flame} flame
   * @param {boolean} isOfEarlier Whether the widths are those of the earlier of two traces.
   */
  constructor(flame, isOfEarlier) {
    const count = flame.depth.length;
    this.flame = flame;
    this.isOfEarlier = isOfEarlier;
    this.count = count;
    this.widths = Float64Array.from(isOfEarlier ? flame.before_ns.map(([total]) => total) : flame.total_ns);
    this.starts = new Float64Array(count);
    this.parents = new Int32Array(count);
    /** The index after the last frame that each one calls, directly or not. */
    this.ends = new Int32Array(count).fill(count);
    this.rootWidth = 0;
    this.#placeFrames();
  }

  #placeFrames() {
    const { widths, starts } = this;
    /** @type {number[]} */
    const open = [];
    const nextStarts = [0];
    for (const [frame, depth] of this.flame.depth.entries()) {
      for (const closed of open.splice(depth)) {
        this.ends[closed] = frame;
      }
      const parent = open.at(-1) ?? ROOT;
      starts[frame] = nextStarts[depth];
      if (parent !== ROOT) {
        // Estimates of callees may add up to more than their caller.
        widths[frame] = Math.min(widths[frame], starts[parent] + widths[parent] - starts[frame]);
      }
      nextStarts[depth] += widths[frame];
      nextStarts[depth + 1] = starts[frame];
      this.parents[frame] = parent;
      open.push(frame);
    }
    this.rootWidth = nextStarts[0];
  }

  /** @param {number} frame */
  span(frame) {
    return frame === ROOT
      ? { start: 0, width: this.rootWidth }
      : { start: this.starts[frame], width: this.widths[frame] };
  }

  /** @param {number} frame */
  end(frame) {
    return frame === ROOT ? this.count : this.ends[frame];
  }

  /** @param {number} frame */
  children(frame) {
    const children = [];
    for (let child = frame + 1; child < this.end(frame); child = this.ends[child]) {
      if (this.widths[child] > 0) {
        children.push(child);
      }
    }
    return children;
  }

  /**
   * The frames from the outermost to `frame`.
   * @param {number} frame
   */
  ancestry(frame) {
    const frames = [];
    for (let at = frame; at !== ROOT; at = this.parents[at]) {
      frames.push(at);
    }
    return frames.reverse();
  }

  /**
   * The deepest frame on the way of these `names`.
   * @param {number[]} names
   */
  find(names) {
    let frame = ROOT;
    for (const name of names) {
      const child = this.children(frame).find((child) => this.flame.name[child] === name);
      if (child === undefined) {
        break;
      }
      frame = child;
    }
    return frame;
  }

  /**
   * The function of `frame`, unless it stands for a thread or a function of the earlier trace only.
   * @param {number} frame
   */
  functionOf(frame) {
    const name = this.flame.name[frame];
    return name < overview.functions.length ? name : null;
  }

  /**
   * The whole name of `frame`, and then shorter ones.
   * @param {number} frame
   */
  names(frame) {
    const name = this.flame.name[frame];
    return overview.functions[name]?.names ?? [this.flame.other_names[name - overview.functions.length]];
  }

  /** Whether each name of the frames matches the search, or `null` if nothing is searched for. */
  found() {
    return foundFunctions()?.concat(this.flame.other_names.map((name) => matches(name, state.search))) ?? null;
  }

  /**
   * The width of the frames whose functions are found, counting a frame inside another such once.
   * @param {boolean[]} isFound
   */
  foundWidth(isFound) {
    let width = 0;
    let isInexact = false;
    for (let frame = 0; frame < this.count; ) {
      const isMatch = isFound[this.flame.name[frame]];
      width += isMatch ? this.widths[frame] : 0;
      isInexact ||= isMatch && (this.flame.inexact[frame] & 1) !== 0;
      frame = isMatch ? this.ends[frame] : frame + 1;
    }
    return { width, isInexact };
  }

  /** The crates of the frames, from that with the most self time on. */
  crates() {
    /** @type {Map<string, number>} */
    const times = new Map();
    for (const [frame, name] of this.flame.name.entries()) {
      const crate = overview.functions[name]?.crate;
      if (crate) {
        times.set(crate, (times.get(crate) ?? 0) + this.flame.self_ns[frame]);
      }
    }
    return [...times].sort((a, b) => b[1] - a[1]).map(([crate]) => crate);
  }
}
