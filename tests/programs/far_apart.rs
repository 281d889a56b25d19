//! Has a traced function at the start, in the middle and at the end of its code, with much padding in each gap.

macro_rules! placed {
    ($($name:ident in $section:literal;)*) => {$(
        #[luge::instrument_sled]
        #[inline(never)]
        #[unsafe(link_section = $section)]
        fn $name(n: u32) -> u32 {
            std::hint::black_box(n) + 1
        }
    )*};
}

// The linker sorts sections with these names.
placed! {
    first in ".text.sorted.1";
    middle in ".text.sorted.3";
    last in ".text.sorted.5";
}

std::arch::global_asm!(
    ".irp place, 2, 4",
    r#".pushsection .text.sorted.\place,"axR",@progbits"#,
    ".zero {} << 20",
    ".popsection",
    ".endr",
    const if cfg!(huge) { 132 } else { 72 },
);

fn main() {
    let functions: [fn(u32) -> u32; 3] = std::hint::black_box([first, middle, last]);
    assert!(functions[2] as usize - functions[0] as usize > 128 << 20);
    assert_eq!((0..300).fold(0, |n, turn| functions[turn % 3](n)), 300);
}
