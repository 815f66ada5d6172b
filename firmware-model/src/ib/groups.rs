//! Multicast groups, for cards whose firmware keeps them.

use rustc_hash::FxHashMap;

use super::Gid;

pub struct Groups {
    members: FxHashMap<Gid, Vec<u32>>,
    most_groups: usize,
    most_members: usize,
}

impl Groups {
    pub fn new(most_groups: usize, most_members: usize) -> Self {
        Self {
            members: FxHashMap::default(),
            most_groups,
            most_members,
        }
    }

    pub fn members(&self, group: Gid) -> Vec<u32> {
        self.members
            .get(&group.group())
            .cloned()
            .unwrap_or_default()
    }

    /// `false` if that would pass a limit.
    pub fn attach(&mut self, group: Gid, qp: u32) -> bool {
        if self.members.len() >= self.most_groups && !self.members.contains_key(&group.group()) {
            return false;
        }
        let members = self.members.entry(group.group()).or_default();
        if !members.contains(&qp) && members.len() < self.most_members {
            members.push(qp);
        }
        members.contains(&qp)
    }

    /// Takes a QP out of one group, or out of all. `false` if it was no member.
    pub fn detach(&mut self, group: Option<Gid>, qp: u32) -> bool {
        let mut removed = 0;
        self.members.retain(|name, members| {
            if group.is_none_or(|group| group.group() == *name) {
                removed += members.extract_if(.., |member| *member == qp).count();
            }
            !members.is_empty()
        });
        removed > 0
    }
}
