//! The page, as one file. Its modules are in `page/`, and an import map holds each as a `data:` URL, so that
//! building needs no bundler.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What has a meaning in a URL, in a string of JSON, or in an element that holds a script.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'#').add(b'?').add(b'"').add(b'\\').add(b'<');

macro_rules! modules {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("page/", $name, ".js")))),*] };
}

const MODULES: &[(&str, &str)] = &modules!(
    "api" "axis" "call-detail" "call-list" "canvas" "colours" "dom" "flame" "flame-layout" "flame-paint"
    "flame-toolbar" "format" "function-page" "functions" "header" "help" "histogram" "main" "names" "notices"
    "overview" "range-strip" "slowest" "source" "state" "timeline" "timeline-input" "timeline-layout"
    "timeline-paint" "timeline-panel" "timeline-scene" "timeline-selection" "timeline-target" "timeline-window"
    "tooltip"
);

/// The page. If it has `answers`, it asks nobody.
pub fn html(answers: Option<&str>) -> String {
    let import = |&(name, text): &(&str, &str)| {
        format!(r#""luge/{name}.js":"data:text/javascript,{}""#, utf8_percent_encode(text, ESCAPED))
    };
    let imports = Vec::from_iter(MODULES.iter().map(import)).join(",\n");
    include_str!("page/index.html")
        .replacen("/* style */", include_str!("page/style.css"), 1)
        .replacen(r#""imports": {}"#, &format!(r#""imports": {{{imports}}}"#), 1)
        // In JSON, `<` occurs only in strings. The answers come last, so that no text of a trace is replaced.
        .replacen(
            r#"id="answers">null"#,
            &format!(r#"id="answers">{}"#, answers.unwrap_or("null").replace('<', "\\u003c")),
            1,
        )
}
