use std::num::NonZeroU64;

use tessera_protocol::{Delete, Reply};
use tessera_store::{Marks, NewItem, NoRoom, Now, Partition};

use super::{Executor, new_marks};
use crate::batch::JobView;
use crate::shard::counters::{CacheCounter, ClassCounter};

impl Executor {
    #[inline(never)]
    pub(super) fn delete(
        &mut self,
        partition: &mut Partition,
        job: &JobView<'_>,
        delete: &Delete,
        now: Now,
    ) -> Result<Reply, NoRoom> {
        let mut entry = partition.entry(job.key, now);
        let old = entry.item();
        let Some(old) = old.filter(|&old| delete.compare.is_none_or(|id| id == self.cas_of(old)))
        else {
            self.counters[CacheCounter::DeleteMisses] += 1;
            // A larger cache may have had the item.
            if old.is_none() {
                self.profiler.remove(job.key, now);
            }
            return Ok(if old.is_some() { Reply::Exists } else { Reply::NotFound });
        };
        let (stale, size_class) = (Marks::STALE.only_if(delete.invalidate), old.size_class());
        if let Some(flags) = delete.empty {
            // Emptying alone keeps the id.
            let kept_cas = NonZeroU64::new(old.cas()).filter(|_| !delete.invalidate);
            let (cas, marks) = (delete.new_cas.or(kept_cas), new_marks(job).with(stale));
            let expiry = self.expiry(delete.exptime.unwrap_or_default(), now);
            self.write(entry, NewItem { flags, expiry, marks, cas, blob: None, inline: &[] })?;
        } else if delete.invalidate {
            let marks = old.marks().with(stale).without(Marks::WIN_SENT);
            entry.renew_cas(delete.new_cas)?;
            entry.set_marks(marks);
            delete
                .exptime
                .into_iter()
                .for_each(|exptime| entry.set_expiry(self.expiry(exptime, now)));
        } else {
            self.profiler.remove(job.key, now);
            entry.remove();
        }
        self.counters[(size_class, ClassCounter::DeleteHits)] += u64::from(!delete.invalidate);
        Ok(Reply::Deleted)
    }
}
