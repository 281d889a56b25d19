//! A small shop on tokio and hyper. Every so often, an audit stalls its orders.
//!
//! `shop [PORT]` listens on the loopback address, and prints where.

mod catalog;
mod ledger;
mod page;

use std::convert::Infallible;
use std::net::Ipv4Addr;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use luge::instrument_sled;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::catalog::Catalog;
use crate::ledger::Ledger;

const ORDERS_PER_AUDIT: usize = 500;

struct Shop {
    catalog: Catalog,
    ledger: Mutex<Ledger>,
}

#[instrument_sled(args(word))]
fn search(shop: &Shop, word: &str) -> String {
    page::results(word, &shop.catalog.best_matches(word))
}

/// Runs as a task of its own, so that no order need wait for it. But it holds the ledger's lock.
#[instrument_sled]
async fn audit(shop: &Shop) {
    shop.ledger.lock().await.audit();
}

#[instrument_sled(args(item))]
async fn order(shop: &'static Shop, item: usize) -> Option<String> {
    let product = shop.catalog.product(item)?;
    let receipt = shop.ledger.lock().await.append(item, product.cents);
    if receipt.is_multiple_of(ORDERS_PER_AUDIT) {
        tokio::spawn(audit(shop));
    }
    Some(page::receipt(product, receipt))
}

#[instrument_sled(args(path))]
async fn handle(shop: &'static Shop, path: &str) -> Option<String> {
    match path.rsplit_once('/')? {
        ("/search", word) => Some(search(shop, word)),
        ("/order", item) => order(shop, item.parse().ok()?).await,
        _ => None,
    }
}

async fn respond(
    shop: &'static Shop,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let page = handle(shop, request.uri().path()).await;
    let status = if page.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let mut response = Response::new(page.unwrap_or_default().into());
    *response.status_mut() = status;
    Ok(response)
}

async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let shop = Shop { catalog: Catalog::stocked(), ledger: Mutex::new(Ledger::with_history()) };
    let shop: &Shop = Box::leak(Box::new(shop));
    println!("http://{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let service = service_fn(move |request| respond(shop, request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    luge::listen()?;
    let port = std::env::args().nth(1).map_or(Ok(8080), |port| port.parse())?;
    Ok(tokio::spawn(serve(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?)).await??)
}
