//! Decides what is served. The page has the last word, and every other output follows it.

#[cfg(test)]
mod tests;

use itertools::Itertools;
use unisono_client::writer::{
    AdapterFit, DeviceFit, PageWriter, Publication, SystemSample, UtcFit,
};
use unisono_core::settings::{HoldoverSettings, Settings};
use unisono_core::time::{Adapter, Cpu, SECOND, Time, Utc, nanos};
use unisono_core::{NoUtc, Promise, State, View};
use unisono_net::clock::HostClock;

use crate::fit::{PUBLICATION_LEAD, fit};
use crate::ports::AdapterScale;

/// What the page serves, or why it serves nothing new.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Served {
    Time(View),
    /// Nothing has been published yet, so what the last daemon left still stands.
    NotYet,
    /// The promise has expired, or the counter has broken.
    Withdrawn,
    /// The page did not take this view, since its readers may have seen a later time.
    Refused(View),
}

/// What readers get until the node's next refresh.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub served: Served,
    /// With [`NoUtc::Waiting`], what the last daemon left still stands.
    pub utc: Result<Promise<Cpu, Utc>, NoUtc>,
    /// The state that is shown.
    pub state: State,
    /// Whether reads fail although the node has time.
    pub is_withheld: bool,
}

impl Decision {
    pub const STARTING: Self = Self {
        served: Served::NotYet,
        utc: Err(NoUtc::Waiting),
        state: State::Starting,
        is_withheld: false,
    };

    /// The state at a later moment, since a promise may expire between two decisions.
    pub fn state_at(&self, now: Time<Cpu>, holdover: &HoldoverSettings) -> State {
        match self.served {
            Served::Time(view) => view.cpu.state(now, holdover),
            _ => self.state,
        }
    }
}

/// An adapter's counter, and the time on that.
pub type OnAdapter<'a> = (AdapterScale<'a>, Option<Promise<Adapter>>);

/// All that a decision rests on.
pub struct Inputs<'a> {
    pub view: Option<View>,
    pub utc: Result<Promise<Cpu, Utc>, NoUtc>,
    pub system: SystemSample,
    pub adapters: &'a [Option<OnAdapter<'a>>],
    pub clock: &'a HostClock,
    pub settings: &'a Settings,
}

/// The page's only writer.
#[derive(Debug)]
pub struct Publisher {
    page: PageWriter,
    not_before: Time<Cpu>,
}

impl Publisher {
    /// `inherits` says whether this daemon carries on the time of the last one.
    pub fn new(page: PageWriter, inherits: bool, settings: &Settings, now: Time<Cpu>) -> Self {
        // Readers may still have an earlier page open, and time must not go back when they move to
        // this one. They notice within two slices. Their last estimate may have been ahead by the
        // widest interval, and ours behind by as much. Every first start waits too, so that part is
        // limited to a second.
        let widest = 2 * nanos(settings.holdover.max_bound);
        let wait = 2 * settings.estimator.slice() + (2 * widest).min(SECOND);
        let not_before = if inherits && !page.is_new() {
            now
        } else {
            now + wait
        };
        Self { page, not_before }
    }

    pub fn page_is_deleted(&self) -> bool {
        self.page.is_deleted()
    }

    /// Offers the node's time to the page, and says what readers now get.
    pub fn decide(&mut self, inputs: Inputs<'_>) -> Decision {
        let Some(view) = inputs.view else {
            return Decision::STARTING;
        };
        let served = if inputs.clock.now() < self.not_before {
            Served::NotYet
        } else if let Some(publication) = publication(&view, &inputs) {
            self.page.publish(&publication);
            match self.page.is_serving() {
                true => Served::Time(view),
                false => Served::Refused(view),
            }
        } else {
            self.withdraw().served
        };
        let believed = view
            .cpu
            .state(inputs.clock.now(), &inputs.settings.holdover);
        let state = match served {
            Served::Time(_) => believed,
            _ => State::Stale,
        };
        let is_withheld = state != believed;
        Decision {
            served,
            utc: match served {
                Served::Time(_) => inputs.utc,
                _ => Err(NoUtc::Waiting),
            },
            state,
            is_withheld,
        }
    }

    /// Makes reads fail.
    pub fn withdraw(&mut self) -> Decision {
        self.page.withdraw();
        Decision {
            served: Served::Withdrawn,
            utc: Err(NoUtc::Waiting),
            state: State::Stale,
            is_withheld: true,
        }
    }
}

/// Nothing if the promise has expired.
fn publication(view: &View, inputs: &Inputs<'_>) -> Option<Publication> {
    let (holdover, slice) = (&inputs.settings.holdover, inputs.settings.estimator.slice());
    let adapters = || inputs.adapters.iter().flatten();
    let mut fits = adapters().filter_map(|(adapter, promise)| {
        let (scale, mask) = adapter.scale?;
        let fit = fit(promise.as_ref()?, scale, (holdover, slice))?;
        Some(DeviceFit::new(adapter.device, AdapterFit { fit, mask }))
    });
    let devices: [DeviceFit; _] = std::array::from_fn(|_| fits.next().unwrap_or_default());
    // Ticks do not tell whose they are, so only an adapter that is alone needs no name.
    let is_alone = adapters().map(|it| it.0.device).all_equal();
    let scale = inputs.clock.scale_ago(PUBLICATION_LEAD);
    Some(Publication {
        timeline: view.origin.timeline,
        fit: fit(&view.cpu, scale, (holdover, slice))?,
        utc: match inputs.utc {
            Ok(utc) => fit(&utc, scale, (&holdover.for_utc(), slice))
                .map_or(UtcFit::Unknown, UtcFit::Known),
            Err(NoUtc::Waiting) => UtcFit::Unchanged,
            Err(NoUtc::Disputed) => UtcFit::Disputed,
            Err(NoUtc::TooFew | NoUtc::InDoubt) => UtcFit::Unknown,
        },
        adapter: Some(devices[0].adapter).filter(|it| is_alone && it.mask != 0),
        devices,
        system: inputs.system,
    })
}
