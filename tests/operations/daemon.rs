//! `-d`, which has no standard error to log to.

use std::os::unix::net::UnixDatagram;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::namespace::in_namespace;
use crate::support::{PATIENCE, tesserad};

#[test]
fn a_failed_save_goes_to_syslog() {
    in_namespace(|namespace| {
        let [devices, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let null = devices.path().join("null");
        std::fs::write(&null, "").unwrap();
        namespace.mount(Path::new("/dev/null"), &null);
        namespace.mount(devices.path(), Path::new("/dev"));
        let syslog = UnixDatagram::bind("/dev/log").unwrap();
        syslog.set_read_timeout(Some(PATIENCE)).unwrap();

        assert!(tesserad("-d -e cache -P pid").current_dir(&state).status().unwrap().success());
        let pid = std::fs::read_to_string(state.path().join("pid")).unwrap();
        let pid = Pid::from_raw(pid.trim().parse().unwrap());
        drop(state);
        kill(pid, Signal::SIGTERM).unwrap();

        let mut message = [0; 1024];
        let bytes = syslog.recv(&mut message).unwrap();
        let message = String::from_utf8_lossy(&message[..bytes]);
        assert!(message.starts_with(&format!("<27>tesserad[{pid}]: ")), "{message}");
        assert!(message.contains("cache cannot be saved: No such file"), "{message}");
    });
}
