//! Brings together the lanes that execute an instruction such as `shfl.sync`.
//!
//! Each lane names a mask of members. They all wait until every member that has not exited is at an
//! instruction of the same kind with the same mask. It does not have to be the same instruction.
//!
//! The members' earlier accesses then count as ordered before their later ones. PTX promises that
//! only for `bar.warp.sync`, but a warp issues its accesses in order, and real kernels rely on it.

use super::warp::PathState;
use super::{Context, Stop};
use crate::isa::{Action, Collective, Meeting};
use crate::lanes::{self, Mask, WARP};

impl<'a> Context<'a, '_> {
    /// Executes the instruction if the `active` lanes need no others. Returns false if they do.
    #[inline]
    pub(super) fn run_collective(
        &mut self,
        collective: &Collective,
        active: Mask,
    ) -> Result<bool, Stop> {
        let masks = *self.warp.registers.row::<u32>(collective.members.index);
        let members = masks[lanes::first(active)];
        if members & self.warp.alive != active
            || active & lanes::select(|lane| masks[lane] != members) != 0
        {
            return Ok(false);
        }
        let offers = collective.offer.map_or([0; WARP], |offer| offer.values(&self.warp.registers));
        self.meet(active);
        (collective.finish)(self, active, &Meeting { lanes: active, offers: &offers })?;
        Ok(true)
    }

    /// Executes each collective instruction whose members have all arrived.
    pub(super) fn gather(&mut self) -> Result<(), Stop> {
        if self.warp.paths.iter().all(|path| path.state != PathState::Gathering) {
            return Ok(());
        }
        let (mut keys, mut sites, mut offers, mut waiting) =
            ([("", 0); WARP], [0; WARP], [0; WARP], 0);
        for path in self.warp.paths.iter().filter(|path| path.state == PathState::Gathering) {
            let (collective, registers) = (self.collective_at(path.site), &self.warp.registers);
            let values = collective.offer.map_or([0; WARP], |offer| offer.values(registers));
            for lane in lanes::each(path.lanes) {
                let members = registers.get(collective.members, lane) as Mask;
                if !lanes::has(members, lane) {
                    self.site = path.site;
                    return Err(self.memory_fault(
                        lane,
                        &format!("the mask {members:#x} leaves out the lane that uses it"),
                    ));
                }
                (keys[lane], sites[lane], offers[lane]) =
                    ((&*collective.kind, members), path.site, values[lane]);
            }
            waiting |= path.lanes;
        }
        for ((_, members), arrived) in lanes::groups(&keys, waiting) {
            if members & self.warp.alive != arrived {
                continue;
            }
            self.warp.paths.retain_mut(|path| {
                path.lanes &= !arrived;
                path.lanes != 0
            });
            self.meet(arrived);
            for (site, lanes) in lanes::groups(&sites, arrived) {
                self.site = site;
                (self.collective_at(site).finish)(
                    self,
                    lanes,
                    &Meeting { lanes: arrived, offers: &offers },
                )?;
                self.warp.add_path(site + 1, lanes, PathState::Ready);
            }
        }
        Ok(())
    }

    fn collective_at(&self, site: u32) -> &'a Collective {
        match &self.grid.kernel.steps[site as usize].action {
            Action::Collective(collective) => collective,
            _ => unreachable!("lanes gather only at collective instructions"),
        }
    }
}
