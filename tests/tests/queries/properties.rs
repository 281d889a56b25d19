//! The interpreter and the aggregates against plain references, and random programs.

use std::collections::BTreeMap;

use luge_format::record::Type;
use luge_query::Fault;
use luge_query::client::{Key, Program, Results, Summary};
use luge_query::code::Timer;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::exercise::{Thread, bind, run_bytes, run_source};
use crate::language::{rig, run};

const RANGE: std::ops::RangeInclusive<i128> = i64::MIN as i128..=u64::MAX as i128;

fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let test = |value| {
        test(value);
        Ok(())
    };
    TestRunner::new(config).run(&strategy, test).unwrap();
}

fn integer() -> impl Strategy<Value = i128> + Clone {
    prop_oneof![4 => -9..70i128, 1 => RANGE, 1 => select(vec![*RANGE.start(), *RANGE.end(), *RANGE.end() - 1, 1 << 63])]
}

/// Source, how tightly it binds, and what it comes to.
type Expression = (String, u8, Result<i128, Fault>);

fn in_range(number: Option<i128>) -> Result<i128, Fault> {
    number.filter(|it| RANGE.contains(it)).ok_or(Fault::Overflow)
}

fn evaluate(
    sign: &str,
    left: Result<i128, Fault>,
    right: Result<i128, Fault>,
) -> Result<i128, Fault> {
    match (sign, left?) {
        ("&&", 0) => return Ok(0),
        ("||", left) if left != 0 => return Ok(1),
        _ => {}
    }
    let (a, b) = (left?, right?);
    let power = (0..64).contains(&b).then(|| 2i128.pow(b as u32));
    in_range(match sign {
        "/" | "%" if b == 0 => return Err(Fault::DivisionByZero),
        "*" => a.checked_mul(b),
        "/" => Some(a / b),
        "%" => Some(a % b),
        "+" => Some(a + b),
        "-" => Some(a - b),
        "<<" => power.map(|it| a * it),
        ">>" => power.map(|it| a.div_euclid(it)),
        "<" => Some((a < b).into()),
        ">=" => Some((a >= b).into()),
        "==" => Some((a == b).into()),
        "!=" => Some((a != b).into()),
        "&" => Some(a & b),
        "^" => Some(a ^ b),
        "|" => Some(a | b),
        _ => Some((b != 0).into()),
    })
}

/// With only the parentheses that C needs.
fn expression() -> impl Strategy<Value = Expression> {
    let levels = [
        &["||"][..],
        &["&&"],
        &["|"],
        &["^"],
        &["&"],
        &["==", "!="],
        &["<", ">="],
        &["<<", ">>"],
        &["+", "-"],
        &["*", "/", "%"],
    ];
    let signs = Vec::from_iter(
        levels
            .into_iter()
            .zip(1..)
            .flat_map(|(signs, level)| signs.iter().map(move |&it| (it, level))),
    );
    let within =
        |it: &Expression, level| if it.1 < level { format!("({})", it.0) } else { it.0.clone() };
    integer().prop_map(|it| (it.to_string(), 11, Ok(it))).prop_recursive(5, 24, 2, move |inner| {
        let binary = move |(a, (sign, level), b): (Expression, _, Expression)| {
            (format!("{} {sign} {}", within(&a, level), within(&b, level + 1)), level, evaluate(sign, a.2, b.2))
        };
        let choice = move |(a, b, c): (Expression, Expression, Expression)| {
            (format!("{} ? {} : {}", within(&a, 1), b.0, c.0), 0, a.2.and_then(|it| if it != 0 { b.2 } else { c.2 }))
        };
        prop_oneof![
            6 => (inner.clone(), select(signs.clone()), inner.clone()).prop_map(binary),
            1 => (inner.clone(), inner.clone(), inner.clone()).prop_map(choice),
            1 => inner.clone().prop_map(move |a| (format!("- {}", within(&a, 11)), 11, a.2.and_then(|it| in_range(Some(-it))))),
            1 => inner.prop_map(move |a| (format!("!{}", within(&a, 11)), 11, a.2.map(|it| (it == 0).into()))),
        ]
    })
}

#[test]
fn the_interpreter_agrees_with_a_plain_evaluator() {
    let places = select(vec!["x", "self->x", "a[1, \"k\"]", "$x"]);
    check(
        1500,
        (expression(), places, select(vec!["+", "*", "^", "%"]), integer()),
        |((source, _, value), place, sign, other)| {
            let expected = evaluate(sign, value, Ok(other));
            let printed = run(&format!(
                "{place} = {source}; if ({place} == {place}) {place} {sign}= {other}; else exit(); print({place})"
            ));
            assert_eq!(
                printed,
                (expected.map_or(String::new(), |it| it.to_string()), expected.err()),
                "{source}"
            );
        },
    );
}

#[test]
fn merged_aggregates_agree_with_a_reference() {
    let functions = [
        "count()",
        "sum(V)",
        "min(V)",
        "max(V)",
        "avg(V)",
        "stddev(V)",
        "percentile(V, 90)",
        "quantize(V)",
        "lquantize(V, -5, 20, 3)",
    ];
    let clause = |(function, at): (&&str, _)| {
        format!("@a{at}[args.b] = {};", function.replace('V', "args.a"))
    };
    let source = format!(
        "entry:f {{ {} @real[args.b] = stddev(args.a % 100 / 4.0); }}",
        String::from_iter(functions.iter().zip(0..).map(clause))
    );
    let program = Program::compile(&source).unwrap();
    let calls =
        prop::collection::vec((integer(), 0..3u64, 0..3usize, prop::bool::weighted(0.1)), 1..60);
    check(150, calls, |calls| {
        // The last thread stays idle.
        let (rig, mut threads, mut results) =
            (rig(&program), [(); 4].map(|()| Thread::new()), Results::new(&program));
        let mut reference = BTreeMap::<_, Vec<_>>::new();
        for (value, key, thread, is_read) in calls {
            rig.call(
                &mut threads[thread],
                &[(Type::I128, &value.to_le_bytes()), (Type::Unsigned, &key.to_le_bytes())],
            );
            reference.entry(vec![Key::Integer(key.into())]).or_default().push(value);
            is_read.then(|| rig.take(&mut threads[thread], &mut results));
        }
        threads.iter_mut().for_each(|it| _ = rig.take(it, &mut results));
        assert!(results.faults.is_empty() && results.rows(0, None).len() == reference.len());
        for (key, mut values) in reference {
            values.sort();
            let of =
                |number| results.rows(number, None).into_iter().find(|it| it.0 == key).unwrap().1;
            let (len, sum) = (values.len(), values.iter().sum::<i128>());
            assert_eq!(
                [0, 1, 2, 3].map(of),
                [len as i128, sum, values[0], values[len - 1]].map(Summary::Integer)
            );
            let is_near = |number, expected: f64, within: f64| {
                (of(number).weight().0 - expected).abs() <= within * expected.abs() + 1e-9
            };
            // From the distances between all pairs, which are exact.
            let deviation = |values: &[i128]| {
                (values
                    .iter()
                    .flat_map(|a| values.iter().map(move |b| ((a - b) as f64).powi(2)))
                    .sum::<f64>()
                    / 2.0)
                    .sqrt()
                    / len as f64
            };
            assert!(
                is_near(4, sum as f64 / len as f64, 1e-12) && is_near(5, deviation(&values), 1e-12)
            );
            assert!(is_near(6, values[(len * 9).div_ceil(10) - 1] as f64, 0.01));
            assert!(is_near(
                9,
                deviation(&Vec::from_iter(values.iter().map(|it| it % 100))) / 4.0,
                1e-9
            ));
            for (number, widest) in [(7, None), (8, Some(2))] {
                let Summary::Buckets(buckets) = of(number) else { panic!() };
                assert_eq!(of(number).weight().0, len as f64);
                for bucket in buckets {
                    let (least, greatest) =
                        (bucket.least.unwrap_or(i128::MIN), bucket.greatest.unwrap_or(i128::MAX));
                    assert_eq!(
                        values.iter().filter(|it| (least..=greatest).contains(it)).count() as u64,
                        bucket.count
                    );
                    let width = bucket.greatest.zip(bucket.least).map(|it| it.0 - it.1);
                    assert!(
                        width.is_none_or(|it| it
                            == widest.unwrap_or((least.abs().min(greatest.abs()) - 1).max(0)))
                    );
                }
            }
        }
    });
}

#[test]
fn threads_that_share_variables_lose_no_update_unless_it_is_counted() {
    let source = "entry:f { n++; } entry:f { a[args.a]++; a[args.a]--; b[args.a]++; } END { @n = sum(n); @a = sum(a[0] + a[1]); @b = sum(b[0] + b[1]); }";
    let program = Program::compile(source).unwrap();
    let (rig, mut threads, mut results) =
        (rig(&program), [(); 4].map(|()| Thread::new()), Results::new(&program));
    let calls = |thread: &mut _| {
        (0..20_000u64).for_each(|it| rig.call(thread, &[(Type::Unsigned, &(it % 2).to_le_bytes())]))
    };
    std::thread::scope(|scope| threads.iter_mut().for_each(|it| _ = scope.spawn(|| calls(it))));
    rig.fire(&mut threads[0], Timer::End);
    threads.iter_mut().for_each(|it| _ = rig.take(it, &mut results));
    let abandoned = results.faults.get(&Fault::Contended).map_or(0, |it| it.0) as f64;
    let [n, a, b] = [0, 1, 2].map(|it| results.rows(it, None)[0].1.weight().0);
    assert!(
        n == 80_000.0 && b + abandoned == n && (0.0..=abandoned).contains(&a),
        "{n} {a} {b} {abandoned}"
    );
}

const SEED: &str = r#"BEGIN { x = "é"; $y = 1.5; printf("%5s %x\n", x, -1); } tick:1s { print(@a, 2); trunc(@b, -1); }
    entry:f /args.a > 1ms && !glob(args.b, "*a?") || statics.S/ { a[args.a, func] += ~args.b; self->t = args.b; @a[stack, args.b] = stddev(args.a); }
    return:* { if (self->t == args.a ? 1 : depth) @b[caller] = lquantize(args.a / duration, -9, 9, 2); else { delete(a[1, 2]); snapshot(thread); }
    @c = percentile(-args.a << 3, 50); @d = min(args.b); } END { print(uint(x), len(x) % 0); exit(); }"#;

#[test]
fn no_edit_of_a_program_crashes_the_compiler_or_the_interpreter() {
    let (words, compiled) = (
        Vec::from_iter(SEED.split_inclusive(|it: char| !it.is_alphanumeric())),
        std::cell::Cell::new(0),
    );
    assert!(run_source(SEED));
    check(
        4000,
        prop::collection::vec((any::<Index>(), any::<Index>(), 0..3usize), 1..3),
        |edits| {
            let mut edited = words.clone();
            for (at, from, len) in edits {
                let at = at.index(edited.len() - 2);
                edited.splice(at..at + len, [*from.get(&words)]);
            }
            compiled.set(compiled.get() + u32::from(run_source(&edited.concat())));
        },
    );
    assert!(compiled.get() > 100);
}

#[test]
fn no_bytecode_that_is_verified_crashes_the_interpreter() {
    let (sound, verified) =
        (bind(&Program::compile(SEED).unwrap()).unwrap(), std::cell::Cell::new(0));
    let byte = || prop_oneof![4 => 0..20u8, 1 => any::<u8>()];
    let edits = || prop::collection::vec((any::<Index>(), byte()), 0..3);
    check(4000, (edits(), edits()), |(of_code, of_bytes)| {
        let (mut bytecode, mut bytes) = (sound.clone(), Vec::new());
        for (at, byte) in of_code {
            let (at, shift) =
                (at.index(sound.code.len() * 8) / 8, at.index(sound.code.len() * 8) % 8 * 8);
            bytecode.code[at] = bytecode.code[at] & !(0xff << shift) | u64::from(byte) << shift;
        }
        bytecode.encode(&mut bytes);
        of_bytes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        verified.set(verified.get() + u32::from(run_bytes(&bytes)));
    });
    assert!(verified.get() > 300);
}

#[test]
fn plain_probes_that_are_not_interpreted_give_the_same() {
    let statements =
        "@a = count(); @b[func] = count(); @c = quantize(duration); @d[func] = quantize(duration);
        @e[func] = stddev(duration); @f = min(duration); @g[func] = lquantize(duration, 0, 20, 3);";
    let [direct, interpreted] = ["", "/1/"].map(|predicate| {
        let program =
            Program::compile(&format!("return:f {predicate} {{ {statements} }}")).unwrap();
        let (rig, mut thread, mut results) = (rig(&program), Thread::new(), Results::new(&program));
        (0..3).for_each(|_| rig.call(&mut thread, &[]));
        rig.take(&mut thread, &mut results);
        Vec::from_iter((0..7).flat_map(|it| results.rows(it, None)))
    });
    assert_eq!((direct.len(), direct), (7, interpreted));
}
