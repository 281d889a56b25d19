//! The names of compiled functions, from symbols that are put together here as the v0 mangling does it.

use std::collections::BTreeMap;

use luge_format::filter::{Filter, Glob};
use luge_format::symbol::{
    Compiled, SourceFile, bare_name, compiled_name, defining_crate, merged_name, name_all,
    other_forms, own_name, without_generics,
};
use luge_format::xray::Body;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// The item at `path`, whose last segment is in `namespace`. A crate's name may have `@` and its number.
fn item(namespace: char, path: &str) -> String {
    let Some((parent, name)) = path.rsplit_once("::") else {
        let (name, number) = path.split_once('@').unwrap_or((path, "0"));
        return format!("Cs{number}_{}{name}", name.len());
    };
    format!("N{namespace}{}{}_{name}", item('t', parent), name.len())
}

fn with(path: String, arguments: &[&str]) -> String {
    if arguments.is_empty() { path } else { format!("I{path}{}E", arguments.concat()) }
}

fn of_type(path: &str, arguments: &[&str]) -> String {
    with(item('t', path), arguments)
}

fn function(path: &str, arguments: &[&str]) -> String {
    with(item('v', path), arguments)
}

fn closure(holder: &str) -> String {
    format!("NC{holder}0")
}

fn method(owner: &str, of: &str, name: &str) -> String {
    format!("NvX{}{owner}{of}{}{name}", item('t', "app"), name.len())
}

fn drops(argument: &str) -> String {
    function("core::ptr::drop_in_place", &[argument])
}

fn names_of(functions: &[Compiled]) -> Vec<String> {
    name_all(functions, &|_| None).into_iter().map(|it| it.name).collect()
}

fn names_with_bodies(paths: &[(&str, Body)]) -> Vec<String> {
    let symbols: Vec<_> = paths.iter().map(|(path, body)| (format!("_R{path}"), *body)).collect();
    let compiled = symbols.iter().map(|(symbol, body)| Compiled {
        symbol,
        body: *body,
        ..Compiled::default()
    });
    names_of(&Vec::from_iter(compiled))
}

fn names(paths: &[impl AsRef<str>]) -> Vec<String> {
    names_with_bodies(&Vec::from_iter(paths.iter().map(|path| (path.as_ref(), Body::Plain))))
}

/// `inner` inside so many of the standard library's iterators.
fn wrapped(inner: &str, depth: usize) -> String {
    let opening = format!("I{}", item('t', "core::iter::Peekable"));
    format!("{}{inner}{}", opening.repeat(depth), "E".repeat(depth))
}

#[test]
fn an_argument_is_a_type_without_its_path_or_a_closure_with_it() {
    let (val, global) = (of_type("app::json::Val", &[]), of_type("alloc::alloc::Global", &[]));
    let vec = of_type("alloc::vec::Vec", &[&val, &global]);
    let iterator = of_type("core::iter::Iterator", &[]);
    let in_method = closure(&method(&val, &of_type("core::fmt::Debug", &[]), "fmt"));
    for (argument, shown) in [
        (vec.as_str(), "Vec<Val>"),
        (&closure(&function("app::main", &[])), "app::main::{closure#0}"),
        (&in_method, "app::json::Val::fmt::{closure#0}"),
        (&function("app::parse", &[]), "app::parse"),
        (&format!("TQL_S{val}Ahj10_E"), "(&mut [Val], [u8; 16])"),
        (&format!("D{iterator}p4Item{val}EL_"), "dyn Iterator<Item = Val>"),
        ("FG_UKCRL0_eEb", "unsafe fn(&str) -> bool"),
        (&of_type("app::Grid", &["L_", "Kb1_", "Kan7_", "Kc3c_"]), "Grid<true, -7, 60>"),
        ("NtCs0_3appu9gre_6ka8l", "grüße"),
    ] {
        assert_eq!(names(&[drops(argument)]), [format!("core::ptr::drop_in_place<{shown}>")]);
    }
}

#[test]
fn what_is_left_out_of_a_deep_type_is_not_the_users_code() {
    let users = closure(&function("app::main", &[]));
    let source = wrapped(&of_type("core::slice::Iter", &["h"]), 6);
    let map = of_type("core::iter::Map", &[&source, &users]);
    assert_eq!(
        names(&[drops(&map), drops(&wrapped(&map, 100_000))]),
        [
            "core::ptr::drop_in_place<Map<Peekable<Peekable<..>>, app::main::{closure#0}>>",
            "core::ptr::drop_in_place<Peekable<Peekable<Peekable<..app::main::{closure#0}..>>>>",
        ]
    );
}

#[test]
fn a_symbol_whose_text_doubles_at_each_step_has_a_short_name() {
    const DIGITS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const DEPTH: usize = 20_000;
    let mut path = format!("I{}", item('v', "app::f"));
    let outermost = path.len();
    path += &("T".repeat(DEPTH) + &of_type("app::Val", &[]));
    // Each tuple's second element refers back to its first.
    for first_element in (outermost + 1..=outermost + DEPTH).rev() {
        let digit = |place| char::from(DIGITS[(first_element - 1) / place % 62]);
        path += &format!("B{}{}{}_E", digit(62 * 62), digit(62), digit(1));
    }
    let name = &names(&[path + "E"])[0];
    assert!(name.starts_with("app::f<((") && name.contains("Val") && name.len() < 100, "{name}");
}

#[test]
fn a_symbol_that_refers_to_itself_stays_as_it_is_and_needs_little_stack() {
    let check = || {
        for path in ["NvYTB1_B1_EC1a1f", "INvC1a1fFDB_EL_EuE"] {
            let symbol = format!("_R{path}");
            assert_eq!(compiled_name(&symbol, &|_| None), symbol);
            assert_eq!(names(&[path]), [symbol]);
        }
        let long = names(&["a", "b"].map(|end| "?".repeat(100_000) + end));
        assert!(long[0] != long[1] && long[0].len() < 1100, "{long:?}");
        let deep = format!("_R{}", drops(&wrapped("h", 400)));
        assert_eq!(compiled_name(&deep, &|_| None), "core::ptr::drop_in_place");
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(check).unwrap().join().unwrap();
}

#[test]
fn a_long_name_may_be_used_often() {
    const LONG: usize = 200_000;
    for name_bytes in [1, LONG] {
        let name = "a".repeat(name_bytes);
        let path = format!("Nv{}1f", item('t', &"b".repeat(LONG - name_bytes + 1)));
        // The type starts at offset 10, which is `9_`. Each tuple refers back to it.
        let uses = format!("{}h{}", "TRB9_".repeat(5000), "E".repeat(5000));
        let path = format!("INvC3app1fNtC{name_bytes}{name}{name_bytes}{name}{uses}{path}E");
        assert!(names(&[&path])[0].starts_with("app::f<"));
    }
}

#[test]
fn only_names_that_collide_are_lengthened() {
    let drop = |path| drops(&of_type(path, &[]));
    assert_eq!(
        names(&[drop("std::io::Error"), drop("core::fmt::Error"), drop("app::Val")]),
        ["std::io::Error", "core::fmt::Error", "Val"]
            .map(|it| format!("core::ptr::drop_in_place<{it}>"))
    );
    let deep = |depth| names(&["h", "t"].map(|inner| drops(&wrapped(inner, depth))));
    assert!(deep(7)[0].ends_with("<u8>>>>>>>>") && deep(7)[1].contains("<u16>"), "{:?}", deep(7));
    let [first, second] = &deep(50)[..] else { panic!() };
    assert!(first != second && first.contains("> #") && first.len() < 100, "{first} {second}");
}

#[test]
fn copies_are_one_function_and_a_tag_outlives_a_new_version_of_the_crate() {
    let path = drops(&of_type("app::Val", &[]));
    let copies = names(&[format!("{path}Cs1_3dep"), format!("{path}Cs2_3app.llvm.123"), path]);
    assert_eq!(copies, ["core::ptr::drop_in_place<Val>"; 3]);

    let build = |val| {
        let pair = |depth| drops(&wrapped(&of_type(val, &[]), depth));
        names(&[pair(50), pair(51)])
    };
    assert_eq!(build("app@1::Val"), build("app@2::Val"));
}

#[test]
fn functions_that_were_written_separately_stay_apart_even_when_merged() {
    let from = |source| of_type("core::convert::From", &[&of_type(source, &[])]);
    let from = |source| method(&of_type("app::Doc", &[]), &from(source), "from");
    let helper = |number| format!("Nv{}{number}6helper", function("app::f", &[]));
    let versions = ["regex@1::compile", "regex@2::compile"].map(|path| function(path, &[]));
    let all = names(
        &[[from("app::Json"), from("app::Xml")], [helper(""), helper("s_")], versions].concat(),
    );
    assert_eq!(
        all,
        [
            "<app::Doc as core::convert::From<Json>>::from",
            "<app::Doc as core::convert::From<Xml>>::from",
            "app::f::helper",
            "app::f::helper (#2)",
            "regex::compile (crate 000003)",
            "regex::compile (crate 000004)",
        ]
    );
    assert_eq!(Vec::from_iter(all.iter().map(|name| merged_name(name))), all);
}

#[test]
fn the_note_goes_to_the_test_harness_and_not_to_the_users_functions() {
    let numbered = |name: &str, number| format!("NvCs0_3app{number}{}{name}", name.len());
    let (constant, test) = (numbered("works", ""), numbered("works", "s_"));
    let in_unnamed_constant = |number| format!("NvNvCs0_3app{number}1__6helper");
    let (paths, expected): (Vec<_>, Vec<_>) = [
        (closure(&constant), "app::works::{closure#0} (test harness)"),
        (closure(&test), "app::works::{closure#0}"),
        (format!("Nv{test}5inner"), "app::works::inner"),
        (test, "app::works"),
        (numbered("main", ""), "app::main"),
        (closure(&numbered("main", "")), "app::main::{closure#0}"),
        (numbered("main", "s_"), "app::main (test harness)"),
        (in_unnamed_constant(""), "app::_::helper"),
        (in_unnamed_constant("s_"), "app::_::helper (#2)"),
    ]
    .into_iter()
    .unzip();
    assert_eq!(names(&paths), expected);

    let test_called_main =
        [closure(&numbered("main", "")), numbered("main", "s_"), numbered("main", "s0_")];
    assert_eq!(
        names(&test_called_main),
        ["app::main::{closure#0} (test harness)", "app::main", "app::main (test harness)"]
    );
}

#[test]
fn an_async_fn_has_its_own_name() {
    let (handle, block) = (function("app::handle", &[]), closure(&function("app::main", &[])));
    let body = closure(&handle);
    assert_eq!(
        names_with_bodies(&[
            (&drops(&body), Body::Plain),
            (&body, Body::AsyncFn),
            (&closure(&body), Body::Plain),
            (&handle, Body::Plain),
            (&block, Body::AsyncBlock),
        ]),
        [
            "core::ptr::drop_in_place<app::handle>",
            "app::handle",
            "app::handle::{closure#0}",
            "app::handle (constructor)",
            "app::main::{async_block#0}",
        ]
    );
}

#[test]
fn the_body_of_an_async_closure_has_no_argument() {
    let body = with(closure(&closure(&function("app::main", &[]))), &["s"]);
    assert_eq!(
        names_with_bodies(&[(&body, Body::AsyncBlock), (&drops(&body), Body::Plain)]),
        [
            "app::main::{closure#0}::{async_block#0}",
            "core::ptr::drop_in_place<app::main::{closure#0}::{async_block#0}>",
        ]
    );
}

#[test]
fn static_functions_go_by_their_source_files_and_their_clones_go_with_them() {
    let local = |symbol, name, index| Compiled {
        symbol,
        source_file: Some(SourceFile { name, index }),
        ..Compiled::default()
    };
    let global = |symbol| Compiled { symbol, ..Compiled::default() };
    let (functions, expected): (Vec<_>, Vec<_>) = [
        (local("init", "a.c", 1), "init (a.c)"),
        (local("init.specialized.1", "a.c", 1), "init (a.c)"),
        (local("init", "b.c", 2), "init (b.c)"),
        (local("init", "a.c", 3), "init (a.c, #2)"),
        (global("init"), "init"),
        (global("parse"), "parse"),
        (local("parse.specialized.2", "a.c", 1), "parse"),
        (local("alone", "a.c", 1), "alone"),
        (global("promoted.llvm.11"), "promoted"),
        (global("promoted.llvm.22"), "promoted (#2)"),
    ]
    .into_iter()
    .unzip();
    assert_eq!(names_of(&functions), expected);
}

#[test]
fn the_legacy_mangling_tells_apart_what_it_can() {
    let from = |source| {
        format!("_ZN41_$LT$a..D$u20$as$u20$a..F$LT$a..{source}$GT$$GT$4from17h0123456789abcdefE")
    };
    let symbols = [
        from('J'),
        from('X'),
        "_ZN1a1f17h0000000000000001E".into(),
        "_ZN1a1f17h0000000000000002E".into(),
    ];
    let names =
        names_of(&symbols.each_ref().map(|symbol| Compiled { symbol, ..Compiled::default() }));
    assert_eq!(names[..2], ["<a::D as a::F<a::J>>::from", "<a::D as a::F<a::X>>::from"]);
    assert!(
        names[2] != names[3] && names[2..].iter().all(|it| merged_name(it) == "a::f"),
        "{names:?}"
    );
}

#[test]
fn a_glob_without_arguments_matches_every_instance() {
    let from_iter =
        "<alloc::vec::Vec<Val> as core::iter::FromIterator<Val>>::from_iter<Map<..>> #3fa2c1";
    for (glob, name, matches) in [
        ("<alloc::vec::Vec as core::iter::FromIterator>::from_iter", from_iter, true),
        ("alloc::vec::Vec::from_iter", from_iter, true),
        ("*::from_iter", from_iter, true),
        ("*::from_iter<Map<..>>", from_iter, true),
        ("*<Val>*", from_iter, true),
        ("*::from_iter<Val>", from_iter, false),
        ("init", "init (a.c)", true),
        ("init (b.c)", "init (a.c)", false),
        ("app::main::{closure#0}", "app::main::{async_block#0}", true),
        ("app::*", "core::ptr::drop_in_place<app::main::{closure#0}>", false),
    ] {
        let filter = Filter::new(&[glob.into()], &[]);
        let verdicts = [
            Glob::new(glob).matches(name),
            filter.takes(name),
            filter.misses([name].into_iter()).is_empty(),
        ];
        assert_eq!(verdicts, [matches; 3], "{glob} {name}");
    }
}

/// Types from so few names that many of them look alike when they are shortened.
fn types() -> impl Strategy<Value = String> {
    let paths =
        || select(&["app::A", "dep::A", "dep@7::A", "core::iter::Map", "app::m::LongerTypeName"]);
    let leaf = prop_oneof![
        select(&["h", "e", "u"]).prop_map(String::from),
        paths().prop_map(|it| of_type(it, &[]))
    ];
    leaf.prop_recursive(7, 40, 3, move |inner| {
        let list = || vec(inner.clone(), 1..4).prop_map(|it| it.concat());
        prop_oneof![
            4 => (paths(), list()).prop_map(|(path, list)| of_type(path, &[&list])),
            2 => list().prop_map(|list| closure(&function("app::holder", &[&list]))),
            1 => list().prop_map(|list| format!("T{list}E")),
            1 => (select(&["R", "Q", "P", "S"]), inner.clone()).prop_map(|(letter, it)| format!("{letter}{it}")),
        ]
    })
}

fn functions() -> impl Strategy<Value = String> {
    prop_oneof![
        3 => types().prop_map(|it| drops(&it)),
        1 => (types(), types()).prop_map(|(owner, it)| method(&owner, &of_type("dep::T", &[&it]), "m")),
        1 => types().prop_map(|it| closure(&format!("NvM{}{}1m", item('t', "app"), of_type("app::A", &[&it])))),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn different_functions_get_different_names_in_any_order(mut paths in vec(functions(), 1..30)) {
        let forwards = names(&paths);
        let mut owners = BTreeMap::new();
        for (path, name) in paths.iter().zip(&forwards) {
            prop_assert_eq!(*owners.entry(name).or_insert(path), path, "{}", name);
        }
        paths.reverse();
        prop_assert!(names(&paths).iter().rev().eq(&forwards));
    }

    /// The demangler is the outside judge of the parser.
    #[test]
    fn a_name_is_the_demangled_path_with_a_few_arguments(path in functions()) {
        let (name, symbol) = (&names(&[&path])[0], format!("_R{path}"));
        let demangled = without_generics(&format!("{:#}", rustc_demangle::demangle(&symbol)));
        // Names have no brackets around the type of an inherent method, and a space after each comma.
        let demangled = demangled.replace("<app::A>::m", "app::A::m").replace(",)", ", )");
        prop_assume!(demangled.len() < 400);
        prop_assert_eq!(&compiled_name(&symbol, &|_| None), &demangled);
        prop_assert_eq!(&bare_name(name), &demangled, "{}", name);
        prop_assert!(name.len() < 2 * demangled.len() + 80, "{}", name);
    }

    #[test]
    fn no_damaged_symbol_causes_a_panic(
        path in functions(),
        edits in vec((any::<prop::sample::Index>(), "[A-Za-z0-9_.é]{0,3}|B[0-9a-z]_"), 1..4),
    ) {
        let mut symbol = format!("_R{path}").into_bytes();
        for (place, text) in edits {
            let at = place.index(symbol.len());
            symbol.splice(at..=at, text.bytes());
        }
        let symbol = &*String::from_utf8_lossy(&symbol);
        _ = defining_crate(symbol);
        for body in [Body::Plain, Body::AsyncFn] {
            let name = &names_of(&[Compiled { symbol, body, ..Compiled::default() }])[0];
            prop_assert!(name.ends_with(own_name(name)));
        }
    }

    #[test]
    fn any_text_can_be_taken_apart(name in "([<>() #:{é0-]|::| as |operator){0,14}") {
        prop_assert!(name.ends_with(own_name(&name)));
        prop_assert!(other_forms(&name).iter().all(|form| form.len() <= name.len()));
    }
}
