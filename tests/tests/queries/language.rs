//! What programs print, and which are refused.

use luge_analyzer::Error;
use luge_format::record::Type;
use luge_query::aggregate::Aggregator;
use luge_query::client::{Item, Program, Results, Summary};
use luge_query::code::{Instruction, Op, Timer, probe};
use luge_query::{Bytecode, Fault, Kind, Query, Value};

use crate::exercise::{Rig, Thread, bind};

pub fn rig(program: &Program) -> Rig {
    // SAFETY: it takes no pointers. Without it, `calloc` soon clears each large table by hand.
    #[allow(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20)
    };
    Rig::new(Query::new(bind(program).unwrap()).unwrap())
}

/// What the statements print in `BEGIN`, and why they were abandoned, if they were.
pub fn run(statements: &str) -> (String, Option<Fault>) {
    let program = Program::compile(&format!("BEGIN {{ {statements} }}"))
        .unwrap_or_else(|it| panic!("{statements}: {it:?}"));
    let (rig, mut thread, mut results) = (rig(&program), Thread::new(), Results::new(&program));
    rig.fire(&mut thread, Timer::Begin);
    let text = |item| match item {
        Item::Text(text) => text,
        Item::Aggregate(_, rows) => {
            rows.iter().map(|it| format!("{}={} ", it.0[0], it.1.weight().0)).collect()
        }
    };
    (
        String::from_iter(rig.take(&mut thread, &mut results).into_iter().map(text))
            .trim_end()
            .into(),
        results.faults.keys().next().copied(),
    )
}

#[test]
fn statements_print_what_the_reference_says() {
    for (statements, printed) in [
        (
            "print(1 + 2 * 3 << 1, 1 | 2 & 3 ^ 4, -7 / 2, -7 % 2, 1 < 2 == 1, 0 ? 1 : 0 ? 2 : 3)",
            "14 7 -3 -1 1 3",
        ),
        (
            "print(-1 < 0xffffffffffffffff, uint(-1), int(0xffffffffffffffff), int(-2.9), float(1) / 4)",
            "1 18446744073709551615 -1 -2 0.25",
        ),
        (
            "print(1.5ms, 2m, 1_000, 0b11, 1e3, 'a' + 1, true)",
            "1500000 120000000000 1000 3 1000.0 98 true",
        ),
        (
            r#"print("a" < "b", len("é"), glob("añb.rs", "a?b*s"), glob("ab", "a"), contains("abc", "bc"), ends_with("ab", "a"))"#,
            "1 2 1 0 1 0",
        ),
        ("print(0 && 1 / 0, 2 || 1 / 0)", "0 1"),
        (
            r#"x = "text"; y = x; x = 2.5; x *= 2; z = 0xffffffffffffffff; z--; print(x, y, z, y == 0)"#,
            "5.0 text 18446744073709551614 0",
        ),
        (
            r#"a[1, "x"] = 3; a[1, "x"] <<= 1; self->a[1, "x"]++; print(a[1, "x"], a[2, "x"]); delete(a[1, "x"]); print(a[1, "x"], self->a[true, "x"])"#,
            "6 0\n0 1",
        ),
        (
            "if (0) $a = 1; else if (1) { this->b = 2; this->b += 3; } else $a = 9; print($a, this->b, statics.S)",
            "0 5 5",
        ),
        (
            r#"printf("%5d|%-5s|%05.1f|%#x|%c|%.2s|%+lld|%%|%s", -42, "ab", -2.25, 255, 65, "xyz", 1, "\x1b")"#,
            "  -42|ab   |-02.2|0xff|A|xy|+1|%|\\u{1b}",
        ),
        (
            "@[1] = sum(5); @[2] = sum(9); @[3] = sum(1); print(@, 2); print(@, -1); trunc(@, 1); print(@); clear(@); print(@)",
            "1=5 2=9 3=1 2=9",
        ),
    ] {
        assert_eq!(run(statements), (printed.into(), None), "{statements}");
    }
}

#[test]
fn a_fault_abandons_the_rest_of_its_clause() {
    let long = format!("x = \"{}\"; @[1] = sum(x)", "a".repeat(200));
    for (statement, fault) in [
        ("x = 1 / 0", Fault::DivisionByZero),
        ("x = 1.0 / 0.0", Fault::DivisionByZero),
        ("x = 0xffffffffffffffff + 1", Fault::Overflow),
        ("x = -0xffffffffffffffff", Fault::Overflow),
        ("x = 1 << 64", Fault::Overflow),
        ("x = 1e308 * 10", Fault::Overflow),
        ("x = \"a\"; x++", Fault::WrongType),
        ("x = 1.5 & 1", Fault::WrongType),
        (&long, Fault::WrongType),
    ] {
        assert_eq!(
            run(&format!("print(1); {statement}; print(2)")),
            ("1".into(), Some(fault)),
            "{statement}"
        );
    }
}

#[test]
fn full_tables_count_what_they_drop_and_deleted_elements_make_room() {
    let source = "entry:f { @[args.a] = count(); } entry:f { kept[args.a] = 1; @kept = count(); } entry:f { print(1); }";
    let freeing = "entry:f { a[args.a] = 1; a[args.a - 9000] = 0; }";
    for (source, faults) in
        [(source, &[Fault::TableFull, Fault::ArrayFull, Fault::OutputFull][..]), (freeing, &[])]
    {
        let program = Program::compile(source).unwrap();
        let (rig, mut thread, mut results) = (rig(&program), Thread::new(), Results::new(&program));
        (0..70_000u64)
            .for_each(|key| rig.call(&mut thread, &[(Type::Unsigned, &key.to_le_bytes())]));
        let printed = rig.take(&mut thread, &mut results).len() as u64;
        assert!(results.faults.keys().eq(faults));
        if let [table, array, output] = Vec::from_iter(results.faults.values().map(|it| it.0))[..] {
            assert_eq!(
                (results.rows(0, None).len() as u64 + table, printed + output),
                (70_000, 70_000)
            );
            assert_eq!(results.rows(1, None)[0].1, Summary::Integer((70_000 - array).into()));
        }
    }
}

#[test]
fn mistakes_are_placed_and_explained() {
    let (deep, wide) = (
        format!("BEGIN {{ x = {}1; }}", "(".repeat(100_000)),
        format!("BEGIN {{ x = {}1; }}", "1 + (".repeat(30)),
    );
    let (long, many) = (format!("BEGIN {{ {} }}", "x++;".repeat(3000)), "END {}".repeat(65));
    for (source, at, phrase) in [
        ("", "", "needs a probe"),
        ("retrun:f {}", "retrun", "did you mean `return`"),
        ("entry: {}", "", "glob is missing"),
        ("entry:<a as b::f {}", "<a as b::f {}", "not closed"),
        ("tick:5 {}", "5", "duration"),
        ("entry:f /1 { }", "{", "expected `/`"),
        ("entry:f { @ = cuont(); }", "cuont", "did you mean `count`"),
        ("entry:f { @[fucn] = count(); }", "fucn", "did you mean `func`"),
        ("entry:f {\r\n  @ = sum(duration);\r\n}", "duration", "only `return:`"),
        ("tick:1s { print(func); }", "func", "`entry:`"),
        ("END { print(args.a); }", "args.a", "no values"),
        ("entry:f { x = func + 1; }", "func + 1", "needs a number"),
        ("entry:f /func == 1/ {}", "func == 1", "cannot be compared"),
        ("entry:f { x = stack; }", "x = stack", "only be a key"),
        ("entry:f { x = len(1); }", "len(1)", "needs text"),
        ("entry:f { @a = count(); @a = sum(1); }", "@a = sum(1)", "another function"),
        ("entry:f { a[1] = 1; x = a; }", "a", "number of keys"),
        ("entry:f { @a++; x = @a; }", "@a", "cannot be read"),
        ("entry:f { @calls++; } END { print(@cals); }", "@cals", "did you mean `calls`"),
        ("entry:f { self->ab = 1; print(self->ac); }", "self->ac", "`self->ab`"),
        ("entry:f { tid = 1; }", "tid", "built in"),
        ("entry:f { print($x); }", "$x", "not been set"),
        ("entry:f { while (1) {} }", "while", "no loops"),
        ("entry:f { printf(\"%d %d\", 1); }", "\"%d %d\"", "takes: 2"),
        ("entry:f { printf(\"%q\"); }", "\"%q\"", "takes one of"),
        ("entry:f { prnit(1); }", "prnit", "did you mean `print`"),
        ("entry:f { print(“a”); }", "“", "straight quotes"),
        ("entry:f { print(\"a); }", "\"a); }", "not closed"),
        ("entry:f { x = 18446744073709551616; }", "18446744073709551616", "64 bits"),
        ("entry:f { x = 010; }", "010", "not a number"),
        ("entry:f { x = 1 y = 2 }", "y", "expected `;`"),
        ("entry:f { @[1,2,3,4,5,6,7,8,9]++; }", "9", "at most 8"),
        ("entry:f { @ = lquantize(1, 0, 9999); }", "lquantize(1, 0, 9999", "1,000 steps"),
        ("/* entry:f {}", "/*", "no `*/`"),
        (&deep, "(", "nested"),
        (&wide, "(", "too many values"),
        (&long, "++", "too long"),
        (&many, "END", "at most 64"),
    ] {
        let mistake = Program::compile(source).expect_err(source);
        assert!(
            &source[mistake.span.clone()] == at && mistake.message.contains(phrase),
            "{source:.80}: {mistake:?}"
        );
    }
    let Err(Error::Query { line, column, excerpt, .. }) =
        luge_analyzer::Query::compile("// é\r\nEND { é = zz; }")
    else {
        panic!()
    };
    assert_eq!((line, column, &*excerpt), (2, 11, "  END { é = zz; }\n            ^^"));
}

#[test]
fn the_verifier_refuses_each_kind_of_unsound_bytecode() {
    // 0 func; 1 "f"; 2 ==; 3 skip if false; 4 duration; 5 aggregate.
    let sound =
        bind(&Program::compile(r#"return:f /func == "f"/ { @ = sum(duration); }"#).unwrap())
            .unwrap();
    assert!(Query::new(sound.clone()).is_ok());
    fn change(code: &mut Bytecode, at: usize, change: fn(&mut Instruction)) {
        let mut instruction = Instruction::from_word(code.code[at]).unwrap();
        change(&mut instruction);
        code.code[at] = instruction.word();
    }
    type Spoil = fn(&mut Bytecode);
    let cases: [(Spoil, &str); 21] = [
        (|it| it.code[0] |= 0xff, "no instruction"),
        (|it| it.code[0] |= 1 << 40, "no instruction"),
        (|it| change(it, 0, |it| it.x = 1), "reserved"),
        (|it| change(it, 0, |it| it.a = 32), "no such register"),
        (|it| change(it, 0, |it| it.d = 99), "no such built-in"),
        (|it| change(it, 1, |it| it.x = 1), "not there"),
        (|it| change(it, 2, |it| it.c = 9), "may not be set"),
        (|it| change(it, 2, |it| it.d = 0), "needs a number"),
        (|it| change(it, 2, |it| it.d = 99), "no such operator"),
        (|it| change(it, 3, |it| it.x = 3), "out of its clause"),
        (|it| change(it, 3, |it| it.x = u16::MAX), "out of its clause"),
        (|it| change(it, 3, |it| it.op = Op::Skip), "never reached"),
        (
            |it| {
                (
                    change(it, 3, |it| it.x = 1),
                    change(it, 4, |it| it.a = 5),
                    change(it, 5, |it| it.a = 5),
                )
                    .0
            },
            "may not be set",
        ),
        (|it| change(it, 5, |it| it.x = 1), "not there"),
        (|it| it.clauses[0].probes |= probe::ENTRY, "only `return:`"),
        (|it| it.clauses[0].len += 1, "unsound"),
        (|it| it.sites[0].clauses.swap(0, 1), "not for it"),
        (|it| it.sites[0].clauses[1].push(0), "not for it"),
        (|it| it.constants[0] = Value { kind: Kind::Text, bits: 0 }, "constant"),
        (|it| it.aggregates[0] = Aggregator::Lquantize { low: 0, step: 0, steps: 1 }, "steps"),
        (|it| it.timers.push((Timer::EveryNs(2), 0)), "10ms"),
    ];
    for (number, (spoil, phrase)) in cases.into_iter().enumerate() {
        let mut bytecode = sound.clone();
        spoil(&mut bytecode);
        let refusal = Query::new(bytecode).err().unwrap_or_else(|| panic!("case {number}"));
        assert!(refusal.reason.contains(phrase), "case {number}: {refusal:?}");
    }
}
