//! This task's environment, in which an empty variable counts as unset.

pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}
