// The pointer, the wheel and the keys on the timeline.

import { followPointer } from "luge/canvas.js";
import { wholeTrace } from "luge/overview.js";
import { adjust, go, rangeChange, state } from "luge/state.js";
import { AXIS_HEIGHT } from "luge/timeline-layout.js";
import { targetAt } from "luge/timeline-target.js";
import { windowAround, windowFrom, windowMoved } from "luge/timeline-window.js";
import { showTooltip } from "luge/tooltip.js";

/** @import { Gesture, Surface } from "luge/canvas.js" */
/** @import { Scene } from "luge/timeline-scene.js" */

const KEY_ZOOM = 1.5;
const KEY_PAN = 0.15;
const KEY_SCROLL_PIXELS = 80;

export class TimelineInput {
  /**
   * What was painted last.
   * @type {Scene | null}
   */
  scene = null;
  /**
   * The range that is being dragged out.
   * @type {TimeRange | null}
   */
  dragged = null;
  /**
   * Keys zoom around the pointer, if it is over the timeline.
   * @type {number | null}
   */
  #pointerX = null;
  #surface;

  /** @param {Surface} surface */
  constructor(surface) {
    this.#surface = surface;
    followPointer(
      surface.canvas,
      (press) => this.#begin(press),
      (event) => this.#hover(event),
    );
    surface.canvas.addEventListener("pointerleave", () => {
      this.#pointerX = null;
    });
    surface.canvas.addEventListener("wheel", (event) => this.#turnWheel(event), { passive: false });
  }

  /** @param {PointerEvent} event */
  #hover(event) {
    this.#pointerX = event.offsetX;
    const target = this.scene && targetAt(this.scene, event.offsetX, event.offsetY);
    this.#surface.canvas.style.cursor = event.offsetY < AXIS_HEIGHT ? "col-resize" : target?.click ? "pointer" : "";
    showTooltip(event, target?.tip ?? null);
  }

  /**
   * @param {PointerEvent} press
   * @returns {Gesture}
   */
  #begin({ offsetX: startX, offsetY: startY, shiftKey }) {
    const { scene } = this;
    if (scene === null) {
      return { drag: () => {}, click: () => {} };
    }
    const { scale } = scene;
    const scroller = this.#surface.element;
    const click = targetAt(scene, startX, startY)?.click ?? (() => go({ call: [], messages: [] }));
    if (shiftKey || startY < AXIS_HEIGHT) {
      return {
        click,
        drag: (event) => {
          this.dragged = scale.between(startX, event.offsetX);
          this.#surface.repaint();
        },
        drop: (event) => {
          this.dragged = null;
          go({ ...rangeChange(scale.between(startX, event.offsetX)), window: [scale.from, scale.to] });
        },
      };
    }
    const startScroll = scroller.scrollTop;
    return {
      click,
      drag: (event) => {
        scroller.scrollTop = startScroll + startY - event.offsetY;
        adjust({ window: windowFrom(scale.from + (startX - event.offsetX) * scale.nsPerPixel, scale.to - scale.from) });
      },
    };
  }

  /** @param {WheelEvent} event */
  #turnWheel(event) {
    const { deltaX, deltaY, shiftKey } = event;
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      // A pinch comes in many small steps, and a notch of a wheel in one large one.
      this.zoom(Math.exp(Math.min(Math.max(deltaY, -40), 40) / 100));
    } else if (shiftKey || Math.abs(deltaX) > Math.abs(deltaY)) {
      event.preventDefault();
      adjust({ window: windowMoved((deltaX || deltaY) / this.#surface.width) });
    }
  }

  /** @param {number} factor What the window's length is multiplied by. */
  zoom(factor) {
    if (this.scene) {
      adjust({ window: windowAround(this.scene.scale.time(this.#pointerX ?? this.#surface.width / 2), factor) });
    }
  }

  /** @param {string} key */
  pressKey(key) {
    if (["w", "+", "="].includes(key)) {
      this.zoom(1 / KEY_ZOOM);
    } else if (["s", "-"].includes(key)) {
      this.zoom(KEY_ZOOM);
    } else if (["a", "arrowleft"].includes(key)) {
      adjust({ window: windowMoved(-KEY_PAN) });
    } else if (["d", "arrowright"].includes(key)) {
      adjust({ window: windowMoved(KEY_PAN) });
    } else if (["arrowup", "arrowdown"].includes(key)) {
      this.#surface.element.scrollTop += key === "arrowup" ? -KEY_SCROLL_PIXELS : KEY_SCROLL_PIXELS;
    } else if (key === "0") {
      go({ window: wholeTrace });
    } else if (key === "f" && state.call.length > 0) {
      go({ reveal: true });
    } else if (key === "escape" && state.call.length + state.messages.length > 0) {
      go({ call: [], messages: [] });
    } else {
      return false;
    }
    return true;
  }
}
