//! What `infra/deploy` refuses and decides, with stand-ins for its tools. `bench/deploy.py` runs it
//! with the real ones.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::{Site, assert_has, repository};

#[test]
fn missing_tools_and_wrong_arguments_are_named() {
    let site = Site::embedded();
    for tool in ["bash", "dirname", "grep", "sed"] {
        let paths = std::env::var_os("PATH").unwrap();
        let mut paths = std::env::split_paths(&paths).map(|folder| folder.join(tool));
        symlink(paths.find(|path| path.exists()).unwrap(), site.path(tool)).unwrap();
    }
    let refusal = |arguments: &[&str]| {
        let mut command = Command::new(repository().join("infra/deploy"));
        command.args(arguments).env_clear().env("PATH", site.folder.path());
        site.run(2, command.current_dir(&site.folder));
        site.log()
    };
    let tools = ["cargo", "cargo-lambda", "sam"];
    let missing = refusal(&[]);
    for tool in tools {
        assert_has(&missing, &format!("error: {tool} is missing: "));
        stand_in(&site, tool, "exit 1");
    }
    assert_has(refusal(&[]), "there is no configuration at \"feedflip.toml\"");
    site.configure("");
    assert_has(refusal(&["--stack", "my_shop"]), "\"my_shop\" is no stack name");
    assert_has(refusal(&["--stack"]), "\"\" is no stack name");
    assert_has(refusal(&["ApiToken=same", "AdminToken=same"]), "has to differ");
    assert_has(refusal(&["shop"]), "unknown argument shop");
    assert_has(refusal(&["Email=a@example.com"]), "choose from AlertEmail, ApiToken,");
}

#[test]
fn it_looks_at_the_stack_before_it_builds_and_makes_only_a_new_one_lean() {
    let site = Site::embedded();
    site.configure("");
    let deploy = |status, lookup: &str, arguments: &[&str]| {
        site.write("calls", "");
        let sam = format!("[ $1 = list ] && {{ [ -s calls ] || {{ {lookup}; }}; exit; }}");
        for (tool, start) in
            [("sam", &*sam), ("cargo", ""), ("cargo-lambda", ""), ("rustup", ""), ("zig", "")]
        {
            stand_in(&site, tool, start);
        }
        let mut command = site.program(repository().join("infra/deploy"));
        let path = format!("{}:{}", site.folder.path().display(), std::env::var("PATH").unwrap());
        site.run(status, command.args(arguments).env("PATH", path));
        fs::read_to_string(site.path("calls")).unwrap()
    };
    assert_eq!(deploy(2, "echo 'Error: Unable to locate credentials' >&2; exit 1", &[]), "");
    assert_has(site.log(), "Unable to locate credentials");

    let absent = "echo 'Error: The input stack feedflip does not exist' >&2; exit 1";
    let calls = deploy(0, absent, &[]);
    assert_has(&calls, "--x86-64");
    assert_has(&calls, "MonitoringLevel=lean");
    assert_has(&calls, "WatchIncoming=true");
    let unfinished = "echo 'Error: Outputs do not exist for the input stack' >&2; exit 1";
    assert_has(deploy(0, unfinished, &["MonitoringLevel=full"]), "MonitoringLevel=full");
    let on_arm = r#"printf '"OutputKey": "Architecture",\n"OutputValue": "arm64"\n'"#;
    let calls = deploy(0, on_arm, &[]);
    assert!(
        calls.contains("--arm64") && !calls.contains("Monitoring") && !calls.contains("Watch"),
        "{calls}"
    );
}

#[test]
fn a_download_is_deployed_without_compiling() {
    let site = Site::embedded();
    site.configure("");
    fs::create_dir(site.path("infra")).unwrap();
    for name in ["infra/deploy", "infra/template.yaml"] {
        site.install(&repository().join(name), name);
    }
    site.write("infra/prebuilt", "9.9.9 arm64\n");
    stand_in(&site, "cargo", "");
    stand_in(&site, "sam", "[ $1 = list ] && exit");
    let deploy = |status, arguments: &[&str]| {
        site.write("calls", "");
        site.run(status, site.program(site.path("infra/deploy")).args(arguments));
        fs::read_to_string(site.path("calls")).unwrap()
    };
    stand_in(&site, "feedflip", "[ $1 = --version ] && echo feedflip 0.1.0 && exit");
    assert_eq!(deploy(2, &[]), "");
    assert_has(site.log(), "feedflip 9.9.9 is missing");

    stand_in(&site, "feedflip", "[ $1 = --version ] && echo feedflip 9.9.9 && exit");
    assert_eq!(deploy(2, &["Architecture=x86_64"]), "");
    assert_has(site.log(), "these functions are for arm64");
    let calls = deploy(0, &[]);
    assert_has(&calls, "Architecture=arm64");
    assert_has(&calls, "feedflip --config feedflip.toml --stack feedflip config push");
    assert!(!calls.contains("cargo"), "{calls}");
}

/// Writes a program that runs `start`, and then notes its arguments in the file `calls`.
fn stand_in(site: &Site, tool: &str, start: &str) {
    let calls = site.path("calls");
    site.write(
        "script",
        format!("#!/bin/sh\n{start}\necho {tool} \"$@\" >> '{}'\n", calls.display()),
    );
    site.install(&site.path("script"), tool);
}
