// Follows the generated functions. Prints milliseconds: first start, later start, and stop.
fn main() {
    let call_all = || std::hint::black_box(ALL).iter().fold(3, |x, function| function(x));
    let cycle = || {
        call_all();
        let began = std::time::Instant::now();
        let recording = luge::Recording::builder().flight().unwrap();
        let start = began.elapsed();
        call_all();
        let began = std::time::Instant::now();
        assert_eq!(recording.stop().unwrap().calls(), ALL.len() as u64);
        [start, began.elapsed()].map(|it| it.as_secs_f64() * 1e3)
    };
    let [first, _] = cycle();
    let [again, stop] = cycle();
    println!("{first} {again} {stop}");
}
