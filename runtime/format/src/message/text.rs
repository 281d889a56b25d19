//! A message as text: what `format!` would have made of it. Nothing here allocates.
//!
//! The standard library writes each value. It takes no fill at run time, so padding is done here.

use std::fmt::{self, Alignment, Debug, Display, Formatter, Write};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::{Duration, SystemTime};

use super::template::{self, Count, Placeholder};
use super::{Form, Level, Message, Statement, Value, Values};
use crate::text::Escaping;

/// Finds a statement by its id.
pub type Statements<'a> = &'a dyn Fn(u32) -> Option<Statement<'a>>;

/// The standard library panics at a greater width or precision.
const MAX_COUNT: u128 = u16::MAX as u128;

#[derive(Clone, Copy)]
struct Spec {
    style: u8,
    is_debug: bool,
    has_plus: bool,
    is_alternate: bool,
    pads_with_zeros: bool,
    align: Option<Alignment>,
    fill: char,
    width: Option<usize>,
    precision: Option<usize>,
}

impl Spec {
    const DEBUG: Self = Self {
        style: b' ',
        is_debug: true,
        has_plus: false,
        is_alternate: false,
        pads_with_zeros: false,
        align: None,
        fill: ' ',
        width: None,
        precision: None,
    };

    fn new(placeholder: Placeholder, values: Values) -> Self {
        let count = |Count { source, number }| match (source, usize::from(number.get())) {
            (1, number) => Some(number),
            (2, place) => match values.into_iter().nth(place)? {
                Value::Unsigned(number) => Some(number.min(MAX_COUNT) as usize),
                _ => None,
            },
            _ => None,
        };
        let [has_plus, is_alternate, pads_with_zeros, is_debug] = placeholder.flags();
        // An exponent takes one digit more.
        let most = MAX_COUNT as usize - usize::from(placeholder.style.eq_ignore_ascii_case(&b'e'));
        Self {
            style: placeholder.style,
            is_debug,
            has_plus,
            is_alternate,
            pads_with_zeros,
            align: match placeholder.align {
                b'<' => Some(Alignment::Left),
                b'^' => Some(Alignment::Center),
                b'>' => Some(Alignment::Right),
                _ => None,
            },
            fill: char::from_u32(placeholder.fill.get()).unwrap_or(' '),
            width: count(placeholder.width),
            precision: count(placeholder.precision).map(|it| it.min(most)),
        }
    }

    /// Has `write` use a formatter with the flags and precision, and any width to fill with zeros.
    fn with_flags(&self, out: &mut dyn Write, zeros: Option<usize>, write: Writing) -> fmt::Result {
        macro_rules! flags {
            ($flags:literal) => {
                match (zeros, self.precision) {
                    (None, None) => write!(out, concat!("{:", $flags, "}"), write),
                    (None, Some(p)) => write!(out, concat!("{:", $flags, ".1$}"), write, p),
                    (Some(w), None) => write!(out, concat!("{:", $flags, "01$}"), write, w),
                    (Some(w), Some(p)) => {
                        write!(out, concat!("{:", $flags, "01$.2$}"), write, w, p)
                    }
                }
            };
        }
        match (self.has_plus, self.is_alternate) {
            (false, false) => flags!(""),
            (false, true) => flags!("#"),
            (true, false) => flags!("+"),
            (true, true) => flags!("+#"),
        }
    }

    fn padded(&self, out: &mut dyn Write, usual: Alignment, write: Writing) -> fmt::Result {
        let mut counted = Characters(0);
        if self.width.is_some() {
            self.with_flags(&mut counted, None, write)?;
        }
        let room = self.width.unwrap_or(0).saturating_sub(counted.0);
        let before = match self.align.unwrap_or(usual) {
            Alignment::Left => 0,
            Alignment::Center => room / 2,
            Alignment::Right => room,
        };
        (0..before).try_for_each(|_| out.write_char(self.fill))?;
        self.with_flags(out, None, write)?;
        (before..room).try_for_each(|_| out.write_char(self.fill))
    }

    fn word(&self, out: &mut dyn Write, word: &dyn Display) -> fmt::Result {
        self.padded(out, Alignment::Left, Writing(&|f| word.fmt(f)))
    }

    fn number(&self, out: &mut dyn Write, write: Writing) -> fmt::Result {
        match self.width.filter(|_| self.pads_with_zeros) {
            Some(width) => self.with_flags(out, Some(width), write),
            None => self.padded(out, Alignment::Right, write),
        }
    }

    /// `bits` are those of the integer in its own width.
    fn integer(&self, out: &mut dyn Write, integer: impl Number, bits: u128) -> fmt::Result {
        self.number(
            out,
            Writing(&|f| match self.style {
                b'x' => fmt::LowerHex::fmt(&bits, f),
                b'X' => fmt::UpperHex::fmt(&bits, f),
                b'o' => fmt::Octal::fmt(&bits, f),
                b'b' => fmt::Binary::fmt(&bits, f),
                _ => self.decimal(f, &integer),
            }),
        )
    }

    fn decimal(&self, f: &mut Formatter, number: &impl Number) -> fmt::Result {
        match self.style {
            b'e' => fmt::LowerExp::fmt(number, f),
            b'E' => fmt::UpperExp::fmt(number, f),
            _ if self.is_debug => Debug::fmt(number, f),
            _ => Display::fmt(number, f),
        }
    }
}

trait Number: Debug + Display + fmt::LowerExp + fmt::UpperExp {}
impl<T: Debug + Display + fmt::LowerExp + fmt::UpperExp> Number for T {}

#[derive(Clone, Copy)]
struct Writing<'a>(&'a dyn Fn(&mut Formatter) -> fmt::Result);

impl Display for Writing<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0(f)
    }
}

struct Characters(usize);

impl Write for Characters {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text.chars().count();
        Ok(())
    }
}

/// A value. Of its formatter, it heeds only the `#`, for the layout of its fields.
#[derive(Clone, Copy)]
struct Shown<'a, 'b> {
    value: Value<'b>,
    spec: &'b Spec,
    statements: Statements<'a>,
}

fn mark_cut(f: &mut Formatter, cut: usize) -> fmt::Result {
    if cut == 0 { Ok(()) } else { write!(f, "…[{cut} bytes cut]") }
}

impl Shown<'_, '_> {
    fn compound(&self, f: &mut Formatter, id: u32, fields: Values) -> fmt::Result {
        let shown =
            fields.map(|value| Shown { value, spec: self.spec, statements: self.statements });
        let number = |place| match fields.into_iter().nth(place) {
            Some(Value::Unsigned(number)) => Some(number),
            _ => None,
        };
        let statement = (self.statements)(id);
        let name = statement.map_or("[name lost]", |it| it.name());
        match statement.map(|it| (it.form, it.detail)) {
            Some((Form::Struct, names)) => {
                let mut out = f.debug_struct(name);
                names.split(',').zip(shown).for_each(|(name, it)| _ = out.field(name, &it));
                out.finish()
            }
            Some((Form::Duration, _)) => {
                let [seconds, ns] = [0, 1].map(|place| number(place).unwrap_or(0));
                let duration = Duration::new(seconds as u64, (ns % 1_000_000_000) as u32);
                self.spec.padded(f, Alignment::Left, Writing(&|f| duration.fmt(f)))
            }
            Some((Form::Address, _)) => {
                let bits = number(0).unwrap_or(0);
                let ip = match name {
                    "4" => IpAddr::V4((bits as u32).into()),
                    _ => IpAddr::V6(bits.into()),
                };
                match (ip, number(1).map(|port| port as u16), number(2)) {
                    (IpAddr::V6(ip), Some(port), Some(scope)) => {
                        self.spec.word(f, &SocketAddrV6::new(ip, port, 0, scope as u32))
                    }
                    (_, Some(port), _) => self.spec.word(f, &SocketAddr::new(ip, port)),
                    _ => self.spec.word(f, &ip),
                }
            }
            _ if name.is_empty() && fields.count() == 0 => self.spec.word(f, &"()"),
            _ => {
                let mut out = f.debug_tuple(name);
                shown.for_each(|it| _ = out.field(&it));
                out.finish()
            }
        }
    }
}

impl Debug for Shown<'_, '_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let spec = self.spec;
        match self.value {
            Value::Unsigned(number) => spec.integer(f, number, number),
            Value::Signed(number, bits) => {
                spec.integer(f, number, number.cast_unsigned() & u128::MAX >> (128 - bits))
            }
            Value::F32(number) => spec.number(f, Writing(&|f| spec.decimal(f, &number))),
            Value::F64(number) => spec.number(f, Writing(&|f| spec.decimal(f, &number))),
            Value::Pointer(address) => {
                let pads_with_zeros = spec.pads_with_zeros || spec.is_alternate;
                let pointer = std::ptr::without_provenance::<()>(address as usize);
                Spec { pads_with_zeros, ..*spec }
                    .number(f, Writing(&|f| fmt::Pointer::fmt(&pointer, f)))
            }
            Value::Bool(truth) => spec.word(f, &truth),
            Value::Char(character) if spec.is_debug => write!(f, "{character:?}"),
            Value::Char(character) => spec.word(f, &character),
            Value::Str(text, cut) => {
                if spec.is_debug { write!(f, "{text:?}") } else { spec.word(f, &text) }?;
                let is_all_shown =
                    !spec.is_debug && spec.precision.is_some_and(|it| it <= text.chars().count());
                mark_cut(f, if is_all_shown { 0 } else { cut })
            }
            Value::Bytes(bytes, cut) => {
                let shown = |&byte: &u8| Self { value: Value::Unsigned(byte.into()), ..*self };
                f.debug_list().entries(bytes.iter().map(shown)).finish()?;
                mark_cut(f, cut)
            }
            Value::Compound(id, fields) => self.compound(f, id, fields),
        }
    }
}

/// The text of a message.
#[derive(Clone, Copy)]
pub struct Text<'a, 'b>(pub &'b Message<'b>, pub Statements<'a>);

impl Display for Text<'_, '_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self(&Message { statement, values, .. }, statements) = *self;
        let write = |f: &mut Formatter, place: usize, spec: &Spec| match values
            .into_iter()
            .nth(place)
            .map(|value| Shown { value, spec, statements })
        {
            Some(shown) if spec.is_alternate => write!(f, "{shown:#?}"),
            Some(shown) => write!(f, "{shown:?}"),
            None => f.write_str("[too large]"),
        };
        match statements(statement) {
            Some(counter @ Statement { form: Form::Counter, detail: unit, .. }) => {
                write!(f, "{} = ", counter.name())?;
                write(f, 0, &Spec::DEBUG)?;
                write!(f, "{}{unit}", if unit.is_empty() { "" } else { " " })
            }
            Some(Statement { text, .. }) => template::pieces(text).try_for_each(|(text, next)| {
                f.write_str(text)?;
                next.map_or(Ok(()), |it| write(f, it.value.into(), &Spec::new(it, values)))
            }),
            None => {
                f.write_str("[text lost]")?;
                (0..values.count())
                    .try_for_each(|at| f.write_char(' ').and_then(|()| write(f, at, &Spec::DEBUG)))
            }
        }
    }
}

/// A message on one line that is safe for a terminal, less the line's end.
pub struct Line<'a> {
    /// Since the Unix epoch.
    pub wall_ns: u64,
    /// `None` if its statement is lost.
    pub level: Option<Level>,
    /// The channel's name.
    pub channel: &'a str,
    /// The name of the thread that logged.
    pub thread: &'a [u8],
    /// The id of that thread.
    pub tid: u32,
    /// The message's text.
    pub text: &'a dyn Display,
}

impl Display for Line<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { wall_ns, level, channel, thread, tid, text } = *self;
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(wall_ns);
        let (time, level) =
            (humantime::format_rfc3339_micros(time), level.map_or("?", Level::name));
        // The kernel cuts a name at 15 bytes, perhaps through a character.
        let thread = thread.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        write!(Escaping(f), "{time} {level:5} {channel} {thread}/{tid}: {text}")
    }
}
