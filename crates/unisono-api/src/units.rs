//! Durations as people type and read them.

/// Parses a duration such as `250ms` or `-3us` into nanoseconds. The limit is a year.
pub fn parse_signed_duration(text: &str) -> Result<i64, String> {
    const YEAR_NS: i64 = 366 * 86_400 * 1_000_000_000;
    let text = text.trim();
    let (sign, size) = text
        .strip_prefix('-')
        .map_or((1, text.trim_start_matches('+')), |size| (-1, size));
    let size = humantime::parse_duration(size).map_err(|error| error.to_string())?;
    match unisono_core::time::nanos(size) {
        nanos @ ..=YEAR_NS => Ok(sign * nanos),
        _ => Err("the limit is a year".into()),
    }
}

/// Parses the rate of a skew, in parts per million.
pub fn parse_ppm(text: &str) -> Result<f64, String> {
    const LARGEST_SKEW_PPM: f64 = 2000.0;
    match text.trim().parse::<f64>() {
        Ok(ppm) if ppm.abs() <= LARGEST_SKEW_PPM => Ok(ppm),
        _ => Err(format!(
            "give a number from -{LARGEST_SKEW_PPM} to {LARGEST_SKEW_PPM}"
        )),
    }
}

/// [`duration`] for whole nanoseconds.
pub fn span(nanos: i64) -> String {
    duration(nanos as f64)
}

/// Nanoseconds in the unit that suits them, to three figures.
pub fn duration(nanos: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let Some((scale, unit)) = units
        .into_iter()
        .find(|(scale, _)| nanos.abs() >= scale * 0.9995)
    else {
        let decimals = usize::from(nanos.abs() < 9.95 && nanos.fract() != 0.0);
        return format!("{nanos:.decimals$} ns");
    };
    let value = nanos / scale;
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signed_durations_parse_and_print() {
        assert_eq!(
            ["-3ms", "+1s 5ns", "0s"].map(|text| parse_signed_duration(text).unwrap()),
            [-3_000_000, 1_000_000_005, 0]
        );
        assert!(
            ["3", "--3ms", "2years", ""]
                .iter()
                .all(|text| parse_signed_duration(text).is_err())
        );
        assert_eq!(
            [7.0, 1.26, -1520.0, 999_700.0, 37e9].map(duration),
            ["7 ns", "1.3 ns", "-1.52 µs", "1.00 ms", "37.0 s"]
        );
    }
}
