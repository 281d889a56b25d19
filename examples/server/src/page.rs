//! HTML.

use std::fmt::Write;

use luge::instrument_sled;

use crate::catalog::Product;

// With `--cfg shop_messages`, a search logs each of its ten results.
#[cfg(shop_messages)]
luge::channel!(PAGES);

/// Far too small and hot to be worth tracing, which the budget finds out.
#[instrument_sled]
fn push_escaped(page: &mut String, letter: char) {
    match letter {
        '<' => page.push_str("&lt;"),
        '>' => page.push_str("&gt;"),
        '&' => page.push_str("&amp;"),
        _ => page.push(letter),
    }
}

#[instrument_sled]
fn push_text(page: &mut String, text: &str) {
    text.chars().for_each(|letter| push_escaped(page, letter));
}

#[instrument_sled]
fn push_product(page: &mut String, Product { item, title, cents, .. }: &Product) {
    #[cfg(shop_messages)]
    luge::log!(PAGES, Debug, "showing item {item} at {cents} cents");
    let _ = write!(page, "<li><a href=\"/order/{item}\">");
    push_text(page, title);
    let _ = writeln!(page, "</a> {}.{:02}", cents / 100, cents % 100);
}

#[instrument_sled]
pub fn results(word: &str, products: &[&Product]) -> String {
    let mut page = String::from("<h1>");
    push_text(&mut page, word);
    page.push_str("</h1><ul>\n");
    products.iter().for_each(|product| push_product(&mut page, product));
    page + "</ul>\n"
}

#[instrument_sled]
pub fn receipt(product: &Product, number: usize) -> String {
    let mut page = format!("<h1>Receipt {number}</h1><ul>\n");
    push_product(&mut page, product);
    page + "</ul>\n"
}
