// Puts the page together, and shows the view that its address names.

import { isOffline } from "luge/api.js";
import { applyTheme, prefersDark } from "luge/colours.js";
import { element, fill } from "luge/dom.js";
import { FlameView } from "luge/flame.js";
import { FunctionView } from "luge/function-page.js";
import { FunctionsView } from "luge/functions.js";
import { Header, TABS } from "luge/header.js";
import { failure } from "luge/notices.js";
import { askForTracks, overview } from "luge/overview.js";
import { RangeStrip } from "luge/range-strip.js";
import { SlowestView } from "luge/slowest.js";
import { adjust, go, state, watchState } from "luge/state.js";
import { TimelineView } from "luge/timeline.js";
import { hideTooltip } from "luge/tooltip.js";

const header = new Header();
const strip = new RangeStrip();
const main = element("main");
const problem = element("div", "problem");
const flame = new FlameView();
/** @type {Map<string, View>} */
const views = new Map(
  Object.entries({
    flame,
    functions: new FunctionsView(),
    function: new FunctionView(),
    slowest: new SlowestView(),
    timeline: new TimelineView(),
  }),
);

function currentView() {
  return views.get(state.view) ?? flame;
}

let latestUpdate = 0;

async function update() {
  const [view, number] = [currentView(), ++latestUpdate];
  applyTheme();
  hideTooltip();
  header.update();
  strip.surface.repaint();
  if (view.element.parentNode !== main) {
    fill(main, view.element, problem);
    fill(problem);
  }
  // While this is set, the style sheet fades the figures, which are of the state before.
  main.ariaBusy = "true";
  const shownError = await view.update().then(() => null, failure);
  if (number === latestUpdate) {
    fill(problem, shownError);
    main.ariaBusy = "false";
  }
}

/** @param {string} key */
function pressKey(key) {
  const tab = TABS[Number(key) - 1];
  if (currentView().pressKey?.(key)) {
    return true;
  }
  if (tab) {
    go({ view: tab.view });
  } else if (key === "/") {
    header.search.select();
    header.search.focus();
  } else if (key === "?") {
    header.help.showModal();
  } else if (key === "escape") {
    go(state.search === "" ? { range: [] } : { search: "" });
  } else {
    return false;
  }
  return true;
}

addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (target instanceof HTMLInputElement && (key === "Escape" || key === "Enter")) {
    target.blur();
  }
  const isTyping = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
  const isActivating = key === "Enter" && target !== document.body;
  const isForBrowser = event.ctrlKey || event.metaKey || event.altKey || header.help.open;
  if (!isTyping && !isActivating && !isForBrowser && pressKey(key.toLowerCase())) {
    event.preventDefault();
  }
});

document.title = `${overview.title} · luge`;
document.body.append(header.element, ...(isOffline ? [] : [strip.surface.element]), main);
if (location.hash === "") {
  const [, later] = overview.comparison ?? [];
  // Two files that are read as one have another title.
  adjust({ range: overview.range_ns ?? [], compared: later === overview.title ? "later" : "" });
}
watchState(update);
prefersDark.addEventListener("change", update);
await update();

// The strip needs another reading of the trace, which would have slowed the first view.
if (!isOffline) {
  strip.tracks = await askForTracks().catch(() => null);
  header.offerThreads(strip.tracks?.tracks ?? []);
  strip.surface.repaint();
}
