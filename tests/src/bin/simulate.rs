//! Runs the simulation: `simulate FROM..TO` for many seeds, or `simulate SEED` to replay one with
//! every call printed.

use std::process::ExitCode;

use feedflip_tests::simulation::{simulate, simulate_all};

fn main() -> ExitCode {
    let seeds = std::env::args().nth(1).unwrap_or_default();
    let sights = match seeds.split("..").map(str::parse).collect::<Result<Vec<u64>, _>>().as_deref()
    {
        Ok(&[seed]) => simulate(seed, true).map(|summary| summary.sights),
        Ok(&[from, to]) if from < to => simulate_all(from..to),
        _ => Err("give a seed, or a range such as 0..20000".to_owned()),
    };
    match sights {
        Ok(sights) => {
            sights.iter().for_each(|(sight, count)| println!("{count:9} {sight:?}"));
            println!("{seeds}: no violation");
            ExitCode::SUCCESS
        }
        Err(violation) => {
            eprintln!("{violation}");
            ExitCode::FAILURE
        }
    }
}
