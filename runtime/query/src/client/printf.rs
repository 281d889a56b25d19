//! The formats of `printf`.

use super::key::Key;

const WIDEST: usize = 1000;

#[derive(Clone, Copy, Debug, Default)]
struct Conversion {
    is_left: bool,
    has_zeros: bool,
    has_plus: bool,
    has_prefix: bool,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

/// Each run of text, and the conversion that follows it.
#[derive(Clone, Debug)]
pub struct Format(Vec<(String, Option<Conversion>)>);

fn take<'a>(rest: &mut &'a str, wanted: &str) -> &'a str {
    let (taken, left) = rest.split_at(rest.find(|it| !wanted.contains(it)).unwrap_or(rest.len()));
    *rest = left;
    taken
}

impl Conversion {
    fn parse(rest: &mut &str) -> Option<Self> {
        let number = |rest: &mut &str| {
            format!("0{}", take(rest, "0123456789")).parse().ok().filter(|&it| it <= WIDEST)
        };
        let (flags, width) = (take(rest, "-0+#"), number(rest)?);
        let precision = if take(rest, ".").is_empty() { None } else { Some(number(rest)?) };
        take(rest, "lhz");
        let letter = rest.chars().next().filter(|&it| "diuxXopfescg".contains(it))?;
        *rest = &rest[1..];
        let [is_left, has_zeros, has_plus, has_prefix] =
            ['-', '0', '+', '#'].map(|it| flags.contains(it));
        Some(Self { is_left, has_zeros, has_plus, has_prefix, width, precision, letter })
    }

    /// A value that does not suit the letter is shown as it is.
    fn apply(&self, value: &Key) -> String {
        let (places, bits) = (self.precision.unwrap_or(6), value.integer().map(|it| it as u64));
        let prefix = if self.has_prefix || self.letter == 'p' { "0x" } else { "" };
        let (prefix, body) = match (self.letter, value.integer().zip(bits), value.real()) {
            ('d' | 'i' | 'u', Some((number, _)), _) => ("", number.to_string()),
            ('x' | 'p', Some((_, bits)), _) => (prefix, format!("{bits:x}")),
            ('X', Some((_, bits)), _) => (prefix, format!("{bits:X}")),
            ('o', Some((_, bits)), _) => ("", format!("{bits:o}")),
            ('c', Some((_, bits)), _) => (
                "",
                Key::Char(bits.try_into().ok().and_then(char::from_u32).unwrap_or('\u{fffd}'))
                    .to_string(),
            ),
            ('f', _, Some(real)) => ("", format!("{real:.places$}")),
            ('e', _, Some(real)) => ("", format!("{real:.places$e}")),
            ('s', ..) => {
                ("", value.to_string().chars().take(self.precision.unwrap_or(usize::MAX)).collect())
            }
            _ => ("", value.to_string()),
        };
        let is_number = value.real().is_some() && !"sc".contains(self.letter);
        let (sign, body) = match body.strip_prefix('-').filter(|_| is_number) {
            Some(size) => ("-", size),
            None => (if self.has_plus && is_number { "+" } else { "" }, &*body),
        };
        let room = self.width.saturating_sub(sign.len() + prefix.len() + body.chars().count());
        match (self.is_left, self.has_zeros && is_number) {
            (true, _) => format!("{sign}{prefix}{body}{:room$}", ""),
            (_, true) => format!("{sign}{prefix}{:0<room$}{body}", ""),
            _ => format!("{:room$}{sign}{prefix}{body}", ""),
        }
    }
}

impl Format {
    pub(super) fn parse(mut rest: &str) -> Result<Self, &'static str> {
        let mut pieces = Vec::new();
        while let Some((text, after)) = rest.split_once('%') {
            rest = after.strip_prefix('%').unwrap_or(after);
            pieces.push(match rest.len() < after.len() {
                true => (format!("{text}%"), None),
                false => (
                    text.into(),
                    Some(Conversion::parse(&mut rest).ok_or(
                        "a `%` takes one of `d u x X o p f e s c %`, and a width of up to 1,000",
                    )?),
                ),
            });
        }
        pieces.push((rest.into(), None));
        Ok(Self(pieces))
    }

    /// The format of `print`: a line of `values` values, with spaces between.
    pub(super) fn of_line(values: usize) -> Self {
        let piece = |at| (if at == 0 { "" } else { " " }.into(), Some(Conversion::default()));
        Self((0..values).map(piece).chain([("\n".into(), None)]).collect())
    }

    pub(super) fn values(&self) -> usize {
        self.0.iter().filter(|(_, conversion)| conversion.is_some()).count()
    }

    /// The control characters of values are escaped, and those of the format are not.
    pub(super) fn apply(&self, values: &[Key]) -> String {
        let mut values = values.iter();
        let piece = |(text, conversion): &(String, Option<Conversion>)| {
            text.clone()
                + &conversion.and_then(|it| Some(it.apply(values.next()?))).unwrap_or_default()
        };
        self.0.iter().map(piece).collect()
    }
}
