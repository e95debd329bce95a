use nix::sys::resource::RLIM_INFINITY;

use super::{Finding, Patient, Status, ok};

const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_RESOURCE: u32 = 24;

pub fn open_files(patient: &Patient<'_>) -> Finding {
    let (clients, host) = (patient.setup.config.max_connections, patient.host);
    let needed = clients + patient.setup.own_descriptors();
    let ceiling = host.sysctl("fs.nr_open").and_then(|number| number.parse().ok());
    let raised = ceiling.filter(|_| host.has_capability(CAP_SYS_RESOURCE));
    let limit = patient.max_open_files.max(raised.unwrap_or_default());
    let detail = format!("-c {clients} needs {needed} open files, and the server can have {limit}");
    if needed <= limit {
        return ok(detail);
    }
    Status::Warn
        .because(detail, format!("lower -c, or raise `ulimit -Hn` or LimitNOFILE to {needed}"))
}

pub fn locked_memory(patient: &Patient<'_>) -> Finding {
    let limit = match patient.max_locked_bytes {
        RLIM_INFINITY => "there is no limit".into(),
        bytes => format!("the limit is {} KiB", bytes >> 10),
    };
    match patient.setup.config.locks_memory {
        false => ok(format!("-k is not given; {limit}")),
        true if patient.may_lock() => ok("-k can lock all memory"),
        true => Status::Warn.because(
            format!("-k will have no effect: {limit}"),
            "set `ulimit -l unlimited` or LimitMEMLOCK=infinity",
        ),
    }
}

impl Patient<'_> {
    pub(super) fn may_lock(&self) -> bool {
        self.max_locked_bytes == RLIM_INFINITY
            || self.host.has_capability(CAP_SYS_RESOURCE)
            || self.host.has_capability(CAP_IPC_LOCK) && self.setup.config.user == "root"
    }
}
