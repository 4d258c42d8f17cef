//! When a rank's steps begin, given that its CPU may run far ahead of its GPU.
//!
//! A step begins once the CPU has begun it and the GPU has ended the earlier ones. Its own range on
//! the GPU does not say that: it leaves out a stall before the first kernel, and the kernels of inner ranges.

use std::collections::{HashMap, HashSet};

use super::work::{Place, Work, hash};

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub number: i64,
    pub start_ns: i64,
}

/// The ranges that a program marked. One on the GPU has the key of the one on the CPU that launched its kernels.
#[derive(Debug, Default)]
pub struct Ranges {
    steps: Vec<Step>,
    starts_ns: HashMap<u64, i64>,
    on_gpu: Vec<(u64, [i64; 2])>,
}

impl Ranges {
    pub fn len(&self) -> usize {
        self.steps.len().max(self.starts_ns.len()) + self.on_gpu.len()
    }

    #[inline]
    pub fn note(&mut self, work: &Work) {
        let start_ns = work.times[0];
        let key = match (work.step(), work.place) {
            (Some(number), _) => {
                self.steps.push(Step { number, start_ns });
                Some(hash(number))
            }
            (None, Place::CpuRange | Place::GpuRange) => (work.argument)("External id").map(hash),
            _ => None,
        };
        match key {
            Some(key) if work.place == Place::GpuRange => self.on_gpu.push((key, work.times)),
            Some(key) => _ = self.starts_ns.insert(key, start_ns),
            None => {}
        }
    }

    /// In the order of time. Leaves out the ranges whose starts are not real.
    pub fn into_steps(self, is_real: impl Fn(i64) -> bool) -> Vec<Step> {
        let mut steps = self.steps;
        steps.retain(|it| is_real(it.start_ns));
        steps.sort_by_key(|it| it.start_ns);
        // The CPU's range comes first, and then one for each stream of the GPU.
        let mut seen = HashSet::new();
        steps.retain(|it| seen.insert(it.number));

        let mut on_gpu = vec![[i64::MAX, i64::MIN]; steps.len()];
        for (key, [start_ns, end_ns]) in self.on_gpu.into_iter().filter(|it| is_real(it.1[0])) {
            let begun = |&ns: &i64| steps.partition_point(|it| it.start_ns <= ns);
            let at = self.starts_ns.get(&key).map(begun);
            if let Some(at) = at.and_then(|it| it.checked_sub(1)) {
                on_gpu[at] = [on_gpu[at][0].min(start_ns), on_gpu[at][1].max(end_ns)];
            }
        }
        // Streams overlap, so a step's first kernel may come before the last one of the step before.
        let mut idle_ns = i64::MIN;
        for (step, [first_ns, last_ns]) in steps.iter_mut().zip(on_gpu) {
            step.start_ns = step.start_ns.max(idle_ns.min(first_ns));
            idle_ns = idle_ns.max(last_ns);
        }
        steps.sort_by_key(|it| it.start_ns);
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name, an identifier, the times on the CPU, and those on the GPU.
    type Range<'a> = (&'a str, &'a str, [i64; 2], Option<[i64; 2]>);

    fn starts(all: &[Range]) -> Vec<i64> {
        let mut ranges = Ranges::default();
        for &(name, id, on_cpu, on_gpu) in all {
            for (place, times) in [(Place::GpuRange, on_gpu), (Place::CpuRange, Some(on_cpu))] {
                let Some(times) = times else { continue };
                ranges.note(&Work {
                    name: name.as_bytes(),
                    place,
                    times,
                    process: 0,
                    lane: b"7",
                    argument: &|key| (key == "External id").then_some(id.as_bytes()),
                });
            }
        }
        Vec::from_iter(ranges.into_steps(|_| true).iter().map(|it| it.start_ns))
    }

    #[test]
    fn a_stall_before_the_first_kernel_is_in_the_step() {
        let all = [
            ("ProfilerStep#1", "1", [0, 100], Some([5, 95])),
            ("ProfilerStep#2", "2", [100, 600], Some([505, 595])),
        ];
        assert_eq!(starts(&all), [0, 100]);
    }

    #[test]
    fn inner_ranges_show_how_far_the_gpu_lags() {
        let all = [
            ("ProfilerStep#1", "1", [0, 10], Some([5, 6])),
            ("train", "2", [2, 8], Some([6, 100])),
            ("ProfilerStep#2", "3", [10, 20], Some([199, 200])),
            ("train", "4", [12, 18], Some([101, 199])),
            ("ProfilerStep#3", "5", [20, 30], None),
            ("train", "6", [22, 28], Some([190, 300])),
        ];
        assert_eq!(starts(&all), [0, 100, 190]);
    }
}
