//! Which functions of containers get sleds. Those that should are named `yes_`.

macro_rules! large {
    (@ [$($item:tt)*] $row:tt) => { $($item)* { std::hint::black_box([$row, $row, $row, $row, $row, $row, $row, $row, $row, $row, $row, $row, $row, $row, $row, $row]); } };
    ($($item:tt)*) => { large!(@ [$($item)*] [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]); };
}

large!(#[luge::instrument_sled(auto)] fn yes_large());
large!(#[luge::instrument_sled(auto)] #[inline] fn no_inline());
large!(#[luge::instrument_sled(auto)] #[inline(never)] fn yes_never_inlined());

struct Table<const N: usize>;

#[luge::instrument_sled]
impl Table<{ 1 + 1 }> {
    const LIMIT: usize = if true { 8 } else { 9 };

    fn no_tiny() {}

    fn yes_loop(rows: &[[usize; 4]]) -> usize {
        let (mut widest, mut total, mut seen) = (0, 0, Vec::new());
        for row in rows.iter().take(Self::LIMIT) {
            let width = row.iter().map(|cell| cell.to_string().len()).sum();
            widest = usize::max(widest, width);
            total += row.iter().filter(|cell| !seen.contains(*cell)).count();
            seen.extend(row.iter().copied().filter(|cell| cell % 2 == 0));
            seen.sort_unstable_by_key(|cell| usize::MAX - cell);
            seen.truncate(Self::LIMIT.min(rows.len()).max(total));
        }
        widest + total
    }

    // No import brings this name in.
    #[instrument_sled(always)]
    fn yes_forced() {}
}

#[luge::instrument_sled(always)]
mod outer {
    use luge::instrument_sled;
    use luge::instrument_sled as alias;

    pub fn yes_tiny() {}

    #[inline(always)]
    pub fn yes_inline() {}

    pub const fn no_const() {}

    #[unsafe(naked)]
    pub extern "C" fn no_naked() {
        std::arch::naked_asm!("ret")
    }

    #[instrument_sled(never)]
    pub fn no_inhibited() {}

    #[alias(never)]
    pub fn no_aliased() {}

    #[cfg_attr(all(), alias(never))]
    pub fn no_conditional() {}

    #[alias]
    #[instrument_sled]
    #[luge::instrument_sled(name = "containers::yes_innermost")]
    pub fn renamed() {}

    pub mod nested {
        pub fn yes_inherited() {}
    }

    #[alias(never)]
    pub mod quiet {
        pub fn no_quiet() {}

        #[instrument_sled]
        pub fn yes_loud() {}
    }

    #[instrument_sled(min_size = 3)]
    pub mod sized {
        pub fn no_two() -> u8 {
            1 + 2
        }

        pub fn yes_three() -> u8 {
            1 + 2 + 3
        }
    }
}

macro_rules! wrap {
    ($($item:item)*) => {
        #[luge::instrument_sled(always)]
        mod made {
            $($item)*
        }
    };
}

wrap! {
    pub struct Unit;
    pub fn yes_made() -> Unit { Unit }
}

fn main() {
    use outer::*;
    (yes_large(), no_inline(), yes_never_inlined(), made::yes_made());
    (Table::no_tiny(), Table::yes_loop(&[[1; 4]]), Table::yes_forced());
    (yes_tiny(), yes_inline(), no_const(), no_naked(), no_inhibited(), no_aliased());
    (no_conditional(), renamed(), nested::yes_inherited(), quiet::no_quiet(), quiet::yes_loud());
    (sized::no_two(), sized::yes_three());
}
