//! SFTP, FTP and FTPS, against OpenSSH and vsftpd.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::support::{FileServer, Site, assert_has, assert_like, homes, jsonl, wait_for, with};

on_both_back_ends!(sftp_is_read_and_written_across_cuts, ftps_is_read_and_written_across_cuts);

fn sftp_is_read_and_written_across_cuts(site: &Site) {
    read_and_write_across_cuts(site, &FileServer::sftp());
}

fn ftps_is_read_and_written_across_cuts(site: &Site) {
    read_and_write_across_cuts(site, &FileServer::ftp(true));
}

/// Without TLS a cut looks just like the end of the file.
#[test]
fn ftp_is_read_and_written_across_cuts() {
    read_and_write_across_cuts(&Site::embedded(), &FileServer::ftp(false));
}

fn read_and_write_across_cuts(site: &Site, server: &FileServer) {
    let (url, login) = (&server.url, server.login(site));
    let copy = format!(
        "[feeds.homes.destinations.copy]\nkind = 'file'\npath = '{url}/out.jsonl'\n{login}"
    );
    site.configure_source(
        &format!("{url}/in.jsonl"),
        &format!("layout = 'packed'\n{login}\n{copy}"),
    );
    assert_has(&site.sync("failed", json!({}))["reason"], "there is no such file");

    let first = with(homes(0..200), "text", "x".repeat(10_000));
    server.put("in.jsonl", jsonl(&first), 10);
    server.cut(2);
    site.sync_with("--no-deliver", "published", json!({"inserted": 200}));
    assert_eq!(server.cut(0), 0);
    site.assert_published(&first);
    site.ok("deliver homes");
    assert_eq!(fs::read_to_string(server.path("out.jsonl")).unwrap(), jsonl(&first));
    site.sync("unchanged", json!({"seen": 0}));

    let second = with(first.clone(), "price", 1);
    server.put("in.jsonl", jsonl(&second), 5);
    site.sync_with("--no-deliver", "published", json!({"updated": 200}));
    server.cut(u32::MAX);
    let delivery = site.start("deliver homes");
    wait_for("a failed upload", || site.item("homes/copy")["failures"].as_u64() > Some(1));
    assert_eq!(fs::read_to_string(server.path("out.jsonl")).unwrap(), jsonl(&first));
    server.cut(0);
    delivery.wait();
    site.ok("deliver homes");
    assert_eq!(fs::read_to_string(server.path("out.jsonl")).unwrap(), jsonl(&second));
    assert_eq!(server.names(), "in.jsonl\nout.jsonl");
}

#[test]
fn a_host_key_is_always_checked_and_the_error_prints_the_line_to_add() {
    let (site, server) = (Site::embedded(), FileServer::sftp());
    server.put("in.jsonl", jsonl(&homes(0..3)), 10);
    let (source, login, own) =
        (format!("{}/in.jsonl", server.url), server.login(&site), server.fingerprint("host"));
    let line = format!("host_key = \"{own}\"");
    site.configure_source(&source, &login.replace(&format!(", host_key = '{own}'"), ""));
    assert_has(site.sync("failed", json!({}))["reason"].as_str().unwrap(), &line);
    site.configure_source(&source, &login.replace(&own, &server.fingerprint("user")));
    assert_has(&site.sync("failed", json!({}))["reason"], "this may be another server");
    site.configure_source(&source, &login.replace(&own, &server.fingerprint("host2")));
    site.sync("published", json!({"inserted": 3}));

    site.secret(
        "-----BEGIN OPENSSH PRIVATE KEY-----\nc2VjcmV0c2VjcmV0\n-----END OPENSSH PRIVATE KEY-----",
    );
    assert_has(&site.sync("failed", json!({}))["reason"], "has to be a private key");
}

#[test]
fn an_unknown_authority_is_refused() {
    let (site, server) = (Site::embedded(), FileServer::ftp(true));
    site.configure_source(&format!("{}/in.jsonl", server.url), "");
    assert_has(&site.sync("failed", json!({}))["reason"], "`login.ca_certificate`");
}

#[test]
fn patterns_and_drop_folders_work_as_on_a_disk() {
    for server in [FileServer::sftp(), FileServer::ftp(true)] {
        let site = Site::embedded();
        let login = server.login(&site);
        server.put("b one.jsonl", jsonl(&with(homes(0..2), "price", 1)), 25);
        server.put("a.jsonl", jsonl(&with(homes(1..3), "price", 2)), 20);
        server.put("c.jsonl.part", "{", 20);
        server.put("old.jsonl/d.jsonl", jsonl(&homes(7..9)), 20);
        site.configure_source(
            &format!("{}/", server.url),
            &format!("{login}\nmode = 'delta'\nfiles = 'each'\norder = 'time'"),
        );
        assert_like(
            &site.sync("published", json!({"inserted": 3, "updated": 1})),
            json!({"files": ["b one.jsonl", "a.jsonl"]}),
        );
        site.sync("unchanged", json!({"seen": 0}));
        site.configure_source(&format!("{}/**/*.jsonl", server.url), &login);
        site.sync("published", json!({"inserted": 2, "total": 5}));
        std::os::unix::fs::symlink("nowhere", server.path("lost.jsonl")).unwrap();
        assert_has(&site.sync("failed", json!({}))["reason"], "but gives no access to it");
    }
}

#[test]
fn a_file_that_is_still_being_uploaded_is_not_read() {
    let (site, server) = (Site::embedded(), FileServer::sftp());
    site.configure_source(
        &format!("{}/in.jsonl", server.url),
        &format!("settle = '4s'\n{}", server.login(&site)),
    );
    server.put("in.jsonl", "", 0);
    let (has_asked, mut written) = (AtomicBool::new(false), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut file = OpenOptions::new().append(true).open(server.path("in.jsonl")).unwrap();
            while !has_asked.load(Ordering::SeqCst) && written < 1000 {
                file.write_all(jsonl(&homes(written..written + 1)).as_bytes()).unwrap();
                written += 1;
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        assert_has(&site.sync("skipped", json!({}))["reason"], "may still be being uploaded");
        has_asked.store(true, Ordering::SeqCst);
    });
    wait_for("the file to settle", || site.command("sync").output().unwrap().status.success());
    site.assert_published(&homes(0..written));
}

#[test]
fn init_looks_at_a_file_on_a_server_and_writes_no_password_down() {
    let (site, server) = (Site::embedded(), FileServer::ftp(false));
    server.put("in.jsonl", jsonl(&homes(0..3)), 10);
    site.ok(&format!(
        "init {}/in.jsonl --name homes --login user=ftp --login password=hunter22",
        server.url
    ));
    assert!(!fs::read_to_string(site.path("feedflip.toml")).unwrap().contains("hunter22"));
    assert_has(site.run(0, site.command("sync").env("FEED_PASSWORD", "hunter22")), "3 inserted");
}

#[test]
fn an_older_ssh_server_and_an_rsa_key_will_do() {
    for exchange in ["ecdh-sha2-nistp256", "diffie-hellman-group16-sha512"] {
        let server = FileServer::sftp_with("rsa", &format!("KexAlgorithms {exchange}"));
        server.put("in.jsonl", jsonl(&homes(0..3)), 10);
        let site = Site::embedded();
        site.configure_source(&format!("{}/in.jsonl", server.url), &server.login(&site));
        site.sync("published", json!({"inserted": 3}));
    }
}

#[test]
fn an_ftp_listing_that_may_have_been_cut_is_not_trusted() {
    let (site, server) = (Site::embedded(), FileServer::ftp(false));
    server.put("in.jsonl", jsonl(&homes(0..3)), 10);
    (1..10_000).for_each(|number| fs::write(server.path(&format!("{number}.old")), "").unwrap());
    site.configure_source(&format!("{}/*.jsonl", server.url), &server.login(&site));
    assert_has(&site.sync("failed", json!({}))["reason"], "which is where some servers stop");
}

#[test]
fn an_ftp_server_is_asked_for_utf_8_and_may_refuse() {
    let site = Site::embedded();
    let log = site.path("ftp.log");
    let logging = "xferlog_enable=YES log_ftp_protocol=YES vsftpd_log_file";
    let server =
        FileServer::ftp_with(false, &format!("cmds_denied=OPTS {logging}={}", log.display()));
    server.put("café.jsonl", jsonl(&homes(0..3)), 10);
    site.configure_source(&format!("{}/*.jsonl", server.url), &server.login(&site));
    site.sync("published", json!({"inserted": 3}));
    let log = fs::read_to_string(log).unwrap();
    assert_has(&log, "OPTS UTF8 ON");
    assert_has(&log, "550 Permission denied");
}
