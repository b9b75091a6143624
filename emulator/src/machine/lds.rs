//! Accesses to LDS.

use multiversion::multiversion;

use super::{Context, Trap, Wave};
use crate::FaultKind;
use crate::access::{Access, change_number, lane_bytes, set_lane_bytes};
use crate::checks::{LdsFinding, LdsStamp};
use crate::lanes::{Lanes, MAX_LANES, lanes_of};

/// An access that is within bounds, and has been counted.
struct Admitted {
    /// Inactive lanes repeat the first active one.
    addresses: Lanes,
    /// That of lane 0, if the checks are on.
    stamp: Option<LdsStamp>,
}

/// The 32-bit addresses of an access, their bitwise or, and the highest.
#[multiversion(targets("x86_64+avx2"), dispatcher = "direct")]
fn survey(access: Access) -> (Lanes, u32, u32) {
    let mut addresses = [0; MAX_LANES];
    for (narrow, &wide) in addresses.iter_mut().zip(access.addresses) {
        *narrow = wide as u32;
    }
    let first = addresses[access.lanes.trailing_zeros() as usize % MAX_LANES];
    if access.lanes >> 32 == 0 {
        addresses[32..].fill(first);
    }
    let inactive = if access.lanes >> 32 == 0 { !access.lanes & 0xffff_ffff } else { !access.lanes };
    lanes_of(inactive).for_each(|lane| addresses[lane] = first);
    let (edges, last) = addresses.iter().fold((0, 0), |(edges, last), &address| (edges | address, address.max(last)));
    (addresses, edges, last)
}

impl Context<'_> {
    fn admit_lds(
        &mut self,
        wave: &Wave,
        access: Access,
        is_write: bool,
        is_atomic: bool,
    ) -> Result<Admitted, Box<Trap>> {
        let ((addresses, edges, last), bytes, size) = (survey(access), access.bytes, self.dispatch.lds_bytes);
        let is_outside = |address: u32| address.saturating_add(bytes) > size;
        if is_outside(last)
            && let Some(lane) = lanes_of(access.lanes).find(|&lane| is_outside(addresses[lane]))
        {
            return Err(Trap::of_lane(lane, FaultKind::Lds { address: addresses[lane], bytes, size }));
        }
        let rules = &self.dispatch.code.target.architecture.banks;
        self.report.counters.lds_bank_conflicts +=
            self.banks.conflicts(rules, &addresses, access.lanes, bytes, is_write);
        let stamp = self.dispatch.launch.checks.then(|| {
            self.lds_shadow.prepare((edges | bytes) as usize, (last + bytes) as usize, is_atomic);
            LdsStamp { tick: wave.pending.lds_tick(), instruction: self.instruction, wave: wave.index as u16, lane: 0 }
        });
        Ok(Admitted { addresses, stamp })
    }

    pub(super) fn load_lds<const BYTES: usize>(
        &mut self,
        wave: &mut Wave,
        access: Access,
        first: usize,
    ) -> Result<(), Box<Trap>> {
        let Admitted { addresses, stamp } = &self.admit_lds(wave, access, false, false)?;
        if let &Some(stamp) = stamp {
            let doubtful =
                self.lds_shadow.read_plain(stamp, self.order.past(wave.index), addresses, access.lanes, BYTES);
            for lane in lanes_of(doubtful) {
                let (stamp, past) = (LdsStamp { lane: lane as u16, ..stamp }, self.order.past(wave.index));
                match self.lds_shadow.read(stamp, past, addresses[lane] as usize, BYTES) {
                    // A load that was widened, or that takes in padding, is mostly of written bytes.
                    Ok(missing) if 2 * missing < BYTES => {}
                    Ok(missing) => self.note_unwritten(wave, access, lane, missing),
                    Err(finding) => return Err(self.race(lane, false, finding)),
                }
            }
        }
        let (registers, lds) = (&mut wave.vectors[first..][..BYTES.div_ceil(4)], &self.lds[..]);
        for lane in lanes_of(access.lanes) {
            set_lane_bytes::<BYTES>(registers, lane, &lds[addresses[lane] as usize..][..BYTES]);
        }
        Ok(())
    }

    pub(super) fn store_lds<const BYTES: usize>(
        &mut self,
        wave: &Wave,
        access: Access,
        data: &[Lanes],
    ) -> Result<(), Box<Trap>> {
        let Admitted { addresses, stamp } = &self.admit_lds(wave, access, true, false)?;
        let (past, data) = (self.order.past(wave.index), &data[..BYTES.div_ceil(4)]);
        let doubtful =
            stamp.map_or(0, |stamp| self.lds_shadow.write_plain(stamp, past, addresses, access.lanes, BYTES));
        let (lds, mut changed) = (&mut self.lds[..], false);
        let mut put = |lds: &mut [u8], lane: usize| {
            let (old, new) = (&mut lds[addresses[lane] as usize..][..BYTES], lane_bytes::<BYTES>(data, lane));
            changed |= *old != new;
            old.copy_from_slice(&new);
        };
        lanes_of(access.lanes & !doubtful).for_each(|lane| put(lds, lane));
        for lane in lanes_of(doubtful) {
            let (stamp, address) =
                (LdsStamp { lane: lane as u16, ..stamp.unwrap_or_default() }, addresses[lane] as usize);
            let (old, new) = (&lds[address..][..BYTES], lane_bytes::<BYTES>(data, lane));
            if let Err(finding) = self.lds_shadow.write(stamp, past, address, old, &new) {
                return Err(self.race(lane, true, finding));
            }
            put(lds, lane);
        }
        self.changed_memory |= changed;
        Ok(())
    }

    pub(super) fn update_lds(
        &mut self,
        wave: &mut Wave,
        access: Access,
        uses_old_value: bool,
        change: impl Fn(&mut Wave, usize, u64) -> u64,
    ) -> Result<(), Box<Trap>> {
        let Admitted { addresses, stamp } = self.admit_lds(wave, access, true, true)?;
        for lane in lanes_of(access.lanes) {
            let (address, bytes) = (addresses[lane] as usize, access.bytes as usize);
            if let Some(stamp) = stamp {
                let stamp = LdsStamp { lane: lane as u16, ..stamp };
                match self.lds_shadow.update(stamp, self.order.past(wave.index), address, bytes) {
                    Ok(missing) if missing > 0 && uses_old_value => self.note_unwritten(wave, access, lane, missing),
                    Ok(_) => {}
                    Err(finding) => return Err(self.race(lane, true, finding)),
                }
            }
            self.changed_memory |= change_number(&mut self.lds[address..][..bytes], |old| change(wave, lane, old));
        }
        Ok(())
    }

    #[cold]
    fn race(
        &self,
        lane: usize,
        is_write: bool,
        LdsFinding { address, other, other_is_write }: LdsFinding,
    ) -> Box<Trap> {
        let other = Box::new(self.site(other.instruction, other.wave.into(), other.lane.into()));
        Trap::of_lane(lane, FaultKind::LdsRace { address: address as u32, is_write, other, other_is_write })
    }

    /// The fault is held back, because a write that is yet to come may show it to be a race.
    #[cold]
    fn note_unwritten(&mut self, wave: &Wave, access: Access, lane: usize, missing: usize) {
        if self.unwritten_read.is_none() {
            let (address, bytes, unwritten) = (access.addresses[lane] as u32, access.bytes, missing as u32);
            let site = self.site(self.instruction, wave.index, lane);
            self.unwritten_read =
                Some(self.dispatch.fault(site, FaultKind::UnwrittenLds { address, bytes, unwritten }));
        }
    }
}
