//! Leaves a failing judge alone for a while, so that an outage does not cost every request its deadline.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// One or two failures are a judge's ordinary bad luck.
const TOLERATED: u32 = 2;
const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Breaker(Mutex<State>);

#[derive(Default)]
struct State {
    failures: u32,
    rest: Duration,
    rests_until: Option<Instant>,
}

impl Breaker {
    pub fn is_open(&self, now: Instant) -> bool {
        self.0.lock().rests_until.is_some_and(|end| now < end)
    }

    /// Whether to ask. After a rest one inquiry may try, and the others keep off until it is known how that went.
    pub fn admits(&self, now: Instant) -> bool {
        let mut state = self.0.lock();
        match state.rests_until {
            Some(end) if now < end => return false,
            Some(_) => {
                state.rest = (state.rest * 2).min(LONGEST_REST);
                state.rests_until = Some(now + state.rest);
            }
            None => {}
        }
        true
    }

    pub fn succeeded(&self) {
        *self.0.lock() = State::default();
    }

    pub fn failed(&self, now: Instant) {
        let mut state = self.0.lock();
        state.failures += 1;
        if state.failures > TOLERATED && state.rests_until.is_none() {
            (state.rest, state.rests_until) = (FIRST_REST, Some(now + FIRST_REST));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_grow_until_a_trial_succeeds() {
        let (breaker, start) = (Breaker::default(), Instant::now());
        for _ in 0..=TOLERATED {
            assert!(breaker.admits(start));
            breaker.failed(start);
        }
        assert!(!breaker.admits(start + FIRST_REST / 2));
        assert!(breaker.admits(start + FIRST_REST));
        assert!(!breaker.admits(start + FIRST_REST * 2));
        assert!(breaker.admits(start + FIRST_REST * 3));
        breaker.succeeded();
        assert!(breaker.admits(start + FIRST_REST * 3));
    }
}
