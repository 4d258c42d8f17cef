//! `unisono fabric`

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::Subcommand;
use unisono_rdma::rate::{InvalidRateLimit, Link, Rate, RateLimit};
use unisono_rdma::sa::{Options, TimeCode};
use unisono_report::fabric::{self, GivenRate};

use crate::output::print_as;

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Show the path from this host to a LID: rate, MTU, inter-packet delay and lifetime
    Path {
        /// The destination's LID, in decimal or after 0x
        #[arg(long, value_name = "LID", value_parser = unicast_lid)]
        dlid: u16,
        /// The partition to find the path in [default: the administrator's choice]
        #[arg(long, value_name = "KEY", value_parser = partition_key)]
        pkey: Option<u16>,
        #[command(flatten)]
        limit: LimitArgs,
        #[command(flatten)]
        port: PortArgs,
    },
    /// Show the administrator's response time, and the timeouts that follow from it
    Sa(PortArgs),
    /// Explain a rate code or a link, or list every code; needs no hardware
    Rate {
        /// A code such as 17, saquery's rate byte such as 0x91, or a link such as 4xNDR
        #[arg(value_name = "RATE", value_parser = given_rate)]
        rate: Option<GivenRate>,
        /// The sending port's code or link, to find the inter-packet delay into RATE
        #[arg(long, value_name = "RATE", value_parser = given_rate, requires = "rate")]
        local: Option<GivenRate>,
        #[command(flatten)]
        limit: LimitArgs,
    },
    /// Convert between a response time code and a duration; needs no hardware
    RespTime {
        /// A code from 0 to 31, or a duration such as 200ms
        #[arg(value_name = "VALUE", value_parser = given_time)]
        value: GivenTime,
    },
}

#[derive(clap::Args, Debug)]
struct PortArgs {
    /// The device to ask from [default: the first with an active InfiniBand port]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The port to ask from [default: the first active one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    port: Option<u8>,
    /// The name or path of libibumad
    #[arg(long, value_name = "PATH", default_value = Options::DEFAULT_LIBRARY)]
    umad_library: PathBuf,
}

#[derive(Clone, Copy, Debug)]
enum GivenTime {
    Code(TimeCode),
    Duration(Duration),
}

#[derive(clap::Args, Debug)]
struct LimitArgs {
    /// Replace rate codes above this one, as OpenSM does: 2 to 25, or 63 for no limit
    #[arg(long, value_name = "N", value_parser = max_rate_enum)]
    max_rate_enum: Option<u8>,
    /// Replace rate codes above 18; with --max-rate-enum, the lower limit wins
    #[arg(long)]
    use_original_extended_sa_rates_only: bool,
}

impl LimitArgs {
    fn limit(&self) -> Result<RateLimit, InvalidRateLimit> {
        RateLimit::new(self.max_rate_enum, self.use_original_extended_sa_rates_only)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let report = match args.command {
        Command::Path {
            dlid,
            pkey,
            limit,
            port,
        } => fabric::path(&options(port, pkey), dlid, limit.limit()?)?,
        Command::Sa(args) => fabric::sa(&options(args, None))?,
        Command::Rate { rate, local, limit } => match rate {
            Some(rate) => fabric::rate(rate, local.map(|local| local.rate), limit.limit()?),
            None => fabric::all_rates(limit.limit()?),
        },
        Command::RespTime { value } => match value {
            GivenTime::Code(code) => fabric::time_code(code),
            GivenTime::Duration(duration) => fabric::covering_code(duration),
        },
    };
    print_as(args.json, &report.keys, &report)
}

fn options(args: PortArgs, pkey: Option<u16>) -> Options {
    Options {
        library: args.umad_library,
        device: args.device,
        port: args.port,
        pkey,
    }
}

fn unicast_lid(text: &str) -> Result<u16, &'static str> {
    number(text, 1..=0xbfff).ok_or("give a unicast LID, from 1 to 49151 (0xbfff)")
}

fn partition_key(text: &str) -> Result<u16, &'static str> {
    number(text, 0..=0xffff)
        .filter(|key| key & 0x7fff != 0)
        .ok_or("give a partition key, from 0x0001 to 0x7fff or from 0x8001 to 0xffff")
}

fn given_rate(text: &str) -> Result<GivenRate, String> {
    // saquery prints the selector with the code. In decimal, 100 would more likely mean Gb/s.
    if let Some(byte) = number(text, 0..=u8::MAX)
        && (byte < 64 || text.starts_with("0x"))
    {
        let rate = Rate::from_code(byte & 0x3f);
        return Ok(GivenRate { rate, link: None });
    }
    let squeeze = |text: &str| text.replace(' ', "").to_ascii_lowercase();
    let link = Link::all()
        .find(|link| squeeze(&link.to_string()) == squeeze(text))
        .ok_or("give a code from 0 to 63, or a link such as 4xNDR; `fabric rate` lists them")?;
    let rate = Rate::of_link(link).ok_or_else(|| format!("{link} has no rate code"))?;
    Ok(GivenRate {
        rate,
        link: Some(link),
    })
}

fn given_time(text: &str) -> Result<GivenTime, &'static str> {
    let code = number(text, 0..=TimeCode::MAX_FIVE_BITS.exponent()).and_then(TimeCode::new);
    let duration = humantime::parse_duration(text).ok();
    (code.map(GivenTime::Code))
        .or(duration.map(GivenTime::Duration))
        .ok_or("give a code from 0 to 31, or a duration with its unit, such as 200ms")
}

fn max_rate_enum(text: &str) -> Result<u8, String> {
    let code =
        number(text, 0..=u8::MAX).ok_or("give a rate code from 2 to 25, or 63 for no limit")?;
    RateLimit::new(Some(code), false)
        .map(|_| code)
        .map_err(|error| error.to_string())
}

/// A number within `range`: decimal, or hexadecimal after `0x` as the InfiniBand tools print them.
fn number<T: TryFrom<u64> + PartialOrd>(text: &str, range: RangeInclusive<T>) -> Option<T> {
    let (digits, radix) = text
        .strip_prefix("0x")
        .map_or((text, 10), |digits| (digits, 16));
    let value = T::try_from(u64::from_str_radix(digits, radix).ok()?).ok()?;
    range.contains(&value).then_some(value)
}
