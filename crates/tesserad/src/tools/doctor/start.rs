//! What would keep the server from starting.

use super::{Finding, Patient, Status, ok};
use crate::preflight::{self, Gravity, Obstacle};

pub fn ports(&Patient { setup, .. }: &Patient<'_>) -> Finding {
    sum_up(preflight::ports(setup), "the server can listen on each of its addresses")
}

pub fn files(&Patient { setup, .. }: &Patient<'_>) -> Finding {
    sum_up(preflight::files(setup), "the server can create the files that it is to write")
}

pub fn rights(&Patient { setup, .. }: &Patient<'_>) -> Finding {
    sum_up(preflight::rights(&setup.config), "the settings need no right that is lacking")
}

/// Names all obstacles, the gravest first.
fn sum_up(mut obstacles: Vec<Obstacle>, if_none: &str) -> Finding {
    obstacles.sort_by_key(|one| std::cmp::Reverse(one.gravity));
    let Some(worst) = obstacles.first().map(|one| one.gravity) else { return ok(if_none) };
    obstacles.retain(|one| one.gravity > Gravity::Remark || worst == Gravity::Remark);
    let (details, mut remedies): (Vec<_>, Vec<_>) =
        obstacles.into_iter().map(|one| (one.detail, one.remedy)).unzip();
    remedies.dedup();
    let (detail, remedy) = (details.join("; "), remedies.join("; "));
    match worst {
        Gravity::Remark => ok(detail),
        Gravity::Doubt => Status::Warn.because(detail, remedy),
        Gravity::Likely | Gravity::Certain => Status::Fail.because(detail, remedy),
    }
}
