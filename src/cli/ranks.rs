//! What `run --mpi` does about files and failures, with a PE on each rank.

use super::npy::Array;
use super::report::Failure;
use ordinate::ir::Team;
use ordinate::runtime::RuntimeError;
use ordinate::runtime::internal::{Peers, write_all_with};
use std::io::Write;
use std::path::Path;

/// Rank 0 and one other.
fn pair(other: u32) -> Team {
    Team { start: 0, stride: other, size: 2 }
}

/// On rank 0: asks each other rank in turn for its part with this `number`. So it never holds more than one.
fn ask_each(
    peers: &dyn Peers,
    number: usize,
    mut take: impl FnMut(&[u8]) -> std::io::Result<()>,
) -> std::io::Result<()> {
    let fetch = |other: u32| {
        peers.exchange(pair(other), "ask for a part", vec![Vec::new(), number.to_le_bytes().to_vec()])?;
        peers.exchange(pair(other), "hand over a part", vec![Vec::new(); 2])
    };
    (1..peers.everyone().size).try_for_each(|other| take(&fetch(other).map_err(std::io::Error::other)?[1]))
}

/// On another rank: hands over each of `parts`, in the order that they are asked for.
fn hand_over(peers: &dyn Peers, parts: &[&[u8]]) -> Result<(), RuntimeError> {
    parts.iter().try_for_each(|_| {
        let asked = peers.exchange(pair(peers.pe()), "ask for a part", vec![Vec::new(); 2])?;
        let part = asked[0].first_chunk().and_then(|&number| parts.get(usize::from_le_bytes(number)));
        peers
            .exchange(
                pair(peers.pe()),
                "hand over a part",
                vec![part.copied().unwrap_or_default().to_vec(), Vec::new()],
            )
            .map(drop)
    })
}

/// The sum over all ranks, on rank 0. The others get their own number.
pub fn total(peers: &dyn Peers, own: u64) -> Result<u64, Failure> {
    let mut total = own;
    if peers.pe() > 0 {
        return Ok(hand_over(peers, &[&own.to_le_bytes()]).map(|()| total)?);
    }
    let add = |part: &[u8]| {
        total += part.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        Ok(())
    };
    ask_each(peers, 0, add).map_err(|error| Failure::bad_input(error.to_string())).map(|()| total)
}

/// Has rank 0 write all the files whole, or none. Each rank gives its own parts.
pub fn write_all(peers: &dyn Peers, files: &[(&Array, &Path, &[u8])]) -> Result<(), Failure> {
    peers.agree(peers.everyone(), "save its results")?;
    if peers.pe() > 0 {
        hand_over(peers, &Vec::from_iter(files.iter().map(|own| own.2)))?;
    } else {
        write_all_with(&Vec::from_iter(files.iter().map(|own| own.1)), |number, file| {
            let (array, _, own) = files[number];
            file.write_all(&array.header()).and_then(|()| file.write_all(own))?;
            ask_each(peers, number, |part| file.write_all(part))
        })?;
    }
    Ok(peers.agree(peers.everyone(), "end")?)
}

#[cfg(feature = "mpi")]
pub use job::in_job;

#[cfg(feature = "mpi")]
mod job {
    use crate::cli::report::{self, Failure, Report};
    use ordinate::runtime::RuntimeError;
    use ordinate::runtime::mpi::{Job, rsmpi};

    /// Runs `work` on each rank of `MPI_COMM_WORLD`, and returns the exit status. Rank 0 speaks for all.
    pub fn in_job(as_json: bool, work: impl FnOnce(&Job) -> Result<Report, Failure>) -> u8 {
        // Only this thread calls MPI, and the process has others.
        let Some((universe, _)) = rsmpi::initialize_with_threading(rsmpi::Threading::Funneled) else {
            return report::finish(
                Err(Failure::bad_input("--mpi starts MPI, and this process has done so already")),
                as_json,
            );
        };
        let job = match Job::new(&universe.world()) {
            Ok(job) => job,
            Err(error) => return report::finish(Err(error.into()), as_json),
        };
        report::set_silent(job.pe() > 0);
        let outcome = work(&job).and_then(Report::without_finding).map_err(|Failure { message, is_finding }| {
            job.fail(&if is_finding { RuntimeError::Fault(message) } else { RuntimeError::Request(message) }).into()
        });
        // The first rank to exit with a failure has the launcher end the others, so this comes before any can.
        report::finish(outcome, as_json)
    }
}
