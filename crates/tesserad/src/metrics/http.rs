//! As much HTTP as a scraper needs: one `GET` or `HEAD` a connection, in bounded time and memory.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use httparse::{EMPTY_HEADER, Request, Status};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{sleep, timeout};

use super::Monitor;

/// For each address. One more closes the oldest, so idle clients cannot lock a scraper out.
pub const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
const CONNECTION_TIME: Duration = Duration::from_secs(5);
/// A listener that cannot be served stays readable, so asking again at once would spin.
const BACKOFF: Duration = Duration::from_millis(50);

pub struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn text(status: &'static str, body: impl Into<String>) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: body.into() }
    }
}

pub async fn serve(listener: TcpListener, monitor: Arc<Monitor>) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(BACKOFF).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.pop_front().inspect(JoinHandle::abort);
        }
        let monitor = Arc::clone(&monitor);
        open.push_back(tokio::spawn(async move {
            // A client that has gone, or is too slow, is owed nothing.
            let _ = timeout(CONNECTION_TIME, serve_connection(stream, &monitor)).await;
        }));
        // Lets the oldest close, and the newest speak, before more come.
        yield_now().await;
    }
}

async fn serve_connection(mut stream: TcpStream, monitor: &Monitor) -> io::Result<()> {
    let (mut buffer, mut filled) = (vec![0; MAX_REQUEST_BYTES], 0);
    let request = loop {
        match stream.read(&mut buffer[filled..]).await? {
            0 => return Ok(()),
            bytes => filled += bytes,
        }
        if let Some(request) = parse(&buffer[..filled]) {
            break request;
        }
    };
    let (has_body, Response { status, content_type, body }) = match request {
        Ok((method @ ("GET" | "HEAD"), path)) => (method == "GET", monitor.respond(path).await),
        Ok(_) => (true, Response::text("405 Method Not Allowed", "use GET\n")),
        Err(refusal) => (true, refusal),
    };
    let text = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if has_body { &body } else { "" },
    );
    stream.write_all(text.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with bytes unread would reset the connection, and the response might be lost.
    let mut rest = stream.take(8 * MAX_REQUEST_BYTES as u64);
    while rest.read(&mut buffer).await? > 0 {}
    Ok(())
}

/// The method and the path. `None` if more must come.
fn parse(bytes: &[u8]) -> Option<Result<(&str, &str), Response>> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = Request::new(&mut headers);
    Some(match request.parse(bytes) {
        Ok(Status::Complete(_)) => Ok((request.method?, request.path?.split('?').next()?)),
        Ok(Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => return None,
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(Response::text(
            "431 Request Header Fields Too Large",
            "a request may have 8 KiB and 64 headers\n",
        )),
        Err(_) => Err(Response::text("400 Bad Request", "this port speaks only HTTP/1\n")),
    })
}
