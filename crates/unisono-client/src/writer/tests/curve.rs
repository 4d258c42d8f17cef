//! The estimate never decreases, the bound holds the truth, and the curve follows the fit.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::*;

/// A reader that watches all the time, also while the writer is stalled.
struct Reader<'a> {
    page: &'a Page,
    oscillator: Oscillator,
    random: Rng,
    now: u64,
    last: Option<Time>,
    fits_are_true: bool,
    successes: u64,
}

impl Reader<'_> {
    fn look(&mut self) {
        let Some(time) = read(self.page, self.now) else {
            return;
        };
        if let Some(last) = self.last.filter(|last| last.timeline == time.timeline) {
            assert!(
                last.estimate_ns <= time.estimate_ns,
                "{last:?} then {time:?}"
            );
        }
        if self.fits_are_true {
            self.oscillator.assert_inside(&time, self.now);
        }
        self.last = Some(time);
        self.successes += 1;
    }

    /// Lets time pass, and looks at its first and last ticks, and at those beside each knot.
    fn pass(&mut self, ticks: u64) {
        let end = self.now + ticks;
        let record = self
            .page
            .slots
            .try_read(|slot| Some((Record::load(slot, 0), 0)))
            .unwrap();
        let mut knots = [
            record.curve.slew.start,
            record.curve.tail.start,
            record.fit.base + record.fit.expires,
        ];
        knots.sort_unstable();
        self.look();
        for ticks in knots
            .into_iter()
            .flat_map(|knot| [knot.saturating_sub(1), knot])
            .chain([end])
        {
            if (self.now..=end).contains(&ticks) {
                self.now = ticks;
                self.look();
            }
        }
    }

    fn pass_up_to(&mut self, ms: u64) {
        let ticks = any_scale(&mut self.random, self.oscillator.ms(ms));
        self.pass(ticks);
    }

    /// The writer reads the counter, and may then stall for longer than a record lives, or die.
    fn lend_counter(&mut self) -> u64 {
        self.look();
        let reading = self.now;
        match self.random.u8(..20) {
            0 => resume_unwind(Box::new(())),
            1..=6 => self.pass_up_to(100_000),
            7..=9 => self.pass(self.oscillator.ms(self.random.clone().u64(..70_000))),
            _ => self.pass_up_to(1),
        }
        reading
    }

    fn random_fit(&mut self) -> Fit {
        let (oscillator, random) = (self.oscillator, &mut self.random);
        let (error_ns, error_ppb) = (
            any_scale(random, 1_000_000) as i64,
            any_scale(random, 200_000),
        );
        let mut fit = oscillator.fit(
            self.now - oscillator.ticks(random.u64(..200_000)),
            error_ns,
            error_ppb,
        );
        fit.estimate.ns += random.i64(-error_ns..=error_ns);
        fit.estimate.slope = random.u64(fit.earliest.slope..=fit.latest.slope);
        if random.u8(..4) == 0 {
            fit.horizon = any_scale(random, oscillator.ms(2000));
            fit.expires = any_scale(random, oscillator.ms(100_000));
        }
        if !self.fits_are_true && random.u8(..10) == 0 {
            let step = any_scale(random, 1_000_000_000) as i64 * if random.bool() { 1 } else { -1 };
            shift(&mut fit, step);
        }
        fit
    }
}

fn shift(fit: &mut Fit, ns: i64) {
    for line in [&mut fit.earliest, &mut fit.estimate, &mut fit.latest] {
        line.ns += ns;
    }
}

#[test]
fn the_promise_holds_through_stalls_deaths_and_withdrawals() {
    for seed in 0..400 {
        let file = new_page();
        let page = file.page();
        let mut random = Rng::with_seed(seed);
        let oscillator = Oscillator::random(&mut random);
        let (now, fits_are_true) = (oscillator.ms(1000), seed % 2 == 0);
        let mut reader = Reader {
            page,
            oscillator,
            random: random.fork(),
            now,
            last: None,
            fits_are_true,
            successes: 0,
        };
        let (mut publisher, mut timeline) = (start(page, now), 1);
        for _ in 0..1000 {
            timeline += u64::from(random.u16(..300) == 0);
            let next = Publication {
                timeline,
                ..publication(reader.random_fit())
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| match random.u8(..30) {
                0 => publisher.withdraw(page, &mut || reader.lend_counter()),
                _ => publisher.publish(page, &next, &mut || reader.lend_counter()),
            }));
            match outcome {
                Err(death) if death.is::<()>() => publisher = start(page, reader.now),
                Err(failure) => resume_unwind(failure),
                Ok(()) => {}
            }
            match random.u8(..10) {
                0 => reader.pass_up_to(100_000),
                1..=3 => reader.pass_up_to(300),
                _ => reader.pass(oscillator.ms(125)),
            }
        }
        assert!(
            reader.successes > 2000,
            "seed {seed}: only {} reads",
            reader.successes
        );
    }
}

/// Publishes `fit` about every 125 ms, and returns the estimate's distance from the truth after `settle` rounds.
fn errors(seed: u64, settle: usize, fit: impl Fn(Oscillator, u64, usize) -> Fit) -> Vec<f64> {
    let file = new_page();
    let mut random = Rng::with_seed(seed);
    let oscillator = Oscillator::random(&mut random);
    let mut now = oscillator.ms(1000);
    let mut publisher = start(file.page(), now);
    let mut errors = Vec::new();
    for round in 0..settle + 1000 {
        let next = publication(fit(oscillator, now - oscillator.ticks(100_000), round));
        publisher.publish(file.page(), &next, &mut || now);
        let period = random.u64(oscillator.ms(123)..oscillator.ms(127));
        let ticks = now + random.u64(..period);
        let time = read(file.page(), ticks).expect("a punctual writer leaves no gap");
        if round >= settle {
            let error = (i128::from(time.estimate_ns) << SLOPE_SHIFT) - oscillator.exact(ticks);
            errors.push(error as f64 / (1_u64 << SLOPE_SHIFT) as f64);
        }
        now += period;
    }
    errors
}

#[track_caller]
fn assert_on_track(errors: &[f64]) {
    let worst = errors
        .iter()
        .fold(0.0_f64, |worst, error| worst.max(error.abs()));
    let mean = errors.iter().sum::<f64>() / errors.len() as f64;
    // Knots are whole nanoseconds, so a fit that never varies can round the same way every time.
    assert!(
        worst <= 2.0 && mean.abs() <= 0.55,
        "worst {worst}, mean {mean}"
    );
}

#[test]
fn the_curve_tracks_a_steady_estimate_without_bias() {
    for seed in 0..20 {
        assert_on_track(&errors(seed, 0, |oscillator, base, _| {
            oscillator.fit(base, 2000, 2000)
        }));
        // A root's bound has no width, so its tail is as steep as its estimate.
        assert_on_track(&errors(seed, 0, |oscillator, base, _| {
            oscillator.fit(base, 0, 0)
        }));
    }
}

#[test]
fn the_curve_recovers_from_a_tail_that_is_too_steep() {
    for seed in 0..20 {
        assert_on_track(&errors(seed, 8, |oscillator, base, round| {
            let mut fit = oscillator.fit(base, 2000, 0);
            if round < 4 {
                for line in [&mut fit.earliest, &mut fit.estimate, &mut fit.latest] {
                    line.slope += oscillator.ppb(20_000);
                }
            }
            fit
        }));
    }
}

#[test]
fn reads_go_on_while_the_curve_comes_back_from_the_far_side_of_a_wide_bound() {
    for seed in 0..20 {
        assert_on_track(&errors(seed, 16, |oscillator, base, round| {
            let mut fit = oscillator.fit(base, if round < 4 { 10_000_000 } else { 2000 }, 2000);
            fit.estimate.ns += if round < 4 { 10_000_000 } else { 0 };
            fit
        }));
    }
}

#[test]
fn a_dead_writers_estimate_stays_inside_its_bound() {
    let file = new_page();
    let oscillator = Oscillator::random(&mut Rng::with_seed(3));
    let mut publisher = start(file.page(), 0);
    let mut fit = Fit::default();
    for round in 0..10 {
        fit = oscillator.fit(oscillator.ms(125 * round), 2000, 2000);
        publisher.publish(file.page(), &publication(fit), &mut || fit.base);
    }
    for age in (0..fit.expires).step_by(oscillator.ms(50) as usize) {
        let time = read(file.page(), fit.base + age).unwrap();
        assert_eq!(
            (time.earliest_ns, time.latest_ns),
            (fit.earliest_at(age), fit.latest_at(age))
        );
    }
    assert!(read(file.page(), fit.base + fit.expires - 1).is_some());
    assert_eq!(read(file.page(), fit.base + fit.expires), None);
}

#[test]
fn a_broken_clock_jumps_up_but_waits_to_come_down() {
    let file = new_page();
    let oscillator = Oscillator::random(&mut Rng::with_seed(4));
    let mut publisher = start(file.page(), 0);
    let mut error_after = |ms, offset_ns| {
        let now = oscillator.ms(ms);
        let mut fit = oscillator.fit(now, 2000, 2000);
        shift(&mut fit, offset_ns);
        publisher.publish(file.page(), &publication(fit), &mut || now);
        read(file.page(), now).map(|time| time.estimate_ns - fit.estimate.ns)
    };
    assert_eq!(error_after(0, 0), Some(0));
    assert_eq!(error_after(125, 300_000_000), Some(0));
    assert_eq!(error_after(250, 0), None);
    assert_eq!(error_after(549, 0), None);
    assert_eq!(error_after(551, 0), Some(0));
}

#[test]
fn a_malformed_fit_withdraws() {
    let oscillator = Oscillator::random(&mut Rng::with_seed(5));
    let flaws: [fn(&mut Fit); 5] = [
        |fit| fit.base += 1,
        |fit| fit.earliest.ns = fit.latest.ns + 1,
        |fit| fit.estimate.slope = 0,
        |fit| fit.tail_growth = u64::MAX,
        |fit| fit.latest.ns = i64::MAX,
    ];
    for flaw in flaws {
        let file = new_page();
        let mut publisher = start(file.page(), 0);
        let mut fit = Fit {
            horizon: u64::MAX,
            expires: u64::MAX,
            ..oscillator.fit(1000, 2000, 2000)
        };
        publisher.publish(file.page(), &publication(fit), &mut || 1000);
        oscillator.assert_inside(&read(file.page(), 2000).unwrap(), 2000);
        // Too old for the fast path's arithmetic.
        let late = 1000 + (1 << SLOPE_SHIFT);
        oscillator.assert_inside(&read(file.page(), late).unwrap(), late);
        flaw(&mut fit);
        publisher.publish(file.page(), &publication(fit), &mut || 1000);
        assert_eq!(read(file.page(), 2000), None);
    }
}
