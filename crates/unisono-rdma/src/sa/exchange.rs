//! One query: its attempts, their timeouts, and the matching of replies.

use std::time::{Duration, Instant};

use super::wire::{self, Answer, MAD_BYTES, Request};
use super::{Error, TimeCode};

/// How long to wait for the administrator, and how often.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// The wait for each attempt.
    pub timeout: Duration,
    /// The number of attempts, the first included.
    pub attempts: u32,
}

impl RetryPolicy {
    /// No query waits longer in all, though an administrator may announce hours.
    pub const MAX_TOTAL: Duration = Duration::from_secs(4);
    const MIN_TIMEOUT: Duration = Duration::from_millis(250);
    const MAX_ATTEMPTS: u32 = 5;

    /// Allows each attempt twice the announced response time, within 250 ms to 2 s, and makes as
    /// many attempts as fit in [`Self::MAX_TOTAL`], five at most.
    pub fn for_response_time(response_time: TimeCode) -> Self {
        let timeout = (response_time.duration() * 2).clamp(Self::MIN_TIMEOUT, Self::MAX_TOTAL / 2);
        let fitting = (Self::MAX_TOTAL.as_nanos() / timeout.as_nanos()) as u32;
        Self {
            timeout,
            attempts: fitting.min(Self::MAX_ATTEMPTS),
        }
    }
}

impl Default for RetryPolicy {
    /// The most patient policy, used until the response time is known: the kernel discards a
    /// reply that comes after its attempt's timeout.
    fn default() -> Self {
        Self::for_response_time(TimeCode::MAX_FIVE_BITS)
    }
}

pub(super) enum Received {
    Datagram(Vec<u8>),
    /// The kernel gave up on a request and handed it back.
    Unanswered(Vec<u8>),
    Nothing,
}

/// A way to exchange datagrams with the administrator.
pub(super) trait Channel {
    fn administrator_lid(&self) -> u16;
    /// An id that no recent request on this channel has had.
    fn next_transaction(&mut self) -> u32;
    fn send(&mut self, mad: &[u8; MAD_BYTES], timeout: Duration) -> Result<(), Error>;
    /// May return early with [`Received::Nothing`].
    fn receive(&mut self, timeout: Duration) -> Result<Received, Error>;
}

/// Asks until there is an answer other than "busy", or the attempts run out.
pub(super) fn ask(
    channel: &mut impl Channel,
    request: Request,
    RetryPolicy { timeout, attempts }: RetryPolicy,
) -> Result<Answer, Error> {
    let mut failure = Error::Timeout {
        lid: channel.administrator_lid(),
        attempts,
        timeout,
    };
    let mut sent = Vec::new();
    for _ in 0..attempts {
        // The kernel refuses an id that is still in flight, so each attempt has its own.
        let transaction = channel.next_transaction();
        sent.push(transaction);
        channel.send(&request.encode(transaction), timeout)?;
        let deadline = Instant::now() + timeout;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            match channel.receive(left)? {
                Received::Unanswered(mad) if wire::transaction(&mad) == Ok(transaction) => break,
                Received::Datagram(mad)
                    if wire::transaction(&mad).is_ok_and(|id| sent.contains(&id)) =>
                {
                    match wire::decode_reply(&mad).map_err(Error::Malformed)? {
                        // The rest of the timeout is waited out, so as not to add to its load.
                        Answer::Busy => failure = Error::Busy,
                        answer => return Ok(answer),
                    }
                }
                _ => {}
            }
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const POLICY: RetryPolicy = RetryPolicy {
        timeout: Duration::from_millis(100),
        attempts: 3,
    };

    /// Delivers whatever `script` gives for each transaction. They count from 1.
    struct Scripted<F> {
        script: F,
        sent: u32,
        inbox: VecDeque<Received>,
    }

    impl<F: Fn(u32) -> Vec<Received>> Channel for Scripted<F> {
        fn administrator_lid(&self) -> u16 {
            11
        }

        fn next_transaction(&mut self) -> u32 {
            self.sent + 1
        }

        fn send(&mut self, mad: &[u8; MAD_BYTES], _: Duration) -> Result<(), Error> {
            self.sent += 1;
            self.inbox
                .extend((self.script)(wire::transaction(mad).unwrap()));
            Ok(())
        }

        fn receive(&mut self, timeout: Duration) -> Result<Received, Error> {
            Ok(self.inbox.pop_front().unwrap_or_else(|| {
                std::thread::sleep(timeout);
                Received::Nothing
            }))
        }
    }

    /// The outcome, and the number of requests sent.
    fn run(script: impl Fn(u32) -> Vec<Received>) -> (Result<Answer, Error>, u32) {
        let mut channel = Scripted {
            script,
            sent: 0,
            inbox: VecDeque::new(),
        };
        (
            ask(&mut channel, Request::ClassPortInfo, POLICY),
            channel.sent,
        )
    }

    fn reply(transaction: u32, status: u16, response_time: u8) -> Received {
        let mut mad = Request::ClassPortInfo.encode(transaction);
        mad[3] = 0x81;
        mad[4..6].copy_from_slice(&status.to_be_bytes());
        mad[8..12].fill(0xab);
        mad[63] = response_time;
        Received::Datagram(mad.to_vec())
    }

    fn handed_back(transaction: u32) -> Received {
        Received::Unanswered(Request::ClassPortInfo.encode(transaction)[..24].to_vec())
    }

    fn response_time(n: u8) -> Result<Answer, Error> {
        Ok(Answer::ResponseTime(TimeCode::new(n).unwrap()))
    }

    #[test]
    fn silence_and_handed_back_requests_both_time_out() {
        let timeout = Err(Error::Timeout {
            lid: 11,
            attempts: 3,
            timeout: POLICY.timeout,
        });
        assert_eq!(run(|_| vec![]), (timeout.clone(), 3));
        assert_eq!(run(|id| vec![handed_back(id)]), (timeout, 3));
    }

    #[test]
    fn leftovers_of_other_queries_are_skipped() {
        let junk = || Received::Datagram(vec![1, 2, 3]);
        let outcome = run(|id| vec![reply(77, 0, 9), handed_back(78), junk(), reply(id, 0, 16)]);
        assert_eq!(outcome, (response_time(16), 1));
    }

    #[test]
    fn a_late_reply_to_an_earlier_attempt_counts() {
        let outcome = run(|id| {
            if id == 2 {
                vec![reply(1, 0, 20)]
            } else {
                vec![]
            }
        });
        assert_eq!(outcome, (response_time(20), 2));
    }

    #[test]
    fn busy_is_retried_and_a_refusal_is_not() {
        assert_eq!(
            run(|id| vec![reply(id, u16::from(id < 3), 16)]),
            (response_time(16), 3)
        );
        assert_eq!(run(|id| vec![reply(id, 0x0100, 0)]), (Err(Error::Busy), 3));
        assert_eq!(
            run(|id| vec![reply(id, 0x0700, 0)]),
            (Ok(Answer::Failed(0x0700)), 1)
        );
    }
}
