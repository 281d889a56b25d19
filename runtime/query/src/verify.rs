//! Decides whether bytecode may run. Bytecode that passes always ends, and touches only its own state.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::aggregate::{Aggregator, MAX_STEPS};
use crate::binder::Binder;
use crate::code::{
    self, Binary, Builtin, Bytecode, Instruction, Op, REGISTERS, Site, Timer, Unary, probe,
};
use crate::shortcut::{self, CountByArgument, Shortcut};
use crate::value::{Kind, Value};

/// Why bytecode may not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: &'static str,
    /// The number of the instruction that is at fault, if one is.
    pub instruction: Option<usize>,
}

/// What some clauses need of whoever brings their events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs(u8);

impl Needs {
    pub const CLOCK: Self = Self(1);
    pub const VALUES: Self = Self(2);
    /// The clauses need every function's entry and exit.
    pub const STACK: Self = Self(4);
    /// The clauses depend on what other threads do, so they cannot wait for a batch.
    pub const NOW: Self = Self(8);
    pub const SNAPSHOT: Self = Self(16);
    const EXIT: Self = Self(32);
    pub(crate) const ARRAYS: Self = Self(64);

    #[inline]
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

pub(crate) struct VerifiedClause {
    pub range: Range<usize>,
    probes: u8,
    needs: Needs,
    /// How many instructions search one text for another.
    searches: usize,
}

pub struct VerifiedSite {
    pub site: Site,
    /// What the clauses of the entry need, and what those of the return and the polls need.
    pub needs: [Needs; 2],
    /// Whether the site's calls get frames, and so need their exits.
    pub is_tracked: bool,
    /// Whether the function is async, and its arguments are wanted after its first poll.
    pub keeps_arguments: bool,
    pub is_timed: bool,
    pub(crate) has_exit_clauses: bool,
    /// Whether the site's only work is one count at its entry.
    pub(crate) only_counts: bool,
    /// For each probe, the shortcuts that do all of its work, if there are such.
    pub(crate) shortcuts: [Option<Vec<Shortcut>>; 3],
    /// The shortcut for the entry, if its only work is to count by an argument.
    pub(crate) count_by_argument: Option<CountByArgument>,
    /// The bits of the function's [`ExitDistances`](luge_format::stack::ExitDistances).
    pub(crate) exit_distances: AtomicU64,
}

/// Bytecode that has been verified.
pub struct Query {
    pub(crate) code: Vec<Instruction>,
    pub(crate) clauses: Vec<VerifiedClause>,
    pub(crate) bytecode: Bytecode,
    pub(crate) sites: Vec<VerifiedSite>,
    /// The name of each site. Whoever loads the query fills in the names.
    pub names: Vec<String>,
    /// The sites that were added while the query ran. Chunks never move, so probes need no lock.
    late_sites: Vec<OnceLock<Box<[OnceLock<LateSite>]>>>,
    site_count: AtomicU32,
    needs: Needs,
    /// About the most steps that one search of a text takes.
    search_steps: usize,
}

struct LateSite {
    verified: VerifiedSite,
    name: String,
}

const LATE_SITES_PER_CHUNK: usize = 512;
/// A firing that may search for more steps than this is run at once, because a batch of them would
/// hold its thread for long before the budget could act.
const MOST_BATCHED_STEPS: usize = 1 << 15;

/// The types that a register may hold, as bits. A register with no type may not have been set.
type Types = u8;
const NUMBER: Types = 1;
const TEXT: Types = 2;
const STACK: Types = 4;

/// A probe with more aggregations is interpreted, as each site has its own shortcuts.
const MAX_SHORTCUTS: usize = 8;

fn require(is_sound: bool, reason: &'static str) -> Result<(), &'static str> {
    if is_sound { Ok(()) } else { Err(reason) }
}

struct Checker<'a> {
    bytecode: &'a Bytecode,
    /// The variables whose updates may wait for a batch; see [`find_counters`].
    counters: u64,
    probes: u8,
    types: [Types; REGISTERS],
    needs: Needs,
}

impl Checker<'_> {
    fn read(&self, register: usize, wanted: Types) -> Result<Types, &'static str> {
        let found = *self
            .types
            .get(register)
            .filter(|&&it| it != 0)
            .ok_or("a register is read that may not be set")?;
        let reason = match (wanted, found) {
            (_, STACK) => "`stack` can only be a key of an aggregate, or be printed",
            (TEXT, _) => "this needs text, not a number",
            _ => "this needs a number, not text",
        };
        require(found & wanted != 0, reason).map(|()| found)
    }

    fn read_list(
        &self,
        Instruction { b, c, .. }: Instruction,
        wanted: Types,
    ) -> Result<(), &'static str> {
        require(
            usize::from(c) <= code::MAX_KEYS && (c > 0 || b == 0),
            "there may be at most 8 keys or values",
        )?;
        (0..c).try_for_each(|at| self.read(usize::from(b) + usize::from(at), wanted).map(drop))
    }

    fn builtin(&mut self, number: u8) -> Result<Types, &'static str> {
        const ENDS: u8 = probe::RETURN | probe::POLL;
        const CALLS: u8 = probe::ENTRY | ENDS;
        let none = Needs::default();
        let (types, needs, probes) =
            match Builtin::from_number(number).ok_or("there is no such built-in")? {
                Builtin::Func => (TEXT, none, CALLS),
                Builtin::Caller => (TEXT, Needs::STACK, CALLS | probe::LOG),
                Builtin::Stack => (STACK, Needs::STACK, CALLS | probe::LOG),
                Builtin::Depth => (NUMBER, Needs::STACK, CALLS | probe::LOG),
                Builtin::Duration => (NUMBER, Needs::CLOCK, ENDS),
                Builtin::Now => (NUMBER, Needs::CLOCK, !0),
                Builtin::Pid => (NUMBER, none, !0),
                Builtin::Tid => (NUMBER, none, !probe::TIMER),
                Builtin::Thread => (TEXT, none, !probe::TIMER),
                Builtin::Channel | Builtin::Level | Builtin::Message => (TEXT, none, probe::LOG),
            };
        self.needs = self.needs.and(needs);
        let reason = match probes {
            ENDS => "only `return:` probes have this, and `poll:` ones",
            probe::LOG => "only `log:` probes have this",
            CALLS => "only `entry:` and `return:` probes have this, and `poll:` ones",
            _ => "`BEGIN`, `END` and `tick:` do not have this",
        };
        require(self.probes & !probes == 0, reason).map(|()| types)
    }

    fn binary(&self, operator: u8, left: usize, right: usize) -> Result<Types, &'static str> {
        let wanted = match Binary::from_number(operator).ok_or("there is no such operator")? {
            operator if operator >= Binary::Glob => TEXT,
            operator if operator >= Binary::Equal => NUMBER | TEXT,
            _ => NUMBER,
        };
        let common = self.read(left, wanted)? & self.read(right, wanted)?;
        require(common != 0, "a number cannot be compared with text").map(|()| NUMBER)
    }

    fn variable(&mut self, instruction: Instruction) -> Result<(), &'static str> {
        require(usize::from(instruction.x) < code::MAX_NAMES, "there is no such variable")?;
        let is_in = |set: u64| set >> instruction.x & 1 != 0;
        // The elements of all arrays share one table, even those of a thread-local array.
        if instruction.c > 0 || !is_in(self.bytecode.thread_locals | self.counters) {
            self.needs = self.needs.and(Needs::NOW);
        }
        if instruction.c > 0 {
            self.needs = self.needs.and(Needs::ARRAYS);
        }
        self.read_list(instruction, NUMBER | TEXT)
    }

    /// Returns the types that the instruction leaves in `a`, if it sets that register.
    fn check(&mut self, it: Instruction) -> Result<Option<Types>, &'static str> {
        const MISSING: &str = "it refers to something that is not there";
        let [a, b, c, x] = [it.a.into(), it.b.into(), it.c.into(), usize::from(it.x)];
        let (bytecode, none) = (self.bytecode, Needs::default());
        let read = |this: &Self, wanted| this.read(a, wanted).map(|_| None);
        // `used` names the fields that the instruction uses. The others must be zero.
        let (used, needs, result) = match it.op {
            Op::Constant => {
                let is_text = bytecode.constants.get(x).ok_or(MISSING)?.is_text();
                ("ax", none, Some(if is_text { TEXT } else { NUMBER }))
            }
            Op::Builtin => ("ad", none, Some(self.builtin(it.d)?)),
            Op::Argument => {
                require(
                    self.probes & probe::TIMER == 0,
                    "`BEGIN`, `END` and `tick:` have no values",
                )?;
                require(self.probes & probe::POLL == 0, "a `poll:` probe has no values")?;
                require(x < code::MAX_NAMES, MISSING)?;
                ("ax", Needs::VALUES, Some(NUMBER | TEXT))
            }
            Op::Static => {
                ("ax", Needs::NOW, Some(bytecode.statics.get(x).map(|_| NUMBER).ok_or(MISSING)?))
            }
            Op::Move => ("ab", none, Some(self.read(b, !0)?)),
            Op::Unary => {
                let is_length =
                    Unary::from_number(it.d).ok_or("there is no such operator")? == Unary::Length;
                (
                    "abd",
                    none,
                    Some(self.read(b, if is_length { TEXT } else { NUMBER }).map(|_| NUMBER)?),
                )
            }
            Op::Binary => ("abcd", none, Some(self.binary(it.d, b, c)?)),
            Op::Skip => ("x", none, None),
            Op::SkipIfFalse | Op::SkipIfTrue => ("ax", none, read(self, NUMBER)?),
            Op::Load => ("abcx", none, self.variable(it).map(|()| Some(NUMBER | TEXT))?),
            Op::Store => ("abcx", none, self.variable(it).and(read(self, NUMBER | TEXT))?),
            Op::Update => {
                require(it.d < Binary::Equal as u8, "there is no such operator")?;
                ("abcdx", none, self.variable(it).and(read(self, NUMBER))?)
            }
            Op::Aggregate => {
                self.read_list(it, !0)?;
                match bytecode.aggregates.get(x).ok_or(MISSING)? {
                    Aggregator::Count => ("bcx", none, None),
                    _ => ("abcx", none, read(self, NUMBER)?),
                }
            }
            Op::Output => ("bcx", Needs::CLOCK, self.read_list(it, !0).map(|()| None)?),
            Op::Snapshot => ("a", Needs::NOW.and(Needs::SNAPSHOT), read(self, TEXT)?),
            Op::Exit if self.probes == probe::TIMER => ("", none, None),
            Op::Exit => ("", Needs::EXIT, None),
        };
        self.needs = self.needs.and(needs);
        let mut fields = b"abcdx".iter().zip([a, b, c, it.d.into(), x]);
        require(
            fields.all(|(name, field)| field == 0 || used.as_bytes().contains(name)),
            "reserved bits are set",
        )?;
        require(a < REGISTERS, "there is no such register").map(|()| result)
    }

    /// Branches only go forward, so one pass sees every way into an instruction before that.
    fn check_clause(&mut self, code: &[Instruction]) -> Result<(), (&'static str, usize)> {
        let mut incoming: Vec<Option<[Types; REGISTERS]>> = vec![None; code.len() + 1];
        incoming[0] = Some([0; REGISTERS]);
        for (at, &instruction) in code.iter().enumerate() {
            self.types = incoming[at].ok_or(("it is never reached", at))?;
            if let Some(types) = self.check(instruction).map_err(|reason| (reason, at))? {
                self.types[usize::from(instruction.a)] = types;
            }
            let skips = matches!(instruction.op, Op::Skip | Op::SkipIfFalse | Op::SkipIfTrue);
            let next = (instruction.op != Op::Skip).then_some(0);
            for skipped in skips.then_some(usize::from(instruction.x)).into_iter().chain(next) {
                let target = incoming
                    .get_mut(at + 1 + skipped)
                    .ok_or(("it branches out of its clause", at))?;
                for (known, new) in target.get_or_insert(self.types).iter_mut().zip(self.types) {
                    *known = if *known == 0 || new == 0 { 0 } else { *known | new };
                }
            }
        }
        Ok(())
    }
}

fn check_tables(bytecode: &Bytecode) -> Result<(), &'static str> {
    let Bytecode { code, constants, texts, aggregates, statics, timers, sites, .. } = bytecode;
    let is_small = code.len() <= code::MAX_INSTRUCTIONS
        && aggregates.len().max(statics.len()).max(timers.len()) <= code::MAX_NAMES
        && sites.len() <= code::MAX_SITES
        && texts.iter().all(|text| text.len() <= code::MAX_TEXT_BYTES);
    require(is_small, "it is too large")?;
    let is_sound = |&Value { kind, bits }: &Value| match kind {
        Kind::Constant => bits < texts.len() as u64,
        Kind::Negative => bits.cast_signed() < 0,
        Kind::Bool => bits <= 1,
        kind => kind <= Kind::Real,
    };
    require(constants.iter().all(is_sound), "a constant is of no type that it may have")?;
    let is_sound = |it: &Aggregator| !matches!(it, Aggregator::Lquantize { step, steps, .. } if *step == 0 || *steps > MAX_STEPS);
    require(aggregates.iter().all(is_sound), "a histogram has too many steps")?;
    require(
        !timers.iter().any(|(timer, _)| matches!(timer, Timer::EveryNs(..code::LEAST_TICK_NS))),
        "a tick is under 10ms",
    )
}

/// The set of variables that only timers read or assign, while all other probes just add or subtract.
///
/// The order of such updates makes no difference, and every thread's batch runs before a timer fires.
fn find_counters(code: &[Instruction], clauses: &[code::Clause]) -> u64 {
    let (mut counters, mut code) = (u64::MAX, code.iter());
    for clause in clauses {
        for it in code.by_ref().take(clause.len.into()) {
            let is_addition = it.op == Op::Update && it.d <= Binary::Subtract as u8;
            let uses_variable = matches!(it.op, Op::Load | Op::Store | Op::Update);
            if uses_variable && !is_addition && clause.probes != probe::TIMER {
                counters &= !(1 << (usize::from(it.x) % code::MAX_NAMES));
            }
        }
    }
    counters
}

fn is_search(instruction: &Instruction) -> bool {
    instruction.op == Op::Binary
        && matches!(Binary::from_number(instruction.d), Some(Binary::Glob | Binary::Contains))
}

impl Query {
    pub fn new(mut bytecode: Bytecode) -> Result<Self, Refusal> {
        let whole = |reason| Refusal { reason, instruction: None };
        check_tables(&bytecode).map_err(whole)?;
        let (mut code, mut clauses, mut needs, mut end) =
            (Vec::new(), Vec::new(), Needs::default(), 0);
        for (at, &word) in bytecode.code.iter().enumerate() {
            code.push(
                Instruction::from_word(word)
                    .ok_or(Refusal { reason: "it is no instruction", instruction: Some(at) })?,
            );
        }
        let counters = find_counters(&code, &bytecode.clauses);
        for &code::Clause { len, probes } in &bytecode.clauses {
            let range = end..end + usize::from(len);
            let mut checker = Checker {
                bytecode: &bytecode,
                counters,
                probes,
                types: [0; REGISTERS],
                needs: Needs::default(),
            };
            let own = code.get(range.clone()).filter(|_| probes <= probe::ALL);
            checker
                .check_clause(own.ok_or(whole("a clause is unsound"))?)
                .map_err(|(reason, at)| Refusal { reason, instruction: Some(end + at) })?;
            (needs, end) = (needs.and(checker.needs), range.end);
            let searches = code[range.clone()].iter().filter(|it| is_search(it)).count();
            clauses.push(VerifiedClause { range, probes, needs: checker.needs, searches });
        }
        require(end == code.len(), "there is code outside its clauses").map_err(whole)?;

        let longest_text = bytecode.texts.iter().map(String::len).max().unwrap_or(0);
        let sites = std::mem::take(&mut bytecode.sites);
        let chunks = code::MAX_SITES / LATE_SITES_PER_CHUNK;
        let mut query = Self {
            code,
            clauses,
            bytecode,
            sites: Vec::new(),
            names: Vec::new(),
            late_sites: (0..chunks).map(|_| OnceLock::new()).collect(),
            site_count: AtomicU32::new(sites.len() as u32),
            needs,
            search_steps: longest_text.max(16).pow(2),
        };
        for &(_, clause) in query.timers() {
            query.needs_of(&[clause], probe::TIMER)?;
        }
        query.sites = sites.into_iter().map(|it| query.check_site(it)).collect::<Result<_, _>>()?;
        Ok(query)
    }

    /// What the clauses with these numbers need, if that kind of probe may run them.
    fn needs_of(&self, numbers: &[u16], kind: u8) -> Result<Needs, Refusal> {
        const MISFIT: Refusal =
            Refusal { reason: "a probe has a clause that is not for it", instruction: None };
        // In order, so that no firing runs more than the whole program once.
        if !numbers.is_sorted_by(|a, b| a < b) {
            return Err(MISFIT);
        }
        let (mut needs, mut searches) = (Needs::default(), 0);
        for &number in numbers {
            let clause = self.clauses.get(usize::from(number));
            let clause = clause.filter(|it| it.probes & kind != 0).ok_or(MISFIT)?;
            needs = needs.and(clause.needs);
            searches += clause.searches;
        }
        // Nothing that comes after an exit may count, and all that comes before it must.
        if self.needs.has(Needs::EXIT) || searches * self.search_steps > MOST_BATCHED_STEPS {
            needs = needs.and(Needs::NOW);
        }
        Ok(needs)
    }

    /// The shortcuts for the clauses with these numbers, unless one of them needs the interpreter.
    fn shortcuts_of(&self, numbers: &[u16]) -> Option<Vec<Shortcut>> {
        let mut shortcuts = Vec::new();
        for &number in numbers {
            let range = self.clauses[usize::from(number)].range.clone();
            let code = &self.code[range.clone()];
            shortcut::decode(code, range.start, &self.bytecode.aggregates, &mut shortcuts)?;
        }
        Some(shortcuts).filter(|it| it.len() <= MAX_SHORTCUTS)
    }

    fn count_by_argument_of(&self, site: &Site) -> Option<CountByArgument> {
        let [number] = site.clauses[Site::ON_ENTRY][..] else { return None };
        let range = self.clauses[usize::from(number)].range.clone();
        CountByArgument::decode(
            &self.code[range.clone()],
            range.start,
            &self.bytecode.aggregates,
            site,
        )
    }

    fn check_site(&self, site: Site) -> Result<VerifiedSite, Refusal> {
        let kinds = match site.is_channel {
            true => [probe::LOG, 0, 0],
            false => [probe::ENTRY, probe::RETURN, probe::POLL],
        };
        let [on_entry, on_return, on_poll] = &site.clauses;
        let entry = self.needs_of(on_entry, kinds[0])?;
        let mut exit = self.needs_of(on_return, kinds[1])?.and(self.needs_of(on_poll, kinds[2])?);
        let has_arguments = site.value_positions.iter().any(|&position| position < Site::RESULT);
        let keeps_arguments = site.is_async && has_arguments && exit.has(Needs::VALUES);
        if keeps_arguments {
            // The next poll may be on another thread, and must not overtake this one.
            exit = exit.and(Needs::NOW);
        }
        let has_exit_clauses = !on_return.is_empty() || !on_poll.is_empty();
        let is_tracked =
            self.needs.has(Needs::STACK) || entry.has(Needs::VALUES) || has_exit_clauses;
        let is_timed = entry.and(exit).has(Needs::CLOCK);
        let shortcuts = site.clauses.each_ref().map(|numbers| self.shortcuts_of(numbers));
        let at_entry = shortcuts[Site::ON_ENTRY].as_deref();
        let only_counts = !is_tracked
            && matches!(at_entry, Some([Shortcut { aggregator: Aggregator::Count, .. }]));
        let (needs, exit_distances) = ([entry, exit], AtomicU64::new(0));
        Ok(VerifiedSite {
            count_by_argument: self.count_by_argument_of(&site),
            site,
            needs,
            is_tracked,
            keeps_arguments,
            is_timed,
            has_exit_clauses,
            only_counts,
            shortcuts,
            exit_distances,
        })
    }

    /// Verifies one more site, while probes may be firing, and returns its number. Only one thread
    /// at a time may add sites.
    pub fn add_site(&self, site: Site, name: String) -> Result<u32, Refusal> {
        const TOO_MANY: Refusal = Refusal { reason: "it has too many sites", instruction: None };
        let number = self.site_count();
        if number as usize >= code::MAX_SITES {
            return Err(TOO_MANY);
        }
        let late = LateSite { verified: self.check_site(site)?, name };
        let place = number as usize - self.sites.len();
        let chunk = self.late_sites[place / LATE_SITES_PER_CHUNK]
            .get_or_init(|| (0..LATE_SITES_PER_CHUNK).map(|_| OnceLock::new()).collect());
        chunk[place % LATE_SITES_PER_CHUNK].set(late).map_err(|_| TOO_MANY)?;
        self.site_count.store(number + 1, Release);
        Ok(number)
    }

    #[inline(never)]
    fn late_site(&self, number: u32) -> Option<&LateSite> {
        let place = (number as usize).checked_sub(self.sites.len())?;
        let chunk = self.late_sites.get(place / LATE_SITES_PER_CHUNK)?.get()?;
        chunk.get(place % LATE_SITES_PER_CHUNK)?.get()
    }

    /// How many sites there are, those that were added included.
    pub fn site_count(&self) -> u32 {
        self.site_count.load(Acquire)
    }

    #[inline(always)]
    pub fn site(&self, number: u32) -> Option<&VerifiedSite> {
        match self.sites.get(number as usize) {
            None => self.late_site(number).map(|late| &late.verified),
            found => found,
        }
    }

    pub fn name(&self, site: u32) -> Option<&str> {
        let name = self.names.get(site as usize);
        name.or_else(|| Some(&self.late_site(site)?.name)).map(String::as_str)
    }

    /// Whether the query has any use for a function's site.
    pub fn wants(&self, site: &Site) -> bool {
        site.has_clauses() || self.needs.has(Needs::STACK)
    }

    pub fn binder(&self) -> Binder {
        Binder::new(&self.bytecode)
    }

    pub fn needs(&self) -> Needs {
        self.needs
    }

    /// Whether any `return:` or `poll:` probe reads a value, whichever functions it comes to have.
    pub(crate) fn reads_values_at_exits(&self) -> bool {
        let mut matchers = self.binder().matchers.into_iter();
        let mut sites = (0..self.site_count()).filter_map(|site| self.site(site));
        matchers.any(|it| [probe::RETURN, probe::POLL].contains(&it.kind) && !it.values.is_empty())
            || sites.any(|site| site.keeps_arguments)
    }

    pub fn timers(&self) -> &[(Timer, u16)] {
        &self.bytecode.timers
    }

    pub fn statics(&self) -> &[u32] {
        &self.bytecode.statics
    }
}
