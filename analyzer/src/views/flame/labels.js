// These replace the functions of the same names in inferno's script, which calls them after loading,
// zooming and resizing. `labels` has the forms of each name, from the full one to the shortest.

function forms_of(frame) {
    return labels[frame.getAttribute("data-name")];
}

// The first form that fits `room` characters, or else the start of the last.
function fit_label(forms, room) {
    var characters;
    for (var form of forms) {
        characters = Array.from(form);
        if (characters.length <= room) return form;
    }
    return room > 2 ? characters.slice(0, room - 2).join("") + ".." : "";
}

function update_text_for_elements(elements) {
    var padding = 3;
    var frames_width = frames.attributes.width.value;
    var character_width = known_font_width || fontsize * fontwidth;
    for (var frame of elements) {
        var rect = find_child(frame, "rect").attributes;
        var text = find_child(frame, "text");
        var width = parseFloat(rect.width.value) / 100 * frames_width - padding;
        text.attributes.x.value = format_percent(parseFloat(rect.x.value) + 100 * padding / frames_width);
        text.textContent = fit_label(forms_of(frame), Math.floor(width / character_width));
    }
}

// A search goes by the full name, and not by the figures and the path in the tooltip.
function g_to_func(frame) {
    return forms_of(frame)[0];
}
