//! Code built for Intel's APX keeps values in `r16` to `r31` across sleds, so luge must keep those
//! registers. Few machines can run such code, so a disassembler is the judge.
#![cfg(target_arch = "x86_64")]

use std::collections::{BTreeMap, BTreeSet};

use luge_tests::{Program, Run, tool};

/// The instructions of each function in the runtime's `arch` module, by its mangled name.
fn machine_code() -> BTreeMap<String, Vec<String>> {
    let program = Program::new("values").build();
    let symbols = tool("nm").arg("--just-symbols").arg(&program.path).succeeds().stdout;
    let wanted = symbols.lines().filter(|symbol| symbol.contains("13luge_recorder4arch"));
    let listing = tool("llvm-objdump-19")
        .args(["--x86-asm-syntax=intel", "--no-show-raw-insn", "--no-leading-addr"])
        .arg(format!("--disassemble-symbols={}", Vec::from_iter(wanted).join(",")))
        .arg(&program.path)
        .succeeds()
        .stdout;
    let mut functions = BTreeMap::new();
    for function in listing.split("\n\n").filter(|text| text.starts_with('<')) {
        let mut lines =
            function.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
        functions.insert(lines.next().unwrap(), lines.collect());
    }
    functions
}

#[test]
#[ignore = "interop: needs binutils and LLVM 19"]
fn sleds_that_are_c_calls_keep_r16_to_r31() {
    let functions = machine_code();
    let code_of = |name: &str| {
        let mangled = format!("{}{name}", name.len());
        let found = functions.iter().find(|(symbol, _)| symbol.contains(&mangled));
        found.unwrap_or_else(|| panic!("no {name} among {:?}", functions.keys())).1
    };
    let registers: Vec<_> = (16..32).map(|number| format!("r{number}")).collect();

    // A fast path touches none of the registers, and leaves only by way of `as_c_call`.
    for name in ["poll_enter", "poll_exit", "cancel", "arguments", "results"] {
        let mut targets = BTreeSet::new();
        for instruction in code_of(name) {
            let operands = instruction.split(['<', '#']).next().unwrap();
            assert!(!registers.iter().any(|it| operands.contains(it)), "{name}: {instruction}");
            let is_branch = instruction.starts_with('j') || instruction.starts_with("call");
            if is_branch && !instruction.contains(name) {
                targets.insert(instruction.contains("as_c_call"));
            }
        }
        assert_eq!(targets, BTreeSet::from([true]), "{name}");
    }

    // That calls the hook directly only where APX is known to be absent.
    let code = code_of("as_c_call");
    let check = code.iter().position(|it| it.contains("IS_ABSENT")).unwrap();
    assert!(code[..check].iter().all(|it| !it.starts_with("call")), "{code:#?}");
    assert!(code[check + 1].starts_with("jne"), "{code:#?}");
    assert!(code[check + 2].contains("call_keeping_registers"), "{code:#?}");

    // LLVM 19 shows a plain push or pop of these registers as the variant that has a hint.
    let without_hint = |it: &String| it.replace("pushp", "push").replace("popp", "pop");
    let code: Vec<_> = code_of("call_keeping_registers").iter().map(without_hint).collect();
    let mut expected: Vec<_> = registers.iter().map(|it| format!("push {it}")).collect();
    expected.extend(["push rax", "call r10", "pop rcx"].map(String::from));
    expected.extend(registers.iter().rev().map(|it| format!("pop {it}")));
    assert!(code.windows(expected.len()).any(|part| part == expected), "{code:#?}");
}
