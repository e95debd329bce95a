//! Flash files that are wrong at the start, or go wrong later.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};

use crate::support::{Server, tesserad, tesserad_under};
use crate::{Folder, ITEMS, count_hits, fill};

fn refusal(mut command: std::process::Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_file_that_cannot_be_used_stops_the_start_with_its_cause() {
    let folder = Folder::new();
    let (file, name) = (folder.flash(), folder.0.path().display());
    let file = file.display();
    for (flags, cause) in [
        (format!("-o ext_path={file}"), "FILE:SIZE"),
        (format!("-o ext_path={file}:64"), "has a unit"),
        (format!("-o ext_path={file}:1m"), "4 MiB to"),
        (format!("-o ext_path={file}:1p"), "127 TiB"),
        (format!("-o ext_path={file}:64m:fast"), "FILE:SIZE"),
        (format!("-o ext_path={file}:8m,ext_path={file}:8m"), "twice"),
        (format!("-o ext_path={file}:8m -e {file}"), "restart file"),
        (format!("-o ext_path={file}:8m -M"), "cannot be used with -M"),
        (format!("-o ext_path={file}:8m,ext_max_frag=2"), "0 to 1"),
        (format!("-o ext_path={file}:8m,ext_speed=2"), "not one of memcached's options"),
        (format!("-o ext_path={name}/missing/file:8m"), "No such file or directory"),
        (format!("-o ext_path={name}:8m"), "Is a directory"),
        ("-o ext_path=/dev/null:8m".into(), "not a plain file"),
    ] {
        let message = refusal(tesserad(&flags));
        assert!(message.contains(cause), "{flags}: {message}");
    }
    refusal(tesserad(&format!("-o ext_path={file}:8m,ext_path={name}/missing/file:8m")));
    assert!(!folder.flash().exists());
    let message = refusal(tesserad("--check-config -o ext_path=/dev/null:8m"));
    assert!(message.contains("not a plain file"), "{message}");
    let message = refusal(tesserad_under("-f 1000", &folder.flags("")));
    assert!(message.contains("cannot reserve 128 MiB"), "{message}");
    assert_eq!(folder.flash().metadata().unwrap().len(), 0);
}

#[test]
fn a_file_is_reserved_private_and_held_by_one_server() {
    let folder = Folder::new();
    fs::write(folder.flash(), "something else").unwrap();
    fs::set_permissions(folder.flash(), Permissions::from_mode(0o644)).unwrap();
    let mut server = folder.start("-m 8");
    server.await_log("is no flash file of Tessera's");
    let file = folder.flash().metadata().unwrap();
    assert_eq!((file.mode() & 0o777, file.len()), (0o600, 128 << 20));

    let mut client = server.connect();
    fill(&mut client, 0);
    let message = refusal(tesserad(&format!("-o ext_path={}:8m", folder.flash().display())));
    assert!(message.contains("another server has the flash file"), "{message}");
    assert_eq!(count_hits(&mut client, 0), ITEMS);
}

#[test]
fn damage_gives_misses_and_a_log_line_and_the_server_goes_on() {
    type Damage = fn(&File);
    let scribble: Damage =
        |file| (1..200).for_each(|n| file.write_all_at(b"?", n * 100_003).unwrap());
    let shift: Damage = |file| {
        let mut bytes = vec![0; 8 << 20];
        file.read_exact_at(&mut bytes, 0).unwrap();
        file.write_all_at(&bytes, 8 << 20).unwrap();
    };
    let cut: Damage = |file| file.set_len(5 << 20).unwrap();
    for (damage, line) in
        [(scribble, "is damaged at"), (shift, "is damaged at"), (cut, "cannot read")]
    {
        let folder = Folder::new();
        let mut server: Server = folder.start("-m 8");
        let mut client = server.connect();
        fill(&mut client, 0);
        damage(&File::options().read(true).write(true).open(folder.flash()).unwrap());
        let hits = count_hits(&mut client, 0);
        assert!((ITEMS / 8..ITEMS).contains(&hits), "{hits} hits");
        assert_eq!(client.stat("", "miss_from_extstore"), (ITEMS - hits) as i64);
        server.await_log(line);
        fill(&mut client, 1);
        assert_eq!(count_hits(&mut client, 1), ITEMS);
    }
}
