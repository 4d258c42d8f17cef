//! What all pages share. They have no script, and fetch nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use unisono_output::{Kind, head};

/// Recognizes an earlier report, which a new one may replace.
pub const REPORT: Kind = Kind {
    name: "a report of unisono",
    matches: |file| {
        let head = head(file);
        head.starts_with(DOCTYPE.0) && head.contains("<meta name=\"generator\" content=\"unisono ")
    },
    may_stream: true,
};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="generator" content={ "unisono " (env!("CARGO_PKG_VERSION")) };
                title { "unisono: " (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "unisono " span.quiet { (title) } }
                (body)
            }
        }
    };
    page.into_string()
}
