//! Lints for a destination's table.

use super::Linter;
use super::address::{check_location, check_url, lint_request};
use crate::config::{DatabaseUrl, Destination, DestinationKind, WithSecrets};
use crate::template::{Markup, Template};

pub(super) fn lint(linter: &mut Linter, to: &Destination) {
    if let Some(filter) = &to.filter {
        linter.condition("where", filter);
    }
    if to.kind == DestinationKind::Sql {
        return lint_database(linter, to);
    }
    let removal = to.delete.clone().unwrap_or_default();
    for (key, template) in [("template", &to.template), ("delete.template", &removal.template)] {
        if let Some(template) = template {
            linter.check(key, to.compile(template).and_then(|template| template.check()));
        }
    }
    for (key, url) in [("url", &to.url), ("delete.url", &removal.url)] {
        if let Some(url) = url.as_ref().map(WithSecrets::as_written) {
            linter.check(key, check_url(Template::fixed_start(url)));
            linter.check(key, Template::new(url, Markup::Url).and_then(|url| url.check()));
        }
    }
    if let Some(path) = &to.path {
        linter.check("path", check_location(path));
        linter.check("path", check_compression(path));
    }
    if let Some(ok_when) = &to.ok_when {
        linter.condition("ok_when", ok_when);
        linter.sees_only("ok_when", ok_when, &["status", "body"]);
    }
    lint_request(linter, "", &to.http());
    if to.kind == DestinationKind::Http && !to.removal_names_object() {
        let problem = "names no object, so every removal would be parked: give `delete` a `url` \
                       or a `template` with {{ id }}";
        match to.delete {
            Some(_) => linter.refuse("delete", problem),
            // Only a warning, since this feed may never remove an object.
            None => linter.warn("url", problem),
        }
    }
}

fn lint_database(linter: &mut Linter, to: &Destination) {
    let url = to.url.as_ref().map_or("", WithSecrets::as_written);
    if !url.contains("${") {
        match DatabaseUrl::parse(url) {
            Err(problem) => linter.refuse("url", &problem),
            Ok(DatabaseUrl::Server(server)) if server.password.is_some() => {
                linter.warn("url", "has a password written out: put the URL into a ${…}");
            }
            Ok(_) => {}
        }
    }
    if to.table_names().any(|name| name.contains('.')) {
        linter.warn("table", "or a child has a dot, which is taken as part of its name: give a schema in `url`, as ?schema=NAME");
    }
    linter.paths("columns", to.columns.values().flat_map(|column| &column.path));
    for child in to.children.values() {
        let paths = child.columns.values().flat_map(|column| &column.path);
        linter.paths("children", paths.chain([&child.path]));
    }
}

/// Rejects an extension that implies a compression that feedflip does not write.
fn check_compression(path: &str) -> Result<(), String> {
    let path = path.to_ascii_lowercase();
    match [".zip", ".bz2", ".xz", ".7z", ".tgz"].into_iter().find(|end| path.ends_with(end)) {
        Some(end) => Err(format!("ends in {end}, which feedflip does not write: use .gz or .zst")),
        None => Ok(()),
    }
}
