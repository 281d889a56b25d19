//! Prints results as the rows of a Markdown table.

/// What a figure has to be.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "not every benchmark has every kind")]
pub enum Target {
    None,
    AtMost(f64),
    AtLeast(f64),
}

#[allow(dead_code, reason = "not every benchmark takes medians")]
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn heading() {
    println!("| Measure | Measured | Figure | Target |\n|---|---|---|---|");
}

pub fn row(measure: &str, measured: &str, figure: f64, unit: &str, target: Target) {
    let verdict = |is_met: bool| if is_met { "met" } else { "**missed**" };
    let target = match target {
        Target::None => String::new(),
        Target::AtMost(most) => format!("at most {most}: {}", verdict(figure <= most)),
        Target::AtLeast(least) => format!("at least {least}: {}", verdict(figure >= least)),
    };
    println!("| {measure} | {measured} | {figure:.2} {unit} | {target} |");
}

/// Runs the parts that the command line names, or all.
#[allow(dead_code, reason = "not every benchmark has parts")]
pub fn run_parts(parts: &[(&str, fn())]) {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    heading();
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            part();
        }
    }
}
