//! The two latest of some times that are of different parties, such as ranks or logs.

/// The latest first, each with its party.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latest(pub [Option<(i64, usize)>; 2]);

impl Latest {
    #[inline]
    pub fn push(&mut self, ns: i64, party: usize) {
        let ([first, second], new) = (self.0, Some((ns, party)));
        self.0 = match first {
            Some((_, own)) if own == party => [first.max(new), second],
            _ => [first.max(new), second.max(first.min(new))],
        };
    }

    pub fn both(self) -> Option<[(i64, usize); 2]> {
        Some([self.0[0]?, self.0[1]?])
    }

    /// The latest time of any other party.
    #[inline]
    pub fn except(self, party: usize) -> Option<i64> {
        Some(self.0.into_iter().flatten().find(|it| it.1 != party)?.0)
    }
}
