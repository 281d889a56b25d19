// A deep graph is taller than the window, and has only thin spikes at its top. So it opens at its root.
// The heading stays in view, since it says what the trace lost.

window.addEventListener("load", function () {
    var page = document.documentElement;
    var heading = document.createElementNS(page.namespaceURI, "g");
    var backdrop = page.querySelector(":scope > rect").cloneNode();
    heading.append(backdrop, ...page.querySelectorAll("#title, #subtitle, #unzoom, #search"));
    page.append(heading);
    var last_line = document.getElementById("subtitle") || document.getElementById("title");
    backdrop.setAttribute("height", parseFloat(last_line.getAttribute("y")) + fontsize / 2);

    function follow() {
        heading.setAttribute("transform", "translate(0, " + window.scrollY + ")");
    }
    window.addEventListener("scroll", follow);
    if (!inverted) window.scrollTo(0, page.height.baseVal.value);
    follow();
});
