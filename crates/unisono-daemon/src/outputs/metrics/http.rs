//! As much HTTP as a scraper needs: one request to a connection.

use std::time::Duration;

use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

use crate::server::Request;

pub const LONGEST_REQUEST: usize = 16 * 1024;
const MOST_HEADERS: usize = 64;
/// How long the probe loop has to answer. At the longest epoch, refreshes are 2.5 s apart.
const TIMEOUT: Duration = Duration::from_secs(4);

pub fn parse(bytes: &[u8]) -> Request<()> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes);
    let path = request.path.and_then(|path| path.split('?').next());
    let (status, advice) = match parsed {
        Err(_) => ("400 Bad Request", "This port speaks plain HTTP/1.\n"),
        Ok(head) if head.is_partial() && bytes.len() < LONGEST_REQUEST => {
            return Request::Unfinished;
        }
        Ok(head) if head.is_partial() => (
            "431 Request Header Fields Too Large",
            "The limit is 16 KiB.\n",
        ),
        Ok(_) if path != Some("/metrics") => ("404 Not Found", "Ask for /metrics.\n"),
        Ok(_) if request.method != Some("GET") => ("405 Method Not Allowed", ""),
        Ok(_) => return Request::Ask((), TIMEOUT),
    };
    Request::Refused(response(status, advice))
}

pub fn response(status: &str, body: &str) -> Vec<u8> {
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Length: {}\r\nAllow: GET\r\n\
         Cache-Control: no-store\r\nConnection: close\r\n\r\n{body}",
        body.len()
    )
    .into_bytes()
}
