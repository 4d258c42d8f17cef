//! Decimal numbers as whole nanoseconds. A float would lose the last digits of a date.

/// Larger numbers are refused, so that sums of two cannot overflow. As a date it is in 2116.
pub const LIMIT: u64 = 1 << 62;

/// A time as it was written.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    pub ns: i64,
    /// One unit of its last digit, and at least one.
    pub digit_ns: i64,
}

/// The number in `text` times ten to the `power`, rounded to the nearest integer.
#[inline]
pub fn parse(text: &[u8], power: u32) -> Option<Number> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
    let (whole, rest) = split_digits(text);
    let (fraction, rest) = rest
        .strip_prefix(b".")
        .map_or((&[][..], rest), split_digits);
    let exponent: i16 = match rest {
        [] => 0,
        [b'e' | b'E', digits @ ..] => str::from_utf8(digits).ok()?.parse().ok()?,
        _ => return None,
    };
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    // The digits that stand before the point once it has been moved.
    let Ok(kept) = usize::try_from(whole.len() as i64 + i64::from(exponent) + i64::from(power))
    else {
        return Some(Number { ns: 0, digit_ns: 1 });
    };
    let mut digits = whole.iter().chain(fraction).map(|digit| digit - b'0');
    let mut value: u64 = 0;
    for _ in 0..kept {
        let digit = digits.next().unwrap_or(0);
        value = value.checked_mul(10)?.checked_add(digit.into())?;
    }
    value = value.checked_add(digits.next().is_some_and(|digit| digit >= 5).into())?;
    let zeros = kept.saturating_sub(whole.len() + fraction.len());
    (value < LIMIT).then(|| Number {
        ns: sign * value as i64,
        digit_ns: 10_i64.saturating_pow(zeros as u32),
    })
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Appends `value` over ten to the `power`, with that many decimals.
///
/// # Panics
/// If `power` is more than 18.
pub fn push(out: &mut Vec<u8>, value: i64, power: u32) {
    let mut digits = [b'0'; 19];
    let (mut rest, mut first) = (value.unsigned_abs(), digits.len());
    while rest > 0 {
        first -= 1;
        digits[first] = b'0' + (rest % 10) as u8;
        rest /= 10;
    }
    let point = digits.len() - power as usize;
    if value < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(&digits[first.min(point - 1)..point]);
    if power > 0 {
        out.push(b'.');
        out.extend_from_slice(&digits[point..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_exact_nanosecond() {
        for (text, ns) in [
            ("1712867402348256.123", 1_712_867_402_348_256_123),
            ("1.712867402348256123E+15", 1_712_867_402_348_256_123),
            ("68.0", 68_000),
            ("-0.001", -1),
            ("0.30000000000000004", 300),
            ("2.9995", 3000),
            ("5e-4", 1),
            ("5e-300", 0),
        ] {
            assert_eq!(parse(text.as_bytes(), 3).unwrap().ns, ns, "{text}");
        }
        for text in [
            "",
            "-",
            ".",
            "1e",
            "1e999",
            "nan",
            "1.2.3",
            "9007199254740993",
        ] {
            assert!(parse(text.as_bytes(), 3).is_none(), "{text}");
        }
    }

    #[test]
    fn the_last_digit_is_worth_what_its_place_says() {
        for (text, digit) in [
            ("17", 1000),
            ("17.", 1000),
            ("17.50", 10),
            ("1.75e3", 10_000),
            ("0.00001", 1),
        ] {
            assert_eq!(parse(text.as_bytes(), 3).unwrap().digit_ns, digit, "{text}");
        }
    }

    #[test]
    fn what_is_printed_parses_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let (value, power) = (random.i64(..) >> random.u32(2..64), random.u32(..10));
            let mut text = Vec::new();
            push(&mut text, value, power);
            assert_eq!(parse(&text, power).unwrap().ns, value);
        }
    }
}
