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

impl SettingError {
    /// The same error, with the name of the table that holds the key.
    pub fn within(self, table: &str) -> Self {
        let key = format!("{table}.{}", self.key);
        Self { key, ..self }
    }
}

/// Checks that the setting called `key` lies in `range`, unless it is optional and not set.
pub fn check<V: PartialOrd + Debug>(
    key: &str,
    value: impl Into<Option<V>>,
    range: RangeInclusive<V>,
) -> Result<(), SettingError> {
    match value.into() {
        Some(value) if !range.contains(&value) => Err(SettingError {
            key: key.to_owned(),
            value: format!("{value:?}"),
            expected: format!("from {:?} to {:?}", range.start(), range.end()),
        }),
        _ => Ok(()),
    }
}

/// Defines a section of a strict settings file, as `key: type = default => range`. The range is
/// optional, and may name earlier keys of the section.
#[macro_export]
macro_rules! section {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[$key_meta:meta])* $key:ident: $type:ty = $default:expr $(=> $range:expr)?,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        $visibility struct $name {
            $($(#[$key_meta])* pub $key: $type,)+
        }

        impl $name {
            /// Names the first key that is outside its range.
            #[allow(unused_variables)]
            pub fn check_ranges(&self) -> Result<(), $crate::section::SettingError> {
                let Self { $($key,)+ } = self.clone();
                $($($crate::section::check(stringify!($key), $key, $range)?;)?)+
                Ok(())
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)+ }
            }
        }
    };
}
