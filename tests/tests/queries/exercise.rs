//! Runs programs on made-up calls, with no process. The tests and the fuzzer share this.

use luge_format::record::{self, Slot, Type};
use luge_format::{Cursor, TickRate, Ticks};
use luge_query::client::{CompileError, Described, Item, Program, Provider, Results};
use luge_query::code::Timer;
use luge_query::{
    Bytecode, Clock, Host, Machine, Poll, Query, SharedState, Table, ThreadState, Value,
};
use zerocopy::FromZeros;

pub type Argument<'a> = (Type, &'a [u8]);

/// The query has two functions, `f` and `g`, each with the arguments `a` and `b`.
pub struct Rig {
    pub query: Query,
    shared: Box<SharedState>,
}

pub struct Thread(Box<ThreadState>, Box<Table>);

impl Host for Rig {
    fn exposed(&self, _: u32) -> Option<Value> {
        Some(5u64.into())
    }

    fn snapshot(&self, _: &str) {}
}

pub fn bind(program: &Program) -> Result<Bytecode, CompileError> {
    let function = |name: &str| Described {
        counts_polls: false,
        name: name.into(),
        is_async: false,
        values: [vec!["a".into(), "b".into()], vec![]],
    };
    let provider = Provider {
        functions: vec![function("f"), function("g")],
        channels: vec![],
        statics: vec!["S".into()],
    };
    program.bind(&provider).map(|it| it.bytecode)
}

impl Thread {
    pub fn new() -> Self {
        Self(ThreadState::new_box_zeroed().unwrap(), Table::new_box_zeroed().unwrap())
    }
}

impl Rig {
    pub fn new(mut query: Query) -> Self {
        query.names = vec!["f".into(), "g".into()];
        Self { query, shared: SharedState::new_box_zeroed().unwrap() }
    }

    fn machine<'a>(&'a self, Thread(own, table): &'a mut Thread) -> Machine<'a> {
        let clock = Clock { start: Ticks(0), rate: TickRate::from_bits(1 << 32).unwrap() };
        Machine { query: &self.query, shared: &self.shared, host: self, clock, thread: own, table }
    }

    /// A call of the first site, which takes 10 ns.
    pub fn call(&self, thread: &mut Thread, arguments: &[Argument]) {
        let record = |(&(of, bytes), index): (&Argument, u8)| {
            let head =
                record::value(Slot { is_result: false, index }, of as u8, bytes.len() as u8, false);
            [&head.to_le_bytes(), bytes, &[0; 8][..bytes.len().next_multiple_of(8) - bytes.len()]]
                .concat()
        };
        let mut machine = self.machine(thread);
        machine.enter(0, Ticks(5), Poll::FirstOrNone, 0);
        machine.values(0, &Vec::from_iter(arguments.iter().zip(0..).flat_map(record)));
        machine.exit(0, Ticks(15), Poll::FirstOrNone, 0);
    }

    pub fn fire(&self, thread: &mut Thread, timer: Timer) {
        self.query
            .timers()
            .iter()
            .filter(|it| it.0 == timer)
            .for_each(|it| self.machine(thread).timer(it.1, Ticks(0)));
    }

    /// Returns what was printed.
    pub fn take(&self, thread: &mut Thread, results: &mut Results) -> Vec<Item> {
        let mut table = Vec::new();
        thread.1.take(&mut table);
        results.add(&table, &self.query.names).expect("a table is sound");
        results.end_round()
    }

    fn everything(&self) -> Thread {
        let mut thread = Thread::new();
        self.fire(&mut thread, Timer::Begin);
        let (least, nan) = (i64::MIN.to_le_bytes(), f64::NAN.to_le_bytes());
        let values: [Argument; 5] = [
            (Type::Unsigned, &[0xff; 8]),
            (Type::Signed, &least),
            (Type::F64, &nan),
            (Type::Bytes, &[0xc3; 128]),
            (Type::None, &[]),
        ];
        values
            .iter()
            .flat_map(|a| values.map(|b| [*a, b]))
            .for_each(|it| self.call(&mut thread, &it));
        self.call(&mut thread, &[]);
        self.fire(&mut thread, Timer::End);
        thread
    }
}

/// Runs `source` if it compiles, and returns whether it did.
pub fn run_source(source: &str) -> bool {
    let compiled = Program::compile(source).and_then(|program| Ok((bind(&program)?, program)));
    let show = |it: &CompileError| _ = luge_query::client::Place::new(source, &it.span).to_string();
    let Ok((bytecode, program)) = compiled.inspect_err(show) else { return false };
    let (rig, mut results) = (
        Rig::new(Query::new(bytecode).expect("what compiles is verified")),
        Results::new(&program),
    );
    rig.take(&mut rig.everything(), &mut results);
    (0..program.aggregates.len()).for_each(|it| _ = results.rows(it, None));
    true
}

/// Runs encoded bytecode if it is verified, and returns whether it was.
pub fn run_bytes(bytes: &[u8]) -> bool {
    let rig = Bytecode::decode(&mut Cursor(bytes)).and_then(|it| Query::new(it).ok()).map(Rig::new);
    rig.map(|rig| rig.everything().1.take(&mut Vec::new())).is_some()
}
