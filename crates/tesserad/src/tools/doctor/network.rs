//! Checks of NIC interrupts, and of who can reach the server.

use std::collections::BTreeSet;

use tessera_host::Host;

use super::{Context, Finding, Status, ok};
use crate::plan::Plan;

const ISOLATE: &str = "run `tesserad irq-isolate plan --interface";
const IS_LOCAL: &str = "clients are on this host, so no NIC carries their requests";

fn is_local(plan: &Plan) -> bool {
    plan.addresses.iter().all(|address| address.public().next().is_none())
}

/// The interfaces that are up and have interrupts, with those.
fn nics(host: &Host) -> Vec<(String, Vec<u32>)> {
    let up = host.interfaces().into_iter().filter(|name| host.is_up(name));
    let irqs = |name: &str| Vec::from_iter(host.queue_irqs(name).iter().map(|irq| irq.number));
    up.map(|name| (name.clone(), irqs(&name))).filter(|(_, irqs)| !irqs.is_empty()).collect()
}

pub fn irqs(&Context { plan, host, .. }: &Context<'_>) -> Finding {
    if is_local(plan) {
        return ok(IS_LOCAL);
    }
    let (nics, cpus) = (nics(host), plan.layout.used_cpus());
    let intrudes = |irq: &&u32| host.irq_affinity(**irq).is_some_and(|on| on.intersects(&cpus));
    let counts = nics.iter().map(|(name, irqs)| (name, irqs.iter().filter(intrudes).count()));
    let counts = Vec::from_iter(counts.filter(|(_, count)| *count > 0));
    let Some((first, _)) = counts.first() else {
        return match nics.len() {
            0 => ok("no NIC with interrupts is visible from here"),
            _ => ok(format!("no NIC interrupts the reactors' CPUs ({cpus})")),
        };
    };
    let listed = Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} of {name}")));
    Status::Warn.because(
        format!("IRQs may fire on the reactors' CPUs ({cpus}): {}", listed.join(", ")),
        format!("{ISOLATE} {first}`, then `apply`, and set the reactors.cpus that it prints"),
    )
}

pub fn irqbalance(&Context { plan, host, .. }: &Context<'_>) -> Finding {
    if is_local(plan) {
        return ok(IS_LOCAL);
    }
    let Some(daemon) = host.irqbalance() else { return ok("irqbalance is not running") };
    let is_free = |(_, irqs): &(String, Vec<u32>)| irqs.iter().any(|&irq| daemon.may_move(irq));
    match nics(host).into_iter().find(is_free) {
        None => ok("irqbalance is running, and may move no NIC's IRQs"),
        Some((name, _)) => Status::Warn.because(
            format!("irqbalance is running, and may move the IRQs of {name}"),
            format!("{ISOLATE} {name}`, then `apply`, which bans it from them; or stop it"),
        ),
    }
}

pub fn authentication(&Context { plan, .. }: &Context<'_>) -> Finding {
    if plan.secrets.logins.is_some() {
        return ok("clients have to log in");
    }
    let open = plan.addresses.iter().flat_map(|address| address.unauthenticated());
    match Vec::from_iter(BTreeSet::from_iter(open)).join(", ") {
        open if open.is_empty() => ok("clients are on this host, or need a certificate"),
        open => Status::Warn.because(
            format!("anybody who can reach {open} can read, write and flush the cache"),
            "listen on loopback with -l, or require a login (-Y, -S) or a client certificate \
             (mtls:) and leave UDP off; else make sure that a firewall admits only your clients",
        ),
    }
}
