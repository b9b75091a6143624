//! What a device offers if each PE is a process of its own. The feature `mpi` has the implementation.

use crate::{Dispatch, ModuleId, RuntimeError, Stream};
use ordinate_ir::{CollectiveKind, Scalar, Team};

/// One PE's part in a collective whose blocks lie end to end in its device's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// What it does.
    pub kind: CollectiveKind,
    /// The type of the elements.
    pub scalar: Scalar,
    /// Who takes part.
    pub team: Team,
    /// The bytes of one block.
    pub bytes: u64,
    /// The address that is read.
    pub source: u64,
    /// The address that is written.
    pub destination: u64,
}

impl Transfer {
    /// What the members must agree on.
    pub fn deed(&self) -> String {
        let detail = match self.kind {
            CollectiveKind::Broadcast { root, skips_root } => {
                format!("{} {root}", if skips_root { " outward" } else { "" })
            }
            CollectiveKind::Reduce(op) => format!(" {op} {}", self.scalar),
            _ => String::new(),
        };
        format!("carry out `{}{detail}` with blocks of {} bytes", self.kind.name(), self.bytes)
    }

    /// Whether the member of this rank has its destination written. A root's that is the source needs no writing.
    pub fn writes(&self, rank: u32) -> bool {
        !matches!(self.kind, CollectiveKind::Broadcast { root, skips_root } if root == rank && (skips_root || self.source == self.destination))
    }
}

/// From a slot's number and its bytes to what it asks for, and a number by which the members tell that from their other requests.
pub type Decode<'a> = Box<dyn Fn(u64, &[u8]) -> Option<(u64, Transfer)> + 'a>;

/// Slots in [the host's memory](crate::Device::allocate_on_host), at which a kernel asks for collectives.
///
/// A slot starts with two `u32`s. The kernel sets the first and waits for the second. The host clears the one before it sets the other.
pub struct Mailbox<'a> {
    /// Where the first slot lies.
    pub address: u64,
    /// How many there are.
    pub slots: u64,
    /// The size of one.
    pub slot_bytes: u64,
    /// What a slot asks for, unless it is malformed.
    pub decode: Decode<'a>,
}

/// The processes of one job. Members of a team must make the same calls in the same order, and after any failure all calls fail.
pub trait Peers: Sync {
    /// The PE of this process.
    fn pe(&self) -> u32;

    /// All the PEs.
    fn everyone(&self) -> Team;

    /// Waits until every member has named the same `deed`, which follows "is to" in a message.
    fn agree(&self, team: Team, deed: &str) -> Result<(), RuntimeError>;

    /// Likewise, and gives each member one of `messages`. Returns what each gave.
    fn exchange(&self, team: Team, deed: &str, messages: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, RuntimeError>;

    /// Tells the others that this process has failed. Returns the job's first failure, which names its rank.
    fn fail(&self, error: RuntimeError) -> RuntimeError;

    /// Carries out a transfer that combines nothing. Launches that are under way must have no use for its memory.
    fn transfer(&self, transfer: &Transfer) -> Result<(), RuntimeError>;

    /// Runs a kernel to its end on every PE, and carries out what it asks for.
    fn serve(
        &self,
        stream: Stream,
        module: ModuleId,
        dispatch: &Dispatch,
        mailboxes: &[Mailbox<'_>],
    ) -> Result<(), RuntimeError>;
}
