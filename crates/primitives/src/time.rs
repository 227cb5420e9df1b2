//! Moments and durations. Their arithmetic saturates, because files and traced programs choose
//! their own times: the duration from a moment to an earlier one is zero, and nothing overflows.

use core::iter::Sum;
use core::ops::{Add, AddAssign, Div, Mul, Rem, Sub, SubAssign};
use core::time::Duration;

number! {
    /// A moment, in nanoseconds on the recording's clock. For a live one that is CLOCK_BOOTTIME.
    Time(u64)
}

number! {
    /// A duration in nanoseconds. It is half the size of a [`Duration`], and a trace holds many.
    Nanos(u64)
}

impl Time {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub const fn abs_diff(self, other: Self) -> Nanos {
        Nanos(self.0.abs_diff(other.0))
    }

    /// `None` if `earlier` is not.
    pub fn checked_since(self, earlier: Self) -> Option<Nanos> {
        self.0.checked_sub(earlier.0).map(Nanos)
    }

    pub const fn midpoint(self, other: Self) -> Self {
        Self(self.0.midpoint(other.0))
    }

    /// Negative if `other` is the later one.
    pub const fn signed_diff(self, other: Self) -> i64 {
        self.0.wrapping_sub(other.0) as i64
    }

    /// The same moment on a clock that is `offset` nanoseconds ahead.
    pub const fn shifted(self, offset: i64) -> Self {
        Self(self.0.saturating_add_signed(offset))
    }
}

impl Nanos {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);
    pub const SECOND: Self = Self::secs(1);

    pub const fn micros(count: u64) -> Self {
        Self(count.saturating_mul(1_000))
    }

    pub const fn millis(count: u64) -> Self {
        Self(count.saturating_mul(1_000_000))
    }

    pub const fn secs(count: u64) -> Self {
        Self(count.saturating_mul(1_000_000_000))
    }

    /// The time between events that come so many times a second, unless they never do.
    pub fn period(hz: u64) -> Option<Self> {
        Self::SECOND.checked_div(hz)
    }

    pub fn checked_div(self, parts: u64) -> Option<Self> {
        self.0.checked_div(parts).map(Self)
    }

    pub const fn abs_diff(self, other: Self) -> Self {
        Self(self.0.abs_diff(other.0))
    }

    /// Whole ones.
    pub const fn as_micros(self) -> u64 {
        self.0 / 1000
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    pub fn as_ms(self) -> f64 {
        self.as_f64() / 1e6
    }

    pub fn as_secs(self) -> f64 {
        self.as_f64() / 1e9
    }

    /// The share of it that `part` is of `whole`, without overflow. A `whole` of zero counts as 1 ns.
    pub fn share(self, part: Self, whole: Self) -> Self {
        let share = u128::from(self.0) * u128::from(part.0) / u128::from(whole.0.max(1));
        Self(share.try_into().unwrap_or(u64::MAX))
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident($left:ty, $right:ty) -> $result:ident by $inner:ident;)*) => {$(
        impl $trait<$right> for $left {
            type Output = $result;

            #[inline]
            fn $method(self, other: $right) -> $result {
                $result(self.0.$inner(other.0))
            }
        }
    )*};
}

operators! {
    Sub::sub(Time, Time) -> Nanos by saturating_sub;
    Add::add(Time, Nanos) -> Time by saturating_add;
    Sub::sub(Time, Nanos) -> Time by saturating_sub;
    Add::add(Nanos, Nanos) -> Nanos by saturating_add;
    Sub::sub(Nanos, Nanos) -> Nanos by saturating_sub;
    Rem::rem(Nanos, Nanos) -> Nanos by rem;
}

impl AddAssign<Nanos> for Time {
    #[inline]
    fn add_assign(&mut self, other: Nanos) {
        *self = *self + other;
    }
}

impl AddAssign for Nanos {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Nanos {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Mul<u64> for Nanos {
    type Output = Self;

    #[inline]
    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Mul<Nanos> for u64 {
    type Output = Nanos;

    #[inline]
    fn mul(self, ns: Nanos) -> Nanos {
        ns * self
    }
}

impl Div<u64> for Nanos {
    type Output = Self;

    #[inline]
    fn div(self, parts: u64) -> Self {
        Self(self.0 / parts)
    }
}

/// How many whole times the other fits.
impl Div for Nanos {
    type Output = u64;

    #[inline]
    fn div(self, other: Self) -> u64 {
        self.0 / other.0
    }
}

impl<T: core::borrow::Borrow<Self>> Sum<T> for Nanos {
    fn sum<I: Iterator<Item = T>>(terms: I) -> Self {
        terms.fold(Self::ZERO, |sum, term| sum + *term.borrow())
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Nanos> for Duration {
    fn from(ns: Nanos) -> Self {
        Self::from_nanos(ns.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_stops_at_the_ends_of_the_clock() {
        assert_eq!([Time(7) - Time(5), Time(5) - Time(7)], [2, 0].map(Nanos));
        assert_eq!([Time(5) - Nanos(7), Time(5).shifted(-7)], [Time(0); 2]);
        assert_eq!(Time(5) + Nanos::MAX, Time::MAX);
        assert_eq!([Nanos::MAX, Nanos(1)].iter().sum::<Nanos>(), Nanos::MAX);
        assert_eq!(Nanos::from(Duration::MAX), Nanos::secs(1 << 40) * 2);
        let hour = Nanos::secs(3600);
        assert_eq!(hour.share(hour / 4, hour), Nanos::secs(900));
    }
}
