//! One stretch of a rank's work, from a trace of any format, and what its name says it is.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// A profiler relates a GPU's clock to the CPU's by itself, and may always be this far out.
pub const PROFILER_ERROR_NS: i64 = 100_000;

/// Where work ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Cpu,
    /// A frame of Python's stack.
    Python,
    Kernel,
    /// A range that the program marked.
    CpuRange,
    /// The kernels that such a range launched, but not those of ranges inside it.
    GpuRange,
}

/// How a collective makes ranks wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pattern {
    /// No rank can end it before all have started it.
    Mutual,
    /// All take part, but some may end early: the root of a broadcast, or a rank with an empty share.
    Loose,
    /// NCCL's kernel for sends and receives, in a trace that does not say whether they make an all-to-all.
    Exchange,
    /// A send or a receive.
    Pairwise,
}

/// In the order in which they are looked for in a name.
const KINDS: [(&str, Pattern); 11] = [
    ("allreduce", Pattern::Mutual),
    ("allgather", Pattern::Mutual),
    ("reducescatter", Pattern::Mutual),
    ("alltoall", Pattern::Mutual),
    ("barrier", Pattern::Mutual),
    ("broadcast", Pattern::Loose),
    ("reduce", Pattern::Loose),
    ("gather", Pattern::Loose),
    ("scatter", Pattern::Loose),
    ("sendrecv", Pattern::Exchange),
    ("", Pattern::Pairwise),
];
/// What stands before a step's number in the name of its range.
const STEP_NAMES: [&[u8]; 5] = [
    b"ProfilerStep#",
    b"step ",
    b"step_",
    b"step#",
    b"iteration ",
];

/// A kind of collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub name: &'static str,
    pub pattern: Pattern,
}

pub struct Work<'a> {
    pub name: &'a [u8],
    pub place: Place,
    /// Its start and its end.
    pub times: [i64; 2],
    /// Which of its file's ranks did it.
    pub process: i64,
    /// Its thread or its stream.
    pub lane: &'a [u8],
    /// Looks up what else the profiler recorded of it.
    pub argument: &'a dyn Fn(&str) -> Option<&'a [u8]>,
}

pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl Work<'_> {
    /// Whether it communicates, or queues that.
    #[inline]
    pub fn is_communication(&self) -> bool {
        self.name.starts_with(b"nccl") || self.name.starts_with(b"gloo:")
    }

    /// Whether it lasts as long as the communication does. NCCL's events on the CPU only queue it.
    #[inline]
    pub fn does_the_work(&self) -> bool {
        self.place == Place::Kernel || self.name.starts_with(b"gloo:")
    }

    #[inline]
    pub fn kind(&self) -> Option<Kind> {
        let stated = (self.place == Place::Kernel).then(|| (self.argument)("Collective name"));
        let name = (stated.flatten()).or(self.is_communication().then_some(self.name))?;
        let text = String::from_utf8_lossy(name)
            .to_lowercase()
            .replace(['_', '-'], "");
        let (name, pattern) = KINDS.into_iter().find(|it| text.contains(it.0))?;
        let is_uneven = name == "alltoall"
            && (text.contains("alltoallv")
                || (self.argument)("In split size").is_some_and(|it| it != b"[]"));
        let pattern = if is_uneven { Pattern::Loose } else { pattern };
        Some(Kind { name, pattern })
    }

    /// A hash of its process group, if it names one. The parts of a split group may have one name.
    pub fn group(&self) -> Option<u64> {
        let both = ["Process Group Name", "Process Group Ranks"].map(self.argument);
        both.iter().any(Option::is_some).then(|| hash(both))
    }

    /// A hash that is the same for one collective on all ranks. Counting a rank's kernels would not
    /// do: profiling starts at a different one on each.
    pub fn identity(&self, kind: Kind) -> Option<u64> {
        let sequence = (self.argument)("Seq");
        let group = match (self.argument)("Comms Id").filter(|id| *id != b"0") {
            Some(id) => (true, id),
            None => (
                false,
                sequence.and_then(|_| (self.argument)("Process Group Name"))?,
            ),
        };
        Some(hash((
            kind.name,
            group,
            (self.argument)("Process Group Ranks"),
            sequence,
        )))
    }

    /// The step's number, if it is the range of one.
    #[inline]
    pub fn step(&self) -> Option<i64> {
        if !self.name.last()?.is_ascii_digit() || self.place == Place::Kernel {
            return None;
        }
        let number = STEP_NAMES.iter().find_map(|it| {
            let (start, rest) = self.name.split_at_checked(it.len())?;
            start.eq_ignore_ascii_case(it).then_some(rest)
        });
        str::from_utf8(number?).ok()?.parse().ok()
    }
}
