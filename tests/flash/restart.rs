//! What becomes of the values on flash when the server is started again.

use std::fs::File;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::support::Server;
use crate::{Folder, ITEMS, count_hits, fill};

#[test]
fn values_stay_on_flash_through_restarts_with_other_settings() {
    let folder = Folder::new();
    let server = folder.start("-m 24 -t 2");
    fill(&mut server.connect(), 0);
    let ids = |server: &Server| {
        [0, 7, ITEMS - 1].map(|key| server.connect().ask(&format!("mg {key} c f")))
    };
    let first_ids = ids(&server);
    assert!(server.stop(SIGTERM).success());
    assert!(folder.0.path().join("restart").metadata().unwrap().len() < 24 << 20);

    for flags in ["-m 8 -t 3", "-m 64 -t 1 --set io.backend=epoll"] {
        let server = folder.start(flags);
        assert_eq!(
            (count_hits(&mut server.connect(), 0), ids(&server)),
            (ITEMS, first_ids.clone())
        );
        assert!(server.stop(SIGTERM).success());
    }
    let server = folder.start("-m 8");
    (1..5).for_each(|version| fill(&mut server.connect(), version));
    assert_eq!(count_hits(&mut server.connect(), 4), ITEMS);
}

#[test]
fn after_a_crash_nothing_is_trusted() {
    let folder = Folder::new();
    let server = folder.start("-m 8");
    fill(&mut server.connect(), 0);
    server.stop(SIGTERM);
    folder.start("-m 8").stop(SIGKILL);
    assert_eq!(count_hits(&mut folder.start("-m 8").connect(), 0), 0);
}

#[test]
fn items_are_left_out_if_their_flash_file_is_not_as_it_was_left() {
    type Change = fn(&Folder) -> String;
    let used: Change = |folder| {
        drop(Server::start(&format!("-o ext_path={}:128m", folder.flash().display())));
        folder.flags("")
    };
    let cut: Change = |folder| {
        File::options().write(true).open(folder.flash()).unwrap().set_len(1 << 20).unwrap();
        folder.flags("")
    };
    let resized: Change = |folder| folder.flags("").replace(":128m", ":64m");
    let dropped: Change = |folder| folder.flags("--set flash.files=");
    for (change, why) in [
        (used, "have been replaced or used since"),
        (cut, "have been replaced or used since"),
        (resized, "sizes or segments have changed"),
        (dropped, "there is no flash tier now"),
    ] {
        let folder = Folder::new();
        let server = folder.start("-m 8");
        fill(&mut server.connect(), 0);
        let in_memory = ITEMS as i64 - server.connect().stat("", "extstore_objects_used");
        server.stop(SIGTERM);
        let mut server = Server::start(&change(&folder));
        server.await_log(why);
        let mut client = server.connect();
        assert_eq!(client.stat("", "curr_items"), in_memory);
        assert_eq!(count_hits(&mut client, 0) as i64, in_memory);
    }
}
