//! `unisono manual`

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

/// Where each shell looks, below a prefix's `share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/unisono"),
    (Shell::Fish, "fish/vendor_completions.d/unisono.fish"),
    (Shell::Zsh, "zsh/site-functions/_unisono"),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The directory to write under, such as /usr/local/share or ~/.local/share
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let mut command = public_command().disable_help_subcommand(true);
    command.build();
    write_pages(&command, &args.out.join("man/man1"))?;
    for (shell, file) in COMPLETIONS {
        write(&args.out.join(file), |script| {
            clap_complete::generate(shell, &mut public_command(), "unisono", script);
            Ok(())
        })?;
    }
    Ok(())
}

/// Completion scripts would offer hidden commands too.
fn public_command() -> clap::Command {
    let all = super::Command::command();
    let public = all.get_subcommands().filter(|one| !one.is_hide_set());
    clap::Command::new("unisono")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(public)
}

fn write_pages(command: &clap::Command, directory: &Path) -> Result<()> {
    let page = Man::new(command.clone())
        .source(concat!("unisono ", env!("CARGO_PKG_VERSION")))
        .manual("unisono manual");
    write(&directory.join(page.get_filename()), |text| {
        page.render(text)
    })?;
    command
        .get_subcommands()
        .try_for_each(|command| write_pages(command, directory))
}

fn write(path: &Path, render: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Result<()> {
    let mut text = Vec::new();
    render(&mut text)?;
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}; pass another --out", path.display()))
}
