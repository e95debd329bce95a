//! The commands beside the server. None of these cases can change the machine.

use std::process::Command;

use crate::support::BINARY;

/// The exit code, and all that was printed.
pub fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

pub fn run(arguments: &str) -> (i32, String) {
    outcome(Command::new(BINARY).args(arguments.split_whitespace()))
}

#[test]
fn the_doctor_gives_every_check_as_text_and_as_json() {
    // No host has that much memory.
    let (code, text) = run("doctor -l 192.0.2.1 -m 15t");
    let (json_code, json) = run("-m 15t doctor --json -l 192.0.2.1");
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    let checks = report["checks"].as_array().unwrap();
    assert_eq!((code, json_code, checks.len(), &report["status"]), (1, 1, 18, &"fail".into()));
    for check in checks {
        let [status, name] = ["status", "name"].map(|field| check[field].as_str().unwrap());
        // That one watches the machine's load, which can change between the two runs.
        let statuses = if name == "shared_cpus" { &["ok", "warn"][..] } else { &[status] };
        let is_shown = |status| text.contains(&format!("\n{status:4}  {name} "));
        assert!(statuses.iter().any(is_shown), "{name}: {text}");
        assert_eq!(check["remedy"].is_null(), status == "ok");
    }
    assert!(text.contains("fail  memory_limit") && text.contains("warn  authentication"), "{text}");
    assert_eq!(run("doctor -l 127.0.0.1 -p -1 -m 2").0, 0);
}

#[test]
fn a_bad_command_is_named() {
    for (arguments, code, expected) in [
        ("doctor --config absent.toml", 64, "absent.toml"),
        ("doctor --json -t 0", 64, "\"error\": \"-t: reactors.count"),
        ("docter -l 127.0.0.1 --check-config", 1, "did you mean `tesserad doctor`?"),
        ("irq-isolate plan", 64, "--interface"),
        ("irq-isolate plan --interface absent0", 64, "no interface \"absent0\""),
        ("irq-isolate plan --interface lo --irq-cpus 2-1", 64, "such as 0-1"),
        ("irq-isolate plan --interface lo --irq-cpus 1023", 64, "CPU 1023 does not exist"),
        // `tessera-irq@.service` tries again unless the code is 64.
        ("irq-isolate apply --watch --interface absent0", 71, "no interface \"absent0\""),
        ("irq-isolate apply --watch --interface absent0 --irq-cpsu 0", 64, "--irq-cpus"),
        ("-t 2 irq-isolate plan --interface lo", 1, "none of the server's flags"),
        ("reload 0", 1, "0 is not in 1.."),
        ("reload 2147483647", 71, "cannot signal process 2147483647"),
        ("generate /dev/null", 71, "cannot write in /dev/null"),
        ("--check-config --set metrics.listen=9150", 64, "with a port"),
    ] {
        let (found, text) = run(arguments);
        assert!(found == code && text.contains(expected), "{arguments}: {found} {text}");
    }
}

#[test]
fn manuals_and_completions_cover_the_commands() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(run(&format!("generate {}", folder.path().display())), (0, String::new()));
    for (file, expected) in [
        ("man/man1/tesserad.1", "memory\\-limit"),
        ("man/man1/tesserad-irq-isolate-apply.1", "watch"),
        ("bash-completion/completions/tesserad", "--irq-cpus"),
        ("zsh/vendor-completions/_tesserad", "--json"),
        ("fish/vendor_completions.d/tesserad.fish", "doctor"),
    ] {
        assert!(std::fs::read_to_string(folder.path().join(file)).unwrap().contains(expected));
    }
}
