//! Which crate a function comes from.

use super::shorten::is_standard;
use super::tidy::is_legacy_rust;
use super::v0::Tree;

/// The crate whose source defines the function `mangled`, wherever it was instantiated. That of a trait's
/// provided method is the trait's. It is `None` for a symbol that is not Rust's.
pub fn defining_crate(mangled: &str) -> Option<&str> {
    match Tree::parse(mangled) {
        Some(tree) => Some(tree.home(tree.root()).name),
        None if is_legacy_rust(mangled) => legacy_crate(mangled),
        None => None,
    }
}

/// The legacy mangling may spell a method as `<Type as Trait>::method`, which does not say where the `impl`
/// is. The first crate outside the standard library is the best guess.
fn legacy_crate(mangled: &str) -> Option<&str> {
    let path = mangled.strip_prefix("_ZN")?;
    let (len, rest) = path.split_at(path.find(|it: char| !it.is_ascii_digit())?);
    let segment = rest.get(..len.parse().ok()?)?;
    if !segment.starts_with("_$LT$") {
        return Some(segment);
    }
    // Punctuation stands between dollar signs, and `..` for `::`.
    let mut crates = segment.split('$').filter_map(|path| Some(path.split_once("..")?.0));
    let first = crates.clone().next();
    crates.find(|name| !is_standard(name)).or(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_of_the_crate_that_has_its_source() {
        for (symbol, expected) in [
            ("_RINvNtCs1_4core3ptr13drop_in_placeNtCs2_3app3ValEBr_", Some("core")),
            ("_RNvXCs2_3apphNtCs3_3dep5Trait6method", Some("app")),
            ("_RNvYNtCs2_3app3ValNtCs3_3dep5Trait8provided", Some("dep")),
            ("_RNCNvCs2_3app4main0.llvm.7", Some("app")),
            ("_ZN3app4main17h0123456789abcdefE", Some("app")),
            ("_ZN33_$LT$u8$u20$as$u20$dep..Trait$GT$1m17h0123456789abcdefE", Some("dep")),
            ("_ZN3geo4areaEv", None),
            ("main", None),
        ] {
            assert_eq!(defining_crate(symbol), expected, "{symbol}");
        }
    }
}
