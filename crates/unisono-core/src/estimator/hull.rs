//! Convex hulls of constraints, and the exact maximum-margin line between two of them.

/// A constraint: at local time `x`, the offset is at most `y + slack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    /// Local time, in nanoseconds.
    pub x: i64,
    /// The offset as stamped. The estimate uses this alone.
    pub y: i64,
    /// How far the stamps may be wrong. The bound adds it.
    pub slack: i64,
}

/// The rise and run from one point to a later one.
#[derive(Clone, Copy)]
struct Slope(i64, i64);

impl Slope {
    #[inline]
    fn between(left: Point, right: Point) -> Self {
        Self(right.y.saturating_sub(left.y), right.x - left.x)
    }

    #[inline]
    fn is_below(self, other: Self) -> bool {
        i128::from(self.0) * i128::from(other.1) < i128::from(other.0) * i128::from(self.1)
    }
}

/// Whether `middle` lies strictly under the chord from `left` to `right`.
#[inline]
fn is_corner(left: Point, middle: Point, right: Point) -> bool {
    Slope::between(left, middle).is_below(Slope::between(middle, right))
}

/// How many of `corners` are still corners once a later `point` joins them.
#[inline]
fn corners_before(mut corners: &[Point], point: Point) -> usize {
    while let [.., left, middle] = *corners
        && !is_corner(left, middle, point)
    {
        corners = &corners[..corners.len() - 1];
    }
    corners.len()
}

/// The lower convex hull of a set of points, in order of time.
#[derive(Clone, Debug, Default)]
pub struct Hull(Vec<Point>);

impl Hull {
    /// The corners.
    pub fn points(&self) -> &[Point] {
        &self.0
    }

    /// Adds a point, in any order. Points in order of time take constant time.
    #[inline]
    pub fn insert(&mut self, point: Point) {
        if self.0.last().is_some_and(|last| last.x >= point.x) {
            return self.insert_late(point);
        }
        let kept = corners_before(&self.0, point);
        self.0.truncate(kept);
        self.0.push(point);
    }

    #[cold]
    fn insert_late(&mut self, point: Point) {
        let points = &mut self.0;
        let place = points.partition_point(|corner| corner.x < point.x);
        let mut next = place;
        if points[place].x == point.x {
            if points[place].y <= point.y {
                return;
            }
            next += 1;
        } else if place > 0 && !is_corner(points[place - 1], point, points[place]) {
            return;
        }
        while next + 1 < points.len() && !is_corner(point, points[next], points[next + 1]) {
            next += 1;
        }
        points.splice(corners_before(&points[..place], point)..next, [point]);
    }

    /// How far the closest point lies above the line through `(x, y)` with this slope.
    fn clearance(&self, x: i64, y: i64, slope: f64) -> Option<f64> {
        let above = |point: &Point| point.y.saturating_sub(y) as f64 - slope * (point.x - x) as f64;
        self.0.iter().map(above).reduce(f64::min)
    }
}

/// A straight line of offset against local time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    /// The local time at which the offset is `y + rest`.
    pub x: i64,
    /// The large part of the offset, kept apart so that `rest` stays precise.
    pub y: i64,
    /// The small part of the offset.
    pub rest: f64,
    /// The drift, as a ratio.
    pub slope: f64,
}

/// Upper and lower constraints on one offset.
#[derive(Clone, Debug, Default)]
pub struct Corridor {
    /// Points that the offset stays under.
    pub upper: Hull,
    /// Points that the offset stays over, with `y` negated so that one kind of hull serves both.
    pub lower: Hull,
}

impl Corridor {
    /// Forgets every point, and keeps the memory.
    pub fn clear(&mut self) {
        self.upper.0.clear();
        self.lower.0.clear();
    }

    /// Adds the points of `other`.
    pub fn absorb(&mut self, other: &Self) {
        other
            .upper
            .0
            .iter()
            .for_each(|&point| self.upper.insert(point));
        other
            .lower
            .0
            .iter()
            .for_each(|&point| self.lower.insert(point));
    }

    /// The slope of the line with the widest vertical margin, or with the smallest overlap if the
    /// sides cross. There is none unless the two sides overlap in time.
    pub fn best_slope(&self) -> Option<f64> {
        // The margin is concave in the slope. As the slope rises, the upper point of contact moves
        // right and the lower one moves left; the margin peaks where they pass each other.
        let (mut upper, mut lower) = (self.upper.points(), self.lower.points());
        if lower.first()?.x >= upper.last()?.x {
            return None;
        }
        let mut slope = None;
        while lower.last()?.x > upper[0].x {
            let by_upper = upper
                .first_chunk()
                .map(|&[left, right]| Slope::between(left, right));
            let by_lower = lower.last_chunk().map(|&[left, right]| {
                let Slope(rise, run) = Slope::between(left, right);
                Slope(rise.saturating_neg(), run)
            });
            if by_upper.is_some_and(|up| by_lower.is_none_or(|low| up.is_below(low))) {
                (slope, upper) = (by_upper, &upper[1..]);
            } else {
                (slope, lower) = (by_lower, &lower[..lower.len() - 1]);
            }
        }
        slope.map(|Slope(rise, run)| rise as f64 / run as f64)
    }

    /// The room between `line` and the closest point above it, and the same below.
    pub fn room(&self, line: &Line) -> Option<(f64, f64)> {
        let above = self.upper.clearance(line.x, line.y, line.slope)?;
        let below = self
            .lower
            .clearance(line.x, line.y.saturating_neg(), -line.slope)?;
        Some((above - line.rest, below + line.rest))
    }

    /// `line`, moved up or down to the middle of the corridor.
    pub fn center(&self, line: Line) -> Option<Line> {
        let (above, below) = self.room(&line)?;
        Some(Line {
            rest: line.rest + (above - below) / 2.0,
            ..line
        })
    }
}
