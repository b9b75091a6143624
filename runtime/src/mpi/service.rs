//! Serving the collectives that a running kernel asks for.
//!
//! Workgroups ask in any order, and MPI's collectives must come in the same order on every member. So each request has a channel of its
//! own, and goes in rounds, in which every member sends every other a message. The host combines a reduction's segments, since the
//! waiting kernel may leave no room on the device for another.

use super::post::{Patience, Post};
use crate::RuntimeError;
use crate::device::peers::{Mailbox, Transfer};
use crate::device::staging::LiveMemory;
use ordinate_ir::{Arithmetic, CollectiveKind, Scalar};
use std::collections::BTreeMap;

type Outcome<T = ()> = Result<T, RuntimeError>;

/// A request that has not been answered yet.
struct Open {
    channel: u64,
    transfer: Transfer,
    deed: String,
    rank: u32,
    /// The bytes of each block that earlier rounds have moved.
    done: u64,
    /// Whether a reduction's round is the second of its piece, which hands the combined segments round.
    is_gathering: bool,
}

/// The parts, combined in their order.
fn combined(op: Arithmetic, scalar: Scalar, parts: Vec<Vec<u8>>) -> Vec<u8> {
    let combine = |mut all: Vec<u8>, next: Vec<u8>| {
        for index in 0..all.len() / scalar.bytes() {
            let bits = op.apply(scalar, [scalar.read(&all, index), scalar.read(&next, index), 0]);
            scalar.write(&mut all, index, bits);
        }
        all
    };
    parts.into_iter().reduce(combine).unwrap_or_default()
}

impl Open {
    fn length(&self) -> u64 {
        self.transfer.piece_bytes().min(self.transfer.bytes - self.done)
    }

    /// Sends the piece in hand.
    fn start(&self, post: &mut Post, memory: &mut dyn LiveMemory) -> Outcome {
        let (Transfer { kind, scalar, team, bytes, source, .. }, size) =
            (self.transfer, self.transfer.team.size as usize);
        let mut read = |block: u64| {
            let mut own = vec![0; self.length() as usize];
            if own.is_empty() {
                Ok(own)
            } else {
                memory.read(source + block * bytes + self.done, &mut own).map(|()| own)
            }
        };
        let messages = match kind {
            CollectiveKind::Alltoall => (0..size as u64).map(read).collect::<Outcome<_>>()?,
            CollectiveKind::Broadcast { root, .. } if root != self.rank => vec![Vec::new(); size],
            CollectiveKind::Reduce(_) => {
                let all = read(0)?;
                let segments = all.chunks((all.len() / scalar.bytes()).div_ceil(size).max(1) * scalar.bytes());
                segments.map(Vec::from).chain(std::iter::repeat(Vec::new())).take(size).collect()
            }
            _ => vec![read(0)?; size],
        };
        post.deal((self.channel, team), &self.deed, messages);
        Ok(())
    }

    /// Ends the round if all its messages are there, and starts any next. Says whether the request is done.
    fn advance(&mut self, post: &mut Post, memory: &mut dyn LiveMemory) -> Outcome<bool> {
        let Transfer { kind, scalar, team, bytes, destination, .. } = self.transfer;
        let Some(received) = post.collect((self.channel, team), &self.deed)? else { return Ok(false) };
        if let CollectiveKind::Reduce(op) = kind {
            self.is_gathering = !self.is_gathering;
            if self.is_gathering {
                post.deal((self.channel, team), &self.deed, vec![combined(op, scalar, received); team.size as usize]);
                return Ok(false);
            }
        }
        let blocks = if kind.has_blocks() { received } else { vec![received.concat()] };
        for (block, own) in (0..).zip(blocks).filter(|own| !own.1.is_empty() && self.transfer.writes(self.rank)) {
            memory.write(destination + block * bytes + self.done, &own)?;
        }
        self.done += self.length();
        if self.done == bytes { Ok(true) } else { self.start(post, memory).map(|()| false) }
    }
}

pub(super) struct Service<'a> {
    pub post: &'a mut Post,
    pe: u32,
    mailboxes: &'a [Mailbox<'a>],
    /// By the addresses of their slots. After a failure there is nothing to carry out.
    open: BTreeMap<u64, Option<Open>>,
}

impl<'a> Service<'a> {
    pub fn new(post: &'a mut Post, pe: u32, mailboxes: &'a [Mailbox<'a>]) -> Self {
        Self { post, pe, mailboxes, open: BTreeMap::new() }
    }

    fn begin(&mut self, request: Option<(u64, Transfer)>, memory: &mut dyn LiveMemory) -> Outcome<Open> {
        self.post.poll()?;
        let own = request.and_then(|own| Some((own, own.1.team.rank_of(self.pe)?)));
        let ((channel, transfer), rank) =
            own.ok_or_else(|| RuntimeError::Fault("a kernel made a malformed request".to_owned()))?;
        let open = Open { channel, transfer, deed: transfer.deed(), rank, done: 0, is_gathering: false };
        open.start(self.post, memory).map(|()| open)
    }

    fn take_requests(&mut self, memory: &mut dyn LiveMemory) -> Outcome {
        for mailbox in self.mailboxes {
            let mut slots = vec![0; (mailbox.slots * mailbox.slot_bytes) as usize];
            memory.read(mailbox.address, &mut slots)?;
            for (number, slot) in (0..).zip(slots.chunks(mailbox.slot_bytes as usize)).filter(|own| own.1[0] != 0) {
                let address = mailbox.address + number * mailbox.slot_bytes;
                memory.write(address, &[0; 4])?;
                let open = self.begin((mailbox.decode)(number, slot), memory);
                self.open.insert(address, open.map_err(|error| self.post.fail(&error)).ok());
            }
        }
        Ok(())
    }

    /// Takes new requests, and answers those that are done. Says whether there were any such.
    ///
    /// Once the job has failed, every request is answered at once, so that the kernel can end.
    fn step(&mut self, memory: &mut dyn LiveMemory) -> Outcome<bool> {
        self.take_requests(memory)?;
        let (has_failed, mut done) = (self.post.poll().is_err(), Vec::new());
        for (&address, open) in &mut self.open {
            let outcome = open.as_mut().filter(|_| !has_failed).map_or(Ok(true), |own| own.advance(self.post, memory));
            done.extend(outcome.map_err(|error| self.post.fail(&error)).unwrap_or(true).then_some(address));
        }
        for address in &done {
            self.open.remove(address);
            memory.write(address + 4, &1u32.to_le_bytes())?;
        }
        Ok(!done.is_empty())
    }

    /// What a device calls as its [`Host`](crate::device::staging::Host).
    pub fn answer(&mut self, memory: &mut dyn LiveMemory) -> bool {
        let patience = Patience::new();
        loop {
            match self.step(memory).map_err(|error| self.post.fail(&error)) {
                Ok(false) if !self.open.is_empty() => patience.pause(),
                has_answered => return has_answered.unwrap_or(false),
            }
        }
    }
}
