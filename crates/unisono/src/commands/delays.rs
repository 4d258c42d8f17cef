//! `unisono delays`

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: super::RunDir,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    super::print_json(&crate::control::request_survey(&args.run_dir.path())?)
}
