//! What `infra/deploy` refuses and decides, with stand-ins for its tools. `bench/deploy.py` runs it
//! with the real ones.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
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
        site.write(tool, "#!/bin/sh\nexit 1\n");
        fs::set_permissions(site.path(tool), Permissions::from_mode(0o755)).unwrap();
    }
    assert_has(refusal(&[]), "there is no configuration at \"feedflip.toml\"");
    site.configure("");
    assert_has(refusal(&["--stack", "my_shop"]), "\"my_shop\" is no stack name");
    assert_has(refusal(&["--stack"]), "\"\" is no stack name");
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
            site.write(
                tool,
                format!(
                    "#!/bin/sh\n{start}\necho {tool} \"$@\" >> '{}'\n",
                    site.path("calls").display()
                ),
            );
            fs::set_permissions(site.path(tool), Permissions::from_mode(0o755)).unwrap();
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
    assert_has(deploy(0, unfinished, &["Monitoring=full"]), "MonitoringLevel=full");
    let on_arm = r#"printf '"OutputKey": "Architecture",\n"OutputValue": "arm64"\n'"#;
    let calls = deploy(0, on_arm, &[]);
    assert!(
        calls.contains("--arm64") && !calls.contains("Monitoring") && !calls.contains("Watch"),
        "{calls}"
    );
}
