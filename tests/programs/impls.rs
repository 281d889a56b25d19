//! Methods whose names differ only in generic arguments. Each is called a different number of times.

use luge as _;

struct Conn<State>(State);
struct Open;
struct Closed;

impl Conn<Open> {
    fn close(&self) {}
}

impl Conn<Closed> {
    fn close(&self) {}
}

impl<State> Conn<State> {
    fn id(&self) {}
}

trait Encode {
    fn encode(&self);
}

impl Encode for Vec<u8> {
    fn encode(&self) {}
}

impl Encode for Vec<String> {
    fn encode(&self) {}
}

impl<T> Encode for Vec<Option<T>> {
    fn encode(&self) {}
}

fn main() {
    Conn(Open).close();
    (0..2).for_each(|_| Conn(Closed).close());
    Conn(Open).id();
    (0..2).for_each(|_| Conn(Closed).id());
    (0..4).for_each(|_| vec![0u8].encode());
    (0..5).for_each(|_| vec![String::new()].encode());
    (0..3).for_each(|_| vec![Some(Open)].encode());
    (0..3).for_each(|_| vec![Some(Closed)].encode());
}
