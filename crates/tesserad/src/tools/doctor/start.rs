//! What would keep the server from starting.

use super::{Context, Finding, Status, ok};
use crate::preflight::{self, Obstacle, Severity};

pub fn ports(&Context { plan, .. }: &Context<'_>) -> Finding {
    sum_up(preflight::ports(plan), "the server can listen on each of its addresses")
}

pub fn files(&Context { plan, .. }: &Context<'_>) -> Finding {
    sum_up(preflight::files(plan), "the server can create the files that it is to write")
}

pub fn rights(&Context { plan, .. }: &Context<'_>) -> Finding {
    sum_up(preflight::rights(&plan.config), "the settings need no right that is lacking")
}

/// Names all obstacles, the most severe first.
fn sum_up(mut obstacles: Vec<Obstacle>, if_none: &str) -> Finding {
    obstacles.sort_by_key(|one| std::cmp::Reverse(one.severity));
    let Some(worst) = obstacles.first().map(|one| one.severity) else { return ok(if_none) };
    obstacles.retain(|one| one.severity > Severity::Info || worst == Severity::Info);
    let (details, mut remedies): (Vec<_>, Vec<_>) =
        obstacles.into_iter().map(|one| (one.detail, one.remedy)).unzip();
    remedies.dedup();
    let (detail, remedy) = (details.join("; "), remedies.join("; "));
    match worst {
        Severity::Info => ok(detail),
        Severity::Possible => Status::Warn.because(detail, remedy),
        Severity::Likely | Severity::Certain => Status::Fail.because(detail, remedy),
    }
}
