//! What `top` has heard, and what its user has chosen to see.

use std::collections::HashMap;

use anyhow::Result;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unisono_core::telemetry::Telemetry;

use super::trend::Trend;
use crate::digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Layout,
    Worst,
    Drift,
    Name,
}

/// The rows of a table that are on the screen.
#[derive(Debug, Default)]
pub struct Window {
    pub first: usize,
    pub height: usize,
}

#[derive(Debug, Default)]
pub struct Trends {
    pub bound: Trend,
    pub drift: Trend,
}

#[derive(Debug)]
pub struct Session {
    /// The last answer. An error replaces it, so that old figures never pass for current ones.
    pub answer: Result<Telemetry>,
    pub trends: HashMap<String, Trends>,
    pub order: Order,
    pub filter: String,
    pub is_typing: bool,
    pub is_on_links: bool,
    pub is_over: bool,
    pub has_color: bool,
    pub hosts: Window,
    pub links: Window,
}

impl Session {
    pub fn new(has_color: bool) -> Self {
        Self {
            answer: Ok(Telemetry::default()),
            trends: HashMap::new(),
            order: Order::Layout,
            filter: String::new(),
            is_typing: false,
            is_on_links: false,
            is_over: false,
            has_color,
            hosts: Window::default(),
            links: Window::default(),
        }
    }

    pub fn take(&mut self, answer: Result<Telemetry>) {
        if let Ok(telemetry) = &answer {
            let mut earlier = std::mem::take(&mut self.trends);
            for host in &telemetry.hosts {
                let mut trends = earlier.remove(&host.name).unwrap_or_default();
                trends.bound.push(digest::bound(host).map(|ns| ns as f64));
                trends.drift.push(digest::drift(host));
                self.trends.insert(host.name.clone(), trends);
            }
        } else {
            for trends in self.trends.values_mut() {
                trends.bound.push(None);
                trends.drift.push(None);
            }
        }
        self.answer = answer;
    }

    pub fn shows(&self, name: &str) -> bool {
        self.filter.is_empty() || name.to_lowercase().contains(&self.filter)
    }

    pub fn press(&mut self, key: KeyEvent) {
        let window = match self.is_on_links {
            true => &mut self.links,
            false => &mut self.hosts,
        };
        // Drawing pulls a window back from past the end.
        let Window { first, height } = window;
        match key.code {
            KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.is_over = letter == 'c';
            }
            KeyCode::Char(letter) if self.is_typing => {
                self.filter.extend(letter.to_lowercase());
                (self.hosts.first, self.links.first) = (0, 0);
            }
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.is_typing, self.filter) = (false, String::new()),
            KeyCode::Char('/') => (self.is_typing, self.filter) = (true, String::new()),
            KeyCode::Char('q') => self.is_over = true,
            KeyCode::Char('s') => {
                self.hosts.first = 0;
                self.order = match self.order {
                    Order::Layout => Order::Worst,
                    Order::Worst => Order::Drift,
                    Order::Drift => Order::Name,
                    Order::Name => Order::Layout,
                };
            }
            KeyCode::Tab | KeyCode::BackTab => self.is_on_links ^= true,
            KeyCode::Up | KeyCode::Char('k') => *first = first.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => *first = first.saturating_add(1),
            KeyCode::PageUp => *first = first.saturating_sub(*height),
            KeyCode::PageDown | KeyCode::Char(' ') => *first = first.saturating_add(*height),
            KeyCode::Home | KeyCode::Char('g') => *first = 0,
            KeyCode::End | KeyCode::Char('G') => *first = usize::MAX,
            _ => {}
        }
    }
}
