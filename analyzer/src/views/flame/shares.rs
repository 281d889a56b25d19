//! Makes the percentages of a graph that draws only a part of a trace shares of the whole.

/// Multiplies each percentage in the frames' tooltips by `factor`. inferno writes a tooltip as
/// `NAME (COUNT UNIT, SHARE%)`, with `; CHANGE%` after the share in a comparison.
pub fn rescale(svg: &str, factor: f64) -> String {
    let mut rescaled = String::with_capacity(svg.len());
    for piece in svg.split_inclusive("%)</title>") {
        let tooltip = piece.strip_suffix("%)</title>").and_then(|it| it.rsplit_once(", "));
        let Some((before, percentages)) = tooltip else {
            rescaled.push_str(piece);
            continue;
        };
        let percentages: Vec<_> = percentages.split("%; ").map(|it| multiply(it, factor)).collect();
        rescaled.push_str(&format!("{before}, {}%)</title>", percentages.join("%; ")));
    }
    rescaled
}

fn multiply(percentage: &str, factor: f64) -> String {
    let sign = if percentage.starts_with('+') { "+" } else { "" };
    match percentage.parse::<f64>() {
        Ok(number) => format!("{sign}{:.2}", number * factor),
        Err(_) => percentage.into(),
    }
}
