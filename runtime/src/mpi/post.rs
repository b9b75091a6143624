//! Messages between ranks, and waits that end when any rank fails.
//!
//! An MPI collective cannot be cancelled, and hangs if a member never calls it. So members first agree by these messages, each of which
//! names the *deed* that its sender is at. A rank that fails, or finds another at a different deed, tells all.

use crate::RuntimeError;
use mpi::ffi;
use mpi::point_to_point::{MatchedReceiveVec, Source};
use mpi::raw::AsRaw;
use mpi::topology::{Communicator, SimpleCommunicator};
use ordinate_ir::Team;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The channel of what hosts do in turn. Each request of a kernel has another.
pub(super) const IN_TURN: u64 = u64::MAX;
const FAILURES: u64 = u64::MAX - 1;

/// MPI counts in 31 bits, so a longer letter goes in fragments, all but the last of which have the tag `MORE`.
const FRAGMENT_BYTES: usize = 1 << 26;
const LAST: i32 = 0;
const MORE: i32 = 1;

struct Letter {
    deed: String,
    contents: Vec<u8>,
}

impl Letter {
    fn decode(mut bytes: Vec<u8>) -> Option<(u64, Self)> {
        let mut number = || {
            let own = u64::from_le_bytes(*bytes.last_chunk()?);
            bytes.truncate(bytes.len() - 8);
            Some(own)
        };
        let (channel, length) = (number()?, number()? as usize);
        let deed = String::from_utf8(bytes.split_off(bytes.len().checked_sub(length)?)).ok()?;
        Some((channel, Self { deed, contents: bytes }))
    }

    fn encode(self, channel: u64) -> Vec<u8> {
        let Self { deed, mut contents } = self;
        contents.extend(deed.bytes().chain([deed.len() as u64, channel].into_iter().flat_map(u64::to_le_bytes)));
        contents
    }
}

/// Gives way to other processes in a wait, for longer the longer that has lasted.
pub(super) struct Patience(Instant);

impl Patience {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn pause(&self) {
        match self.0.elapsed() / 64 {
            long if long > Duration::from_micros(20) => std::thread::sleep(long.min(Duration::from_millis(1))),
            _ => std::thread::yield_now(),
        }
    }
}

pub(super) struct Post {
    communicator: SimpleCommunicator,
    pe: u32,
    pes: u32,
    /// The sends that are under way, each with the bytes that it reads.
    outbox: Vec<(ffi::MPI_Request, Arc<Vec<u8>>)>,
    /// By their senders.
    fragments: HashMap<u32, Vec<u8>>,
    /// By their channels and their senders. No queue is empty.
    inbox: HashMap<(u64, u32), VecDeque<Letter>>,
    /// The job's first, and whether it is a [fault](RuntimeError::Fault).
    failure: Option<(String, bool)>,
}

fn has_ended(request: &mut ffi::MPI_Request) -> bool {
    let mut flag = 0;
    // SAFETY: the request is under way or null, and the other pointer is to a local.
    unsafe { ffi::MPI_Test(request, &mut flag, ffi::RSMPI_STATUS_IGNORE) };
    flag != 0
}

impl Post {
    pub fn new(communicator: SimpleCommunicator) -> Self {
        let [pe, pes] = [communicator.rank(), communicator.size()].map(i32::unsigned_abs);
        let (outbox, fragments, inbox) = Default::default();
        Self { communicator, pe, pes, outbox, fragments, inbox, failure: None }
    }

    fn send(&mut self, to: u32, channel: u64, letter: Letter) {
        if to == self.pe {
            return self.inbox.entry((channel, to)).or_default().push_back(letter);
        }
        let bytes = Arc::new(letter.encode(channel));
        for (number, fragment) in bytes.chunks(FRAGMENT_BYTES).enumerate() {
            let tag = if (number + 1) * FRAGMENT_BYTES < bytes.len() { MORE } else { LAST };
            // SAFETY: the outbox keeps the bytes until the send has ended.
            let request = unsafe {
                let (mut request, length) = (ffi::RSMPI_REQUEST_NULL, fragment.len() as i32);
                let own = self.communicator.as_raw();
                ffi::MPI_Isend(
                    fragment.as_ptr().cast(),
                    length,
                    ffi::RSMPI_UINT8_T,
                    to.cast_signed(),
                    tag,
                    own,
                    &mut request,
                );
                request
            };
            self.outbox.push((request, bytes.clone()));
        }
    }

    /// Takes in what has arrived, and returns the job's failure if it has one.
    pub fn poll(&mut self) -> Result<(), RuntimeError> {
        while let Some(found) = self.communicator.any_process().immediate_matched_probe() {
            let (mut bytes, status) = found.matched_receive_vec::<u8>();
            let from = status.source_rank().unsigned_abs();
            if let Some(mut earlier) = self.fragments.remove(&from) {
                earlier.append(&mut bytes);
                bytes = earlier;
            }
            if status.tag() == MORE {
                self.fragments.insert(from, bytes);
                continue;
            }
            match Letter::decode(bytes) {
                Some((FAILURES, Letter { deed, contents })) => _ = self.failure.get_or_insert((deed, contents == [1])),
                Some((channel, letter)) => self.inbox.entry((channel, from)).or_default().push_back(letter),
                None => {
                    _ = self
                        .announce(format!("rank {from} runs another release of Ordinate than rank {}", self.pe), false)
                }
            }
        }
        self.outbox.retain_mut(|own| !has_ended(&mut own.0));
        self.failure().map_or(Ok(()), Err)
    }

    fn failure(&self) -> Option<RuntimeError> {
        self.failure.clone().map(
            |(message, is_fault)| if is_fault { RuntimeError::Fault(message) } else { RuntimeError::Request(message) },
        )
    }

    /// Tells all of a failure, unless the job has one already. Returns the job's.
    pub fn announce(&mut self, message: String, is_fault: bool) -> RuntimeError {
        if let Some(earlier) = self.failure() {
            return earlier;
        }
        for to in (1..self.pes).map(|distance| (self.pe + distance) % self.pes).collect::<Vec<_>>() {
            self.send(to, FAILURES, Letter { deed: message.clone(), contents: vec![is_fault.into()] });
        }
        self.failure = Some((message, is_fault));
        self.failure().expect("it has just been set")
    }

    /// The same for an error of this rank's.
    pub fn fail(&mut self, error: &RuntimeError) -> RuntimeError {
        let message = format!("rank {}: {error}", self.pe);
        self.poll().err().unwrap_or_else(|| self.announce(message, matches!(error, RuntimeError::Fault(_))))
    }

    fn wait<T>(
        &mut self,
        mut look: impl FnMut(&mut Self) -> Result<Option<T>, RuntimeError>,
    ) -> Result<T, RuntimeError> {
        let patience = Patience::new();
        loop {
            self.poll()?;
            match look(self)? {
                Some(found) => return Ok(found),
                None => patience.pause(),
            }
        }
    }

    /// Waits for its sends, which might not go on once this rank has left MPI.
    pub fn flush(&mut self) -> Result<(), RuntimeError> {
        self.wait(|this| Ok(this.outbox.is_empty().then_some(())))
    }

    fn in_team(&self, team: Team, deed: &str) -> String {
        if team.size == self.pes { deed.to_owned() } else { format!("{deed} in the team ({team})") }
    }

    /// Whether the next letter of `from` has come. It must be of the same deed.
    fn has(&mut self, (channel, from): (u64, u32), deed: &str) -> Result<bool, RuntimeError> {
        match self.inbox.get(&(channel, from)).and_then(VecDeque::front) {
            Some(letter) if letter.deed != deed => {
                let message =
                    format!("the ranks disagree: rank {from} is to {}, and rank {} is to {deed}", letter.deed, self.pe);
                Err(self.announce(message, false))
            }
            letter => Ok(letter.is_some()),
        }
    }

    fn take(&mut self, key: (u64, u32)) -> Vec<u8> {
        let letter = self.inbox.get_mut(&key).and_then(VecDeque::pop_front);
        if self.inbox.get(&key).is_some_and(VecDeque::is_empty) {
            self.inbox.remove(&key);
        }
        letter.map(|own| own.contents).unwrap_or_default()
    }

    /// Fails if another rank waits for this one on a channel that it `is_done` with, and says `why` it is.
    fn refuse_strays(&mut self, is_done: impl Fn(u64) -> bool, why: &str) -> Result<(), RuntimeError> {
        let strays = self.inbox.iter().filter(|own| is_done(own.0.0));
        let Some((&(_, from), letters)) = strays.min_by_key(|own| own.0) else { return Ok(()) };
        let message = format!(
            "deadlock: rank {} never arrived: {why}, and rank {from} waits for it to {}",
            self.pe, letters[0].deed
        );
        Err(self.announce(message, true))
    }

    /// A dissemination barrier. Once a `kernel_has_ended`, a request that is left is one that it missed.
    pub fn agree(&mut self, team: Team, deed: &str, kernel_has_ended: bool) -> Result<(), RuntimeError> {
        let (deed, rank) = (self.in_team(team, deed), team.rank_of(self.pe).unwrap_or(0));
        let member = |distance: u32| team.start + (rank + distance) % team.size * team.stride;
        for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < team.size) {
            let from = (IN_TURN, member(team.size - distance));
            self.send(member(distance), IN_TURN, Letter { deed: deed.clone(), contents: Vec::new() });
            self.wait(|this| {
                this.refuse_strays(|channel| kernel_has_ended && channel != IN_TURN, "its kernel has ended")?;
                Ok(this.has(from, &deed)?.then(|| this.take(from)))
            })?;
        }
        self.flush()
    }

    /// Sends each member one of `messages`.
    pub fn deal(&mut self, (channel, team): (u64, Team), deed: &str, messages: Vec<Vec<u8>>) {
        let deed = self.in_team(team, deed);
        team.members()
            .zip(messages)
            .for_each(|(to, contents)| self.send(to, channel, Letter { deed: deed.clone(), contents }));
    }

    /// What each member has dealt to this one, once all have.
    pub fn collect(&mut self, (channel, team): (u64, Team), deed: &str) -> Result<Option<Vec<Vec<u8>>>, RuntimeError> {
        let deed = self.in_team(team, deed);
        let are_there = team
            .members()
            .try_fold(true, |all, from| Ok::<_, RuntimeError>(self.has((channel, from), &deed)? && all))?;
        Ok(are_there.then(|| team.members().map(|from| self.take((channel, from))).collect()))
    }

    pub fn exchange(&mut self, team: Team, deed: &str, messages: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, RuntimeError> {
        self.deal((IN_TURN, team), deed, messages);
        let received = self.wait(|this| this.collect((IN_TURN, team), deed))?;
        self.flush().map(|()| received)
    }

    /// Waits until every rank leaves. Whoever expects more of this one meanwhile is told so.
    pub fn leave(&mut self) {
        let (patience, mut barrier) = (Patience::new(), None);
        while !barrier.as_mut().is_some_and(has_ended) {
            // A failure has been told to all, and nobody is left here to hear of it.
            let _ = self.poll().and_then(|()| self.refuse_strays(|_| true, "it has left the job"));
            if barrier.is_none() && self.outbox.is_empty() {
                // SAFETY: the pointer is to a local.
                unsafe { ffi::MPI_Ibarrier(self.communicator.as_raw(), barrier.insert(ffi::RSMPI_REQUEST_NULL)) };
            }
            patience.pause();
        }
        // A rank that left in the meantime will not take these.
        for (mut request, bytes) in self.outbox.drain(..) {
            // SAFETY: the request is under way, and its bytes are never freed.
            unsafe { ffi::MPI_Request_free(&mut request) };
            std::mem::forget(bytes);
        }
    }
}
