//! Checks of the limits on open files and locked memory.

use nix::sys::resource::RLIM_INFINITY;

use super::{Context, Finding, Status, ok};

const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_RESOURCE: u32 = 24;

pub fn open_files(context: &Context<'_>) -> Finding {
    let (clients, host) = (context.plan.config.max_connections, context.host);
    let needed = clients + context.plan.own_descriptors();
    let ceiling = host.sysctl("fs.nr_open").and_then(|number| number.parse().ok());
    let raised = ceiling.filter(|_| host.has_capability(CAP_SYS_RESOURCE));
    let limit = context.max_open_files.max(raised.unwrap_or_default());
    let detail = format!("-c {clients} needs {needed} open files, and the server can have {limit}");
    if needed <= limit {
        return ok(detail);
    }
    Status::Warn
        .because(detail, format!("lower -c, or raise `ulimit -Hn` or LimitNOFILE to {needed}"))
}

pub fn locked_memory(context: &Context<'_>) -> Finding {
    let limit = match context.max_locked_bytes {
        RLIM_INFINITY => "there is no limit".into(),
        bytes => format!("the limit is {} KiB", bytes >> 10),
    };
    match context.plan.config.locks_memory {
        false => ok(format!("-k is not given; {limit}")),
        true if context.may_lock() => ok("-k can lock all memory"),
        true => Status::Warn.because(
            format!("-k will have no effect: {limit}"),
            "set `ulimit -l unlimited` or LimitMEMLOCK=infinity",
        ),
    }
}

impl Context<'_> {
    pub(super) fn may_lock(&self) -> bool {
        self.max_locked_bytes == RLIM_INFINITY
            || self.host.has_capability(CAP_SYS_RESOURCE)
            || self.host.has_capability(CAP_IPC_LOCK) && self.plan.config.user == "root"
    }
}
