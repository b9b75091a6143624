//! Accesses to LDS, whose bounds have been checked.

use super::access::{change_number, lane_bytes, set_lane_bytes};
use super::{Access, Context, Lanes, Trap, Wave, lanes_of};
use crate::FaultKind;
use crate::checks::{LdsFinding, LdsStamp};

#[inline]
fn address(access: Access, lane: usize) -> usize {
    access.addresses[lane] as u32 as usize
}

impl Context<'_> {
    pub(super) fn load_lds<const BYTES: usize>(
        &mut self,
        wave: &mut Wave,
        access: Access,
        first: usize,
    ) -> Result<(), Box<Trap>> {
        if let Some(stamp) = self.prepare_shadow(wave, access, false) {
            let (past, mut unwritten) = (self.order.past(wave.index), None);
            for lane in lanes_of(access.lanes) {
                let stamp = LdsStamp { lane: lane as u8, ..stamp };
                match self.lds_shadow.read(stamp, past, address(access, lane), BYTES) {
                    // A load that was widened, or that takes in padding, is mostly of written bytes.
                    Ok(missing) if 2 * missing < BYTES => {}
                    Ok(missing) => unwritten = unwritten.or(Some((lane, missing))),
                    Err(finding) => return Err(self.race(lane, false, finding)),
                }
            }
            unwritten.inspect(|&(lane, missing)| self.note_unwritten(wave, access, lane, missing));
        }
        let registers = &mut wave.vectors[first..][..BYTES.div_ceil(4)];
        for lane in lanes_of(access.lanes) {
            set_lane_bytes::<BYTES>(registers, lane, &self.lds[address(access, lane)..]);
        }
        Ok(())
    }

    pub(super) fn store_lds<const BYTES: usize>(
        &mut self,
        wave: &Wave,
        access: Access,
        data: &[Lanes],
    ) -> Result<(), Box<Trap>> {
        let stamp = self.prepare_shadow(wave, access, false);
        let (past, mut changed) = (self.order.past(wave.index), false);
        for lane in lanes_of(access.lanes) {
            let (address, new) = (address(access, lane), lane_bytes::<BYTES>(data, lane));
            let old = &mut self.lds[address..][..BYTES];
            if let Some(stamp) = stamp
                && let Err(finding) =
                    self.lds_shadow.write(LdsStamp { lane: lane as u8, ..stamp }, past, address, old, &new)
            {
                return Err(self.race(lane, true, finding));
            }
            changed |= *old != new;
            old.copy_from_slice(&new);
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
        let stamp = self.prepare_shadow(wave, access, true);
        for lane in lanes_of(access.lanes) {
            let (address, bytes) = (address(access, lane), access.bytes as usize);
            if let Some(stamp) = stamp {
                let stamp = LdsStamp { lane: lane as u8, ..stamp };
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

    /// The stamp of lane 0, if the checks are on.
    fn prepare_shadow(&mut self, wave: &Wave, access: Access, is_atomic: bool) -> Option<LdsStamp> {
        if !self.dispatch.launch.checks || access.lanes == 0 {
            return None;
        }
        let (bytes, addresses) = (access.bytes as usize, lanes_of(access.lanes).map(|lane| address(access, lane)));
        let (edges, last) = addresses.fold((bytes, 0), |(edges, last), address| (edges | address, address.max(last)));
        self.lds_shadow.prepare(edges, last + bytes, is_atomic);
        Some(LdsStamp { tick: wave.pending.lds_tick(), instruction: self.instruction, wave: wave.index as u8, lane: 0 })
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
            let (address, bytes, unwritten) = (address(access, lane) as u32, access.bytes, missing as u32);
            let site = self.site(self.instruction, wave.index, lane);
            self.unwritten_read =
                Some(self.dispatch.fault(site, FaultKind::UnwrittenLds { address, bytes, unwritten }));
        }
    }
}
