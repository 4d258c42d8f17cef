//! How a section of a settings file is defined, and its values checked.

use std::fmt::Debug;
use std::ops::RangeInclusive;

/// A setting that makes no sense.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}` is {value}, but must be {expected}")]
pub struct SettingError {
    /// The setting, as `section.key`.
    pub key: String,
    /// What it was set to.
    pub value: String,
    /// What it may be.
    pub expected: String,
}

/// Checks that the setting called `key` lies in `range`.
pub fn check<V: PartialOrd + Debug>(
    key: &str,
    value: V,
    range: RangeInclusive<V>,
) -> Result<(), SettingError> {
    if range.contains(&value) {
        return Ok(());
    }
    let expected = format!("from {:?} to {:?}", range.start(), range.end());
    Err(SettingError {
        key: key.to_owned(),
        value: format!("{value:?}"),
        expected,
    })
}

/// Defines a section of a strict settings file, with each key's default beside it.
#[macro_export]
macro_rules! section {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[$key_meta:meta])* $key:ident: $type:ty = $default:expr,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        $visibility struct $name {
            $($(#[$key_meta])* pub $key: $type,)+
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)+ }
            }
        }
    };
}
