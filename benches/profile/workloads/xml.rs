//! Parses a document of orders with roxmltree, and walks it. The argument is the number of rounds.

use std::fmt::Write;

fn document() -> String {
    let mut text = String::from("<orders xmlns:x=\"urn:extra\">");
    for order in 0..2000 {
        write!(text, "<order id=\"{order}\" x:rush=\"{}\"><!-- no. {order} -->", order % 2).unwrap();
        for line in 0..order % 7 {
            write!(text, "<line sku=\"s{line}\" count=\"{order}\">Nuts &amp; bolts, size {line}</line>").unwrap();
        }
        text += "<note><![CDATA[<none>]]></note></order>\n";
    }
    text + "</orders>"
}

fn main() {
    let (text, mut tags) = (document(), std::collections::HashMap::new());
    for _ in 0..std::env::args().nth(1).unwrap().parse().unwrap() {
        let document = roxmltree::Document::parse(&text).unwrap();
        for node in document.descendants().filter(|node| node.is_element()) {
            let length = node.attribute("count").map_or(0, str::len) + node.text().map_or(0, str::len);
            tags.insert(node.tag_name().name().to_owned(), length);
        }
    }
    println!("{}", tags.len());
}
