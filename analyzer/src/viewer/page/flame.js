// The flame graph's view.

import { Asker } from "luge/api.js";
import { Surface } from "luge/canvas.js";
import { element, fill } from "luge/dom.js";
import { FlameLayout, ROOT } from "luge/flame-layout.js";
import { paintFlame, placeFrames, ROW_HEIGHT } from "luge/flame-paint.js";
import { flameToolbar, foldedCrates, isCompared, toggleInversion } from "luge/flame-toolbar.js";
import { counted, duration, percent } from "luge/format.js";
import { noCalls } from "luge/functions.js";
import { functionLink, functionPageChange } from "luge/names.js";
import { Notices } from "luge/notices.js";
import { overview } from "luge/overview.js";
import { clock, go, scope, state } from "luge/state.js";
import { showTooltip } from "luge/tooltip.js";

/** @import { PlacedFrame } from "luge/flame-paint.js" */

/**
 * @param {number} before
 * @param {number} after
 * @param {boolean} isInexact
 */
function change(before, after, isInexact) {
  const difference = `${after < before ? "-" : "+"}${duration(Math.abs(after - before))}`;
  return `${duration(before, isInexact)} → ${duration(after, isInexact)} (${difference})`;
}

/**
 * The figures of `frame`, in words.
 * @param {Flame} flame
 * @param {number} frame
 */
function figures(flame, frame) {
  const [total, self] = [flame.total_ns[frame], flame.self_ns[frame]];
  const [isTotalInexact, isSelfInexact] = [(flame.inexact[frame] & 1) !== 0, (flame.inexact[frame] & 2) !== 0];
  const before = flame.before_ns[frame];
  // In an inverted graph, a frame's width is all that it has to say.
  const hasSelf = !state.inverted;
  if (before) {
    const ofSelf = hasSelf && `self ${change(before[1], self, isSelfInexact)}`;
    return [`total ${change(before[0], total, isTotalInexact)}`, ofSelf];
  }
  return [
    `${hasSelf ? "total " : ""}${duration(total, isTotalInexact)} (${percent(total / flame.whole_ns)})`,
    hasSelf && `self ${duration(self, isSelfInexact)} (${percent(self / flame.whole_ns)})`,
    flame.calls[frame] > 0 &&
      counted(flame.calls[frame], overview.functions[flame.name[frame]]?.is_polled ? "poll" : "call"),
  ];
}

/** @implements {View} */
export class FlameView {
  #asker = new Asker("flame");
  #notices = new Notices();
  #toolbar = element("div", "toolbar");
  #surface = new Surface("Flame graph", () => this.#paint());
  #empty = element("div", "problem");
  #stage = element("div", "stage", this.#surface.element, this.#empty);
  #footer = element("footer");
  element = element("section", "view", this.#notices.element, this.#toolbar, this.#stage, this.#footer);
  /** @type {FlameLayout | null} */
  #layout = null;
  /** @type {PlacedFrame[]} */
  #placed = [];
  #focus = ROOT;

  constructor() {
    const { canvas } = this.#surface;
    canvas.onpointermove = (event) => showTooltip(event, this.#tip(this.#frameAt(event)));
    canvas.onclick = (event) => {
      const frame = this.#frameAt(event);
      if (frame === this.#focus) {
        this.#openFunction();
      } else {
        this.#zoomTo(frame);
      }
    };
  }

  async update() {
    const compared = isCompared();
    const options = { inverted: state.inverted, by_thread: state.byThread, folded: foldedCrates(), compared };
    const flame = await this.#asker.ask({ ...scope(), ...options });
    if (flame === null) {
      return;
    }
    const isOfEarlier = compared && state.compared === "earlier";
    if (this.#layout?.flame !== flame || this.#layout.isOfEarlier !== isOfEarlier) {
      this.#layout = new FlameLayout(flame, isOfEarlier);
    }
    const layout = this.#layout;
    this.#focus = layout.find(state.zoom);
    const [earlier, later] = overview.comparison ?? [];
    const legend = `Red took longer in ${later} than in ${earlier}, and blue less. Both traces are taken whole.`;
    this.#notices.show({ warnings: flame.warnings, notes: [...(compared ? [legend] : []), ...(flame.notes ?? [])] });
    fill(this.#toolbar, ...flameToolbar(layout.crates()));
    fill(this.#empty, layout.rootWidth === 0 && noCalls());
    this.#showFooter(layout);
    this.#surface.paintNow();
  }

  /** @param {FlameLayout} layout */
  #showFooter(layout) {
    const isFound = layout.found();
    const found = isFound && layout.foundWidth(isFound);
    const whole = layout.isOfEarlier ? layout.rootWidth : layout.flame.whole_ns;
    const matched = found?.width
      ? `Matches take ${duration(found.width, found.isInexact)} (${percent(found.width / whole)})`
      : "No frame matches";
    const index = this.#focus === ROOT ? null : layout.functionOf(this.#focus);
    fill(
      this.#footer,
      index === null ? "Click a frame to zoom to it." : functionLink(index),
      index !== null && element("span", {}, figures(layout.flame, this.#focus).filter(Boolean).join(" · ")),
      found && element("strong", "last", matched),
    );
  }

  #paint() {
    const layout = this.#layout;
    if (layout === null) {
      return;
    }
    this.#placed = placeFrames(layout, this.#focus, this.#surface.width);
    const rows = this.#placed.reduce((most, { row }) => Math.max(most, row + 1), 0);
    this.#surface.setContentHeight(rows * ROW_HEIGHT);
    const kind = clock() === "cpu" ? "processor time" : "wall time";
    const rootLabel = `all: ${duration(layout.rootWidth)} of ${kind}`;
    paintFlame(this.#surface, layout, this.#placed, { focus: this.#focus, rootLabel });
  }

  /** @param {MouseEvent} event */
  #frameAt({ offsetX, offsetY }) {
    const row = Math.floor((offsetY + this.#surface.element.scrollTop) / ROW_HEIGHT);
    return this.#placed.find((it) => it.row === row && offsetX >= it.x && offsetX < it.x + it.width)?.frame;
  }

  /** @param {number | undefined} frame */
  #tip(frame) {
    this.#surface.canvas.style.cursor = frame === undefined ? "" : "pointer";
    if (frame === undefined || frame === ROOT || this.#layout === null) {
      return null;
    }
    const opens = frame === this.#focus && this.#layout.functionOf(frame) !== null;
    const hint = opens ? "Click for the function's page." : undefined;
    return { title: this.#layout.names(frame)[0], lines: figures(this.#layout.flame, frame), hint };
  }

  /** @param {number | undefined} frame */
  #zoomTo(frame) {
    const layout = this.#layout;
    if (frame !== undefined && layout !== null) {
      go({ zoom: layout.ancestry(frame).map((ancestor) => layout.flame.name[ancestor]) });
    }
  }

  #openFunction() {
    const index = this.#focus === ROOT ? null : this.#layout?.functionOf(this.#focus);
    if (typeof index === "number") {
      go(functionPageChange(index));
    }
  }

  /** @param {string} key */
  pressKey(key) {
    const [layout, focus] = [this.#layout, this.#focus];
    if (layout === null) {
      return false;
    }
    const parent = layout.parents[focus] ?? ROOT;
    const siblings = layout.children(parent);
    if (key === "arrowup") {
      this.#zoomTo(parent);
    } else if (key === "arrowdown") {
      this.#zoomTo(layout.children(focus).sort((a, b) => layout.widths[b] - layout.widths[a])[0]);
    } else if (key === "arrowleft" || key === "arrowright") {
      this.#zoomTo(siblings[siblings.indexOf(focus) + (key === "arrowleft" ? -1 : 1)]);
    } else if (key === "escape" && focus !== ROOT) {
      this.#zoomTo(ROOT);
    } else if (key === "enter") {
      this.#openFunction();
    } else if (key === "i") {
      toggleInversion();
    } else {
      return false;
    }
    return true;
  }
}
