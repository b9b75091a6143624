//! The host's part in running a program whose PEs are processes: its transfers, and the requests of its kernels.

use crate::buffers::Buffers;
use crate::device::peers::{Mailbox, Peers, Transfer};
use crate::folder::checksum;
use crate::manifest::{self, Operation, Place};
use crate::{Device, Dispatch, Executable, ModuleId, RuntimeError, Sizes, Stream};
use ordinate_ir::{Arithmetic, CollectiveKind, Team};

/// Where something starts: in which of the session's memories, and how far into it.
#[derive(Clone, Copy)]
struct Start(usize, u64);

impl Start {
    fn address(self, buffers: &Buffers) -> u64 {
        buffers.placement(self.0).address + self.1
    }
}

/// A transfer that this PE takes part in. Its addresses are looked up for each execution, since buffers may move.
struct Call {
    transfer: Transfer,
    /// The source and the destination, each with its bytes.
    places: [(Start, u64); 2],
}

impl Call {
    /// `None` if the PE is no member. Each of `copies` has a source and a destination of its own.
    fn new(
        own: &manifest::Collective,
        copies: u64,
        peers: &dyn Peers,
        (buffers, sizes): (&Buffers, &Sizes),
    ) -> Result<Option<Self>, RuntimeError> {
        let bad = |what: &str| RuntimeError::Manifest(format!("a collective has {what}"));
        let ([start, stride, size], everyone) = (own.team, peers.everyone());
        let team = Team { start, stride, size };
        let team = if own.repeated { team.around(peers.pe()) } else { team };
        everyone.split(team).filter(|_| own.root < size).ok_or_else(|| bad("a team or a root outside the PEs"))?;
        let scalar: ordinate_ir::Scalar = own.element.parse().map_err(|_| bad("an unknown type"))?;
        let kind = match own.operation {
            Operation::Alltoall => CollectiveKind::Alltoall,
            Operation::Fcollect => CollectiveKind::Fcollect,
            Operation::Broadcast => CollectiveKind::Broadcast { root: own.root, skips_root: own.outward },
            Operation::Reduce => {
                let op = own.combine.as_deref().and_then(Arithmetic::named).filter(|op| op.identity(scalar).is_some());
                CollectiveKind::Reduce(op.ok_or_else(|| bad("nothing to combine by"))?)
            }
        };
        let bytes = own.count.resolve::<u64>(sizes)?.saturating_mul(scalar.bytes() as u64);
        let place = |Place { buffer, offset }: &Place, has_blocks: bool| {
            let (placed, offset) = (buffers.get(buffer)?, offset.resolve::<u64>(sizes)?);
            let length = bytes.saturating_mul(if has_blocks { size.into() } else { 1 });
            let fits = length.saturating_mul(copies).saturating_add(offset) <= placed.part_bytes;
            fits.then_some((Start(placed.memory, offset), length))
                .ok_or_else(|| bad(&format!("blocks outside `{buffer}`")))
        };
        let places =
            [place(&own.source, kind == CollectiveKind::Alltoall)?, place(&own.destination, kind.has_blocks())?];
        let transfer = Transfer { kind, scalar, team, bytes, source: 0, destination: 0 };
        Ok(team.rank_of(peers.pe()).map(|_| Self { transfer, places }))
    }

    fn of_copy(&self, copy: u64, buffers: &Buffers) -> Transfer {
        let [source, destination] = self.places.map(|(start, length)| start.address(buffers) + copy * length);
        Transfer { source, destination, ..self.transfer }
    }
}

/// One collective of a kernel.
struct Request {
    /// Its place among the kernel's, which is the same on every PE.
    number: u64,
    mailbox: Start,
    workgroups: u64,
    call: Call,
}

impl Request {
    const SLOT_BYTES: u64 = 8;

    fn mailbox<'a>(&'a self, buffers: &'a Buffers) -> Mailbox<'a> {
        Mailbox {
            address: self.mailbox.address(buffers),
            slots: self.workgroups,
            slot_bytes: Self::SLOT_BYTES,
            decode: Box::new(|workgroup, _| {
                Some((self.number << 32 | workgroup, self.call.of_copy(workgroup, buffers)))
            }),
        }
    }
}

/// A program as one of its PEs runs it.
pub(crate) struct Apart<'d> {
    peers: &'d dyn Peers,
    /// Those who check that they run the same program.
    pub team: Team,
    deed: String,
    /// Each with the launches before it, and those that may have started by its end.
    transfers: Vec<([usize; 2], Call)>,
    /// For each launch that has any, those that this PE makes.
    requests: Vec<Option<Vec<Request>>>,
}

/// The device's peers, if the program is for such a device. Any other pairing of a program with PEs and a device is refused.
pub(crate) fn peers_for<'d>(
    device: &'d dyn Device,
    manifest: &crate::Manifest,
) -> Result<Option<&'d dyn Peers>, RuntimeError> {
    let refuse = |message: String| Err(RuntimeError::Request(message));
    match (manifest.pes, manifest.apart, device.peers()) {
        (None, ..) | (_, false, None) => Ok(None),
        (Some(pes), true, Some(peers)) if pes == peers.everyone().size => Ok(Some(peers)),
        (Some(pes), true, Some(peers)) => {
            refuse(format!("the program has {pes} PEs, and the job {} ranks; each PE needs one", peers.everyone().size))
        }
        (_, true, None) => {
            refuse("the program was compiled for a PE on each MPI rank, and this device is no rank".to_owned())
        }
        (_, false, Some(_)) => {
            refuse("the program was compiled for PEs in one process; compile it for this rank's target".to_owned())
        }
    }
}

impl<'d> Apart<'d> {
    pub fn new(
        peers: &'d dyn Peers,
        executable: &Executable,
        buffers: &Buffers,
        sizes: &Sizes,
    ) -> Result<Self, RuntimeError> {
        let (manifest, mut transfers, mut requests) = (&executable.manifest, Vec::new(), Vec::new());
        let (launches, mut started) = (manifest.launches_at(sizes)?, 0);
        for own in &manifest.transfers {
            let end = own.after.saturating_add(own.beside);
            if own.after < std::mem::replace(&mut started, end)
                || end > launches.len()
                || own.collective.operation == Operation::Reduce
            {
                return Err(RuntimeError::Manifest("a transfer is out of order, or combines".to_owned()));
            }
            transfers
                .extend(Call::new(&own.collective, 1, peers, (buffers, sizes))?.map(|call| ([own.after, end], call)));
        }
        for launch in launches {
            let (workgroups, mut all) = (launch.grid[0].resolve::<u32>(sizes)?, Vec::new());
            let workgroups = u64::from(workgroups) * u64::from(launch.grid[1].resolve::<u32>(sizes)?);
            for (number, own) in (0..).zip(&launch.requests) {
                let placed = buffers.get(&own.mailbox)?;
                if placed.part_bytes / Request::SLOT_BYTES < workgroups || !buffers.memories[placed.memory].is_on_host {
                    return Err(RuntimeError::Manifest(format!("`{}` is no mailbox for its launch", own.mailbox)));
                }
                let call = Call::new(&own.collective, workgroups, peers, (buffers, sizes))?;
                all.extend(call.map(|call| Request { number, mailbox: Start(placed.memory, 0), workgroups, call }));
            }
            requests.push((!launch.requests.is_empty()).then_some(all));
        }
        let files = executable.constants.values().chain([&executable.module]).map(|own| checksum(own).to_string());
        let identity = checksum(files.fold(manifest.to_json(), |all, own| all + &own).as_bytes());
        let sizes = String::from_iter(sizes.iter().map(|(name, value)| format!(", {name}={value}")));
        let deed = format!("run the program {identity:08x} for {}{sizes}", manifest.target);
        Ok(Self { peers, team: peers.everyone(), deed, transfers, requests })
    }

    /// One execution. It returns once the last transfer and the last request are done. Later launches may still be running.
    pub fn execute(
        &self,
        (device, module, stream): (&dyn Device, ModuleId, Stream),
        launches: &[&Dispatch],
        buffers: &Buffers,
    ) -> Result<(), RuntimeError> {
        let mut started = 0;
        let mut launch_until = |end: usize| {
            (std::mem::replace(&mut started, end)..end).try_for_each(|place| match &self.requests[place] {
                None => device.launch_on(stream, module, launches[place]),
                Some(all) => {
                    let mailboxes = Vec::from_iter(all.iter().map(|own| own.mailbox(buffers)));
                    self.peers.serve(stream, module, launches[place], &mailboxes)
                }
            })
        };
        let mut execute = || {
            self.peers.agree(self.team, &self.deed)?;
            for ([after, end], call) in &self.transfers {
                launch_until(*after).and_then(|()| device.finish()).and_then(|()| launch_until(*end))?;
                self.peers.transfer(&call.of_copy(0, buffers))?;
            }
            launch_until(launches.len())
        };
        execute().map_err(|error| self.peers.fail(error))
    }
}
