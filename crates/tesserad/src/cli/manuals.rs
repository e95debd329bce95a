//! Man pages and shell completions, from the same description as `--help`.

use std::io;
use std::path::Path;

use clap_complete::Shell;

/// Laid out as below `/usr/share`.
pub fn generate(folder: &Path) -> io::Result<()> {
    let mut command = super::command("tesserad");
    for (shell, file) in [
        (Shell::Bash, "bash-completion/completions/tesserad"),
        (Shell::Zsh, "zsh/vendor-completions/_tesserad"),
        (Shell::Fish, "fish/vendor_completions.d/tesserad.fish"),
    ] {
        let (path, mut script) = (folder.join(file), Vec::new());
        clap_complete::generate(shell, &mut command, "tesserad", &mut script);
        std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
        std::fs::write(path, script)?;
    }
    let pages = folder.join("man/man1");
    std::fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(super::command("tesserad"), pages)
}
