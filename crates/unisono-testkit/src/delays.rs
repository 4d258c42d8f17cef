//! The table that `unisono delays --json` prints.

use std::fmt;

use serde_json::Value;

use crate::eventually;
use crate::host::Host;

#[derive(Debug)]
pub struct Delays(Value);

impl Delays {
    /// Asks `host` until the root has answered it.
    #[track_caller]
    pub fn ask(host: &Host) -> Self {
        eventually("a complete table of delays", || {
            let outcome = host.unisono(&["delays", "--json"]);
            (outcome.code == Some(0)).then(|| Self(outcome.json()))
        })
    }

    /// A figure of the direction between the hosts at two places, if the table has it.
    pub fn get(&self, from: usize, to: usize, key: &str) -> Option<f64> {
        let [from, to] = [from, to].map(|place| Value::from(format!("h{place}")));
        let mut links = self.0["links"].as_array()?.iter();
        links.find(|link| link["from"] == from && link["to"] == to)?[key].as_f64()
    }

    #[track_caller]
    pub fn figure(&self, from: usize, to: usize, key: &str) -> f64 {
        let figure = self.get(from, to, key);
        figure.unwrap_or_else(|| panic!("no {key} from h{from} to h{to}: {self}"))
    }
}

impl fmt::Display for Delays {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0["links"].fmt(out)
    }
}
