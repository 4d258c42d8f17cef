//! `unisono manual`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap_complete::Shell;
use clap_mangen::Man;
use unisono_output::{Inputs, Kind, Target, cannot_write, head};

/// Where each shell looks, below a prefix's `share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/unisono"),
    (Shell::Fish, "fish/vendor_completions.d/unisono.fish"),
    (Shell::Zsh, "zsh/site-functions/_unisono"),
];

const SCRIPT: Kind = Kind {
    name: "a completion script of unisono",
    matches: |file| {
        let (head, marks) = (head(file), ["_unisono() {", "function __fish_unisono_"]);
        marks.iter().any(|mark| head.contains(mark))
    },
    may_stream: false,
};
const PAGE: Kind = Kind {
    name: "a man page of unisono",
    matches: |file| {
        head(file)
            .lines()
            .any(|line| line.starts_with(".TH unisono"))
    },
    may_stream: false,
};

/// A file to write.
type Output = (PathBuf, Kind, Vec<u8>);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The directory to write under, such as /usr/local/share or ~/.local/share
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

/// `all` is the whole command line.
pub fn run(args: Args, all: &clap::Command) -> Result<()> {
    let mut command = public_command(all).disable_help_subcommand(true);
    command.build();
    let mut outputs = Vec::new();
    add_pages(&command, &args.out.join("man/man1"), &mut outputs)?;
    for (shell, file) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public_command(all), "unisono", &mut script);
        outputs.push((args.out.join(file), SCRIPT, script));
    }
    let targets = outputs.iter().map(|(path, kind, _)| {
        Target::new(path, *kind, Inputs::default()).map_err(cannot_write(path, "--out"))
    });
    for (target, (path, _, text)) in targets.collect::<Result<Vec<_>, _>>()?.iter().zip(&outputs) {
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| target.write(text))
            .map_err(cannot_write(path, "--out"))?;
    }
    Ok(())
}

/// Completion scripts would offer hidden commands too.
fn public_command(all: &clap::Command) -> clap::Command {
    let public = all.get_subcommands().filter(|one| !one.is_hide_set());
    clap::Command::new("unisono")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(public)
}

fn add_pages(command: &clap::Command, directory: &Path, outputs: &mut Vec<Output>) -> Result<()> {
    let page = Man::new(command.clone())
        .source(concat!("unisono ", env!("CARGO_PKG_VERSION")))
        .manual("unisono manual");
    let mut text = Vec::new();
    page.render(&mut text)?;
    outputs.push((directory.join(page.get_filename()), PAGE, text));
    command
        .get_subcommands()
        .try_for_each(|command| add_pages(command, directory, outputs))
}
