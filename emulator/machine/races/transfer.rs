//! How synchronisation passes facts between threads.

use super::knowledge::Acquired;
use super::{Agent, Engine, Fact, Knowledge, Published, Scope};
use crate::lanes::{self, ALL, Mask, Row};
use crate::memory::SHARED;
use crate::run::Context;
use std::collections::HashMap;
use std::sync::PoisonError;

/// The facts at each address that has had a fenced atomic write.
pub type Signals = HashMap<u64, Published>;

impl Context<'_, '_> {
    /// Ends the present moment of logical time, and returns it.
    pub fn tick(&mut self) -> u32 {
        self.cluster.now += 1;
        self.cluster.now - 1
    }

    /// The fact that what an engine did for these lanes up to `time` is complete.
    pub fn completed(&self, engine: Engine, lanes: Mask, time: u32) -> Fact {
        let agent = Agent::engine(engine, self.warp.index);
        Fact { block: self.block_number(), agent, lanes, time, fence: None }
    }

    /// Orders the earlier accesses of these lanes before their later ones, as `__syncwarp` does.
    #[inline]
    pub fn meet(&mut self, lanes: Mask) {
        let (time, block, agent) =
            (self.tick(), self.block_number(), Agent::threads(self.warp.index));
        let (order, is_whole) = (&mut self.warp.order, lanes == self.warp.alive);
        order.known.share(lanes);
        if is_whole {
            order.met = time;
        } else {
            order.known.add(Fact { block, agent, lanes, time, fence: None }, lanes);
        }
        order.known.prune(block, agent, if is_whole { ALL } else { 0 });
    }

    /// Adds to `into` all that has happened before any of these lanes.
    pub fn release(&mut self, lanes: Mask, into: &mut Knowledge) {
        let (block, agent, now) =
            (self.block_number(), Agent::threads(self.warp.index), self.tick());
        let (of_block, of_warp) = (&self.block().order, &self.warp.order);
        let own = if lanes == self.warp.alive { ALL } else { lanes };
        for (agent, lanes, time) in
            [(Agent::EVERY_WARP, ALL, of_block.met), (agent, own, now), (agent, ALL, of_warp.met)]
        {
            into.add(Fact { block, agent, lanes, time, fence: None }, ALL);
        }
        into.join(&of_block.known, ALL, ALL);
        into.join(&of_warp.known, lanes, ALL);
    }

    /// Lets the next atomic write of these lanes pass on what has happened before them. Lanes that
    /// execute a fence together are also taken to be ordered by it, as they are on a device.
    pub fn fence(&mut self, lanes: Mask, scope: Scope) {
        let mut before = Knowledge::default();
        self.release(lanes, &mut before);
        for fact in before.facts(ALL) {
            self.warp.order.known.add(Fact { fence: fact.fence.max(Some(scope)), ..fact }, lanes);
        }
    }

    /// Attaches the fenced facts of each lane to the address that it writes atomically.
    pub fn publish(&mut self, addresses: &Row<u64>, active: Mask) {
        for (address, lanes) in lanes::groups(addresses, active) {
            let known = [(&self.block().order.known, ALL), (&self.warp.order.known, lanes)];
            let facts = known.iter().flat_map(|(known, lanes)| known.facts(*lanes));
            let facts = Vec::from_iter(facts.filter(|fact| fact.fence.is_some()));
            if facts.is_empty() {
                continue;
            }
            let acquired = known.iter().flat_map(|(known, lanes)| known.acquired(*lanes));
            let acquired = Vec::from_iter(acquired.filter(|old| old.address != address).cloned());
            self.with_signals(address, |signals, key| {
                let published = signals.entry(key).or_default();
                facts.into_iter().for_each(|fact| published.add(fact));
                acquired.iter().for_each(|acquired| published.join(&acquired.facts));
            });
        }
    }

    /// Gives each lane the facts at the address that it reads atomically.
    ///
    /// PTX asks for a fence after such a read too. The pattern in NVIDIA's programming guide has
    /// none, and much real code follows it, so it is not required here.
    pub fn acquire(&mut self, addresses: &Row<u64>, active: Mask) {
        let (own, size) = (self.block_number(), self.grid.cluster_size);
        for (address, lanes) in lanes::groups(addresses, active) {
            let found = self.with_signals(address, |signals, key| signals.get(&key).cloned());
            let Some(facts) = found else { continue };
            let known = &mut self.warp.order.known;
            for block in own / size * size..(own / size + 1) * size {
                let needed = Some(if block == own { Scope::Block } else { Scope::Cluster });
                let visible = facts.about(block).iter().filter(|fact| fact.fence >= needed);
                visible.for_each(|fact| known.add(*fact, lanes));
            }
            known.acquire(Acquired { address, facts }, lanes);
        }
    }

    /// Calls `visit` with the table that holds the facts at `address`, and with their key in it.
    fn with_signals<T>(&mut self, address: u64, visit: impl FnOnce(&mut Signals, u64) -> T) -> T {
        match SHARED.offset(address).map(|offset| self.shared_target(offset)) {
            Some((rank, offset)) => {
                visit(&mut self.cluster.signals, (rank as u64) << 32 | u64::from(offset))
            }
            None => visit(
                &mut self.grid.signals.lock().unwrap_or_else(PoisonError::into_inner),
                address,
            ),
        }
    }
}
