//! What the machine makes of events, with no process.

use luge_format::stack::SEARCHED_FRAMES;
use luge_format::{TickRate, Ticks};
use luge_query::client::{Program, Results, Summary};
use luge_query::{
    Clock, Fault, Host, Machine, Needs, Poll, Query, SharedState, Table, ThreadState, Value,
};
use zerocopy::FromZeros;

use crate::exercise::bind;

const SIGNAL_STACK: std::ops::Range<u32> = 0x8_1000..0x8_3000;

struct WithSignalStack;

impl Host for WithSignalStack {
    fn exposed(&self, _: u32) -> Option<Value> {
        None
    }

    fn snapshot(&self, _: &str) {}

    fn is_signal_stack(&self, stack: u32) -> bool {
        SIGNAL_STACK.contains(&stack)
    }
}

/// An entry or an exit of `f`, which is site 0, or of `g`, with its stack pointer.
enum Event {
    Enter(u32, u32),
    Exit(u32, u32),
}
use Event::{Enter, Exit};

fn query(program: &Program) -> Query {
    Query::new(bind(program).unwrap()).unwrap()
}

/// Returns how many calls returned, and how many were left open.
fn returned_and_left(events: impl IntoIterator<Item = Event>) -> (i128, u64) {
    let program = Program::compile("return:* { @ = count(); }").unwrap();
    let (query, shared) = (query(&program), SharedState::new_box_zeroed().unwrap());
    let (mut own, mut table) =
        (ThreadState::new_box_zeroed().unwrap(), Table::new_box_zeroed().unwrap());
    let mut machine: Machine = Machine {
        query: &query,
        shared: &shared,
        host: &WithSignalStack,
        clock: Clock { start: Ticks(0), rate: TickRate::from_bits(1 << 32).unwrap() },
        thread: &mut own,
        table: &mut table,
    };
    for event in events {
        match event {
            Enter(site, stack) => machine.enter(site, Ticks(1), Poll::FirstOrNone, stack),
            Exit(site, stack) => machine.exit(site, Ticks(1), Poll::FirstOrNone, stack),
        }
    }
    let (mut bytes, mut results) = (Vec::new(), Results::new(&program));
    table.take(&mut bytes);
    results.add(&bytes, &[]).unwrap();
    let left = results.faults.get(&Fault::LeftOpen).map_or(0, |&(count, _)| count);
    match results.rows(0, None)[..] {
        [(_, Summary::Integer(returned))] => (returned, left),
        _ => (0, left),
    }
}

#[test]
fn a_handler_on_a_stack_just_above_unwinds_nothing() {
    let interrupted = |at| [Enter(0, 0x8_0007), Enter(1, at), Exit(1, at), Exit(0, 0x8_0007)];
    assert_eq!(returned_and_left(interrupted(0x8_2007)), (2, 0));
    assert_eq!(returned_and_left(interrupted(0x8_0807)), (1, 1), "on the thread's own stack");
}

#[test]
fn an_exit_looks_only_so_far_for_its_entry() {
    let beneath = |calls: usize| {
        let inner = (0..calls as u32).map(|depth| Enter(1, 0x700_0000 - 16 * depth));
        [Enter(0, 0x800_0000)].into_iter().chain(inner).chain([Exit(0, 0x800_0000)])
    };
    assert_eq!(returned_and_left(beneath(SEARCHED_FRAMES - 1)), (1, SEARCHED_FRAMES as u64 - 1));
    assert_eq!(returned_and_left(beneath(SEARCHED_FRAMES)), (0, 0));
}

#[test]
fn an_exact_exit_ends_the_calls_below_it_even_if_its_entry_was_not_seen() {
    assert_eq!(returned_and_left([Enter(1, 0x8_0007), Exit(0, 0x8_0107)]), (0, 1));
}

#[test]
fn only_a_variable_that_probes_just_add_to_waits_for_a_batch() {
    for (source, waits) in [
        ("entry:f { n++; } return:g { n -= 2; } tick:1s { print(n); n = 0; }", true),
        ("entry:f { n++; } return:g { @ = max(n); }", false),
        ("entry:f { n++; } return:g { n = 0; }", false),
        ("entry:f { n++; } return:g { n *= 2; }", false),
        ("entry:f { n++; } entry:g, tick:1s { print(n); }", false),
        ("entry:f { n[1]++; }", false),
    ] {
        let [entry, _] = query(&Program::compile(source).unwrap()).site(0).unwrap().needs;
        assert_eq!(!entry.has(Needs::NOW), waits, "{source}");
    }
}
