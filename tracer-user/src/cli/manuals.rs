//! Man pages and shell completions, made from the command line's own definition.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
    (Shell::Zsh, "zsh/vendor-completions"),
];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A folder such as /usr/local/share
    folder: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let write = || {
            let folder = |name| {
                let folder = self.folder.join(name);
                fs::create_dir_all(&folder).map(|()| folder)
            };
            for (shell, place) in COMPLETIONS {
                let command = &mut super::Cli::command();
                clap_complete::generate_to(shell, command, "gputrace", folder(place)?)?;
            }
            clap_mangen::generate_to(super::Cli::command(), folder("man/man1")?)
        };
        write().with_context(|| format!("cannot write under {}", self.folder.display()))
    }
}
