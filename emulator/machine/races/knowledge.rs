//! Sets of facts about which accesses have happened before.

use super::{Access, Agent, Published, Scope};
use crate::lanes::{self, ALL, Mask};

/// The accesses that some lanes of one agent made up to `time` have happened before.
#[derive(Clone, Copy, Debug)]
pub struct Fact {
    pub block: u32,
    pub agent: Agent,
    pub lanes: Mask,
    pub time: u32,
    /// The scope of the widest fence that has followed those accesses. An atomic write passes on
    /// only facts that have been fenced.
    pub fence: Option<Scope>,
}

impl Fact {
    fn is_about(&self, block: u32, agent: Agent) -> bool {
        let is_agent = self.agent == agent || self.agent == Agent::EVERY_WARP && agent.is_thread();
        self.block == block && is_agent
    }

    /// The lanes for which this fact covers `access`.
    fn covered(&self, access: &Access) -> Mask {
        if self.is_about(access.block, access.agent) && access.time <= self.time {
            self.lanes
        } else {
            0
        }
    }

    /// True if one of the `known` facts says all that this one does.
    pub(super) fn follows_from(&self, known: &[Self]) -> bool {
        known.iter().any(|known| known.implies(self))
    }

    fn implies(&self, other: &Self) -> bool {
        self.is_about(other.block, other.agent)
            && self.time >= other.time
            && self.fence >= other.fence
            && other.lanes & !self.lanes == 0
    }
}

/// The facts that were read from one address.
#[derive(Clone)]
pub struct Acquired {
    pub address: u64,
    pub facts: Published,
}

/// Facts, each with the lanes of a warp that know it. If the owner is not a warp, those are `ALL`.
#[derive(Clone, Default)]
pub struct Knowledge {
    facts: Vec<(Fact, Mask)>,
    acquired: Vec<(Acquired, Mask)>,
}

impl Knowledge {
    pub fn add(&mut self, fact: Fact, mut knowers: Mask) {
        for (known, lanes) in &self.facts {
            knowers &= if known.implies(&fact) { !lanes } else { ALL };
        }
        if knowers != 0 {
            self.facts.retain_mut(|(known, lanes)| {
                *lanes &= if fact.implies(known) { !knowers } else { ALL };
                *lanes != 0
            });
            self.facts.push((fact, knowers));
        }
    }

    pub fn acquire(&mut self, new: Acquired, knowers: Mask) {
        /// Beyond this many addresses, their facts are merged, so that searches stay short.
        const MAX_ADDRESSES: usize = 8;
        let is_same = |old: &Acquired| old.facts.is_same(&new.facts);
        if let Some((_, lanes)) = self.acquired.iter_mut().find(|(old, _)| is_same(old)) {
            *lanes |= knowers;
            return;
        }
        self.acquired.push((new, knowers));
        if self.acquired.len() > MAX_ADDRESSES {
            let (mut merged, mut lanes) = (Published::default(), 0);
            for (old, knowers) in self.acquired.drain(..) {
                merged.join(&old.facts);
                lanes |= knowers;
            }
            self.acquired.push((Acquired { address: 0, facts: merged }, lanes));
        }
    }

    /// Tells the lanes `to` everything that any of the lanes `from` knows in `other`.
    pub fn join(&mut self, other: &Self, from: Mask, to: Mask) {
        other.facts(from).for_each(|fact| self.add(fact, to));
        other.acquired(from).for_each(|acquired| self.acquire(acquired.clone(), to));
    }

    /// Drops the unfenced facts about one agent that newer ones have replaced for all their knowers.
    /// Those of the lanes in `superseded` are dropped in any case.
    pub fn prune(&mut self, block: u32, agent: Agent, superseded: Mask) {
        /// A shorter list is not worth the work.
        const LONG: usize = 64;
        if self.facts.len() < if superseded == 0 { LONG } else { 1 } {
            return;
        }
        // For each lane of the agent, the lanes that know a newer fact about it.
        let mut informed = lanes::row(|lane| if lanes::has(superseded, lane) { ALL } else { 0 });
        self.facts.sort_by_key(|(fact, _)| std::cmp::Reverse(fact.time));
        self.facts.retain(|&(fact, knowers)| {
            let tells = |is_new, lane: usize| {
                let before = informed[lane];
                informed[lane] |= knowers;
                is_new || informed[lane] != before
            };
            (fact.block, fact.agent, fact.fence) != (block, agent, None)
                || lanes::each(fact.lanes).fold(false, tells)
        });
    }

    /// Tells each of these lanes everything that any of them knows.
    pub fn share(&mut self, lanes: Mask) {
        let facts = self.facts.iter_mut().map(|entry| &mut entry.1);
        for knowers in facts.chain(self.acquired.iter_mut().map(|entry| &mut entry.1)) {
            *knowers |= if *knowers & lanes != 0 { lanes } else { 0 };
        }
    }

    /// The facts that any of these lanes knows, apart from those in [`acquired`](Self::acquired).
    pub fn facts(&self, lanes: Mask) -> impl Iterator<Item = Fact> {
        self.facts.iter().filter(move |entry| entry.1 & lanes != 0).map(|entry| entry.0)
    }

    pub fn acquired(&self, lanes: Mask) -> impl Iterator<Item = &Acquired> {
        self.acquired.iter().filter(move |entry| entry.1 & lanes != 0).map(|entry| &entry.0)
    }

    /// The lanes of the agent of `access` whose access is known to any of `knowers`.
    pub fn covered(&self, access: &Access, knowers: Mask) -> Mask {
        let acquired =
            self.acquired(knowers).flat_map(|acquired| acquired.facts.about(access.block));
        let fenced = acquired.copied().filter(|fact| fact.fence == Some(Scope::Device));
        self.facts(knowers).chain(fenced).fold(0, |lanes, fact| lanes | fact.covered(access))
    }
}
