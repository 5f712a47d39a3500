//! Works out how an API pages: its first reply suggests ways, and a request for a second page
//! shows which of them works.

use std::collections::HashSet;
use std::sync::Arc;

use feedflip_core::config::{FeedConfig, PagingKind};
use reqwest::Url;

use crate::http::Session;
use crate::http::hints::{Hint, Hints};
use crate::http::links::{OFFSET_PARAMS, PAGE_PARAMS, bare, page_size, param, with_param};
use crate::http::page::Page;

const MAX_TRIALS: usize = 12;

/// The largest plausible page. A reply that has more records, and as many as its total, is a full
/// export.
const LARGEST_PAGE: u64 = 1000;

const CURSOR_WORDS: [&str; 5] = ["cursor", "after", "continu", "scroll", "pagetoken"];
const BACKWARD_WORDS: [&str; 7] = ["prev", "before", "first", "start", "self", "current", "last"];
/// As in `next_update`, which is about time and not about pages.
const SCHEDULE_WORDS: [&str; 4] = ["date", "time", "refresh", "run"];
const LAST_ID_PARAMS: [&str; 3] = ["starting_after", "since_id", "vanaf"];
const NEXT_LINK_NAMES: [&str; 6] =
    ["next", "nexturl", "nextlink", "nextpageurl", "odatanextlink", "volgende"];

/// The values for `http.paging`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PagingChoice {
    pub kind: PagingKind,
    pub path: Option<String>,
    pub param: Option<String>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub paging: Option<PagingChoice>,
    pub total_path: Option<String>,
    pub doubt: Option<String>,
}

pub(super) struct FirstPage {
    pub hints: Hints,
    pub size: u64,
    /// The identities of its records.
    pub identities: HashSet<u64>,
    /// The id of its last record.
    pub last_id: Option<String>,
}

/// A way to page, and the second page's URL under it.
struct Trial {
    paging: PagingChoice,
    url: Url,
}

impl Trial {
    fn new(kind: PagingKind, path: Option<&str>, param: Option<&str>, url: Url) -> Self {
        let (path, param) = (path.map(str::to_owned), param.map(str::to_owned));
        Self { paging: PagingChoice { kind, path, param }, url }
    }
}

pub(super) async fn find(
    session: &Session,
    config: &Arc<FeedConfig>,
    first: &FirstPage,
) -> Findings {
    let (paging, doubt) = choose(session, config, first).await;
    let total_path = first.total_path(paging.is_some());
    let doubt = doubt.or_else(|| {
        let path = total_path.as_ref().filter(|_| paging.is_none())?;
        Some(format!(
            "all its records fit in one reply today. Once `{path}` says that there are more, a sync fails until you set `http.paging`"
        ))
    });
    Findings { paging, total_path, doubt }
}

/// Returns the way to page, and the doubt about it.
async fn choose(
    session: &Session,
    config: &Arc<FeedConfig>,
    first: &FirstPage,
) -> (Option<PagingChoice>, Option<String>) {
    if first.hints.has_link_header {
        return (
            Some(PagingChoice { kind: PagingKind::LinkHeader, path: None, param: None }),
            None,
        );
    }
    let Some(sign) = first.sign_of_more(&session.source) else {
        return first.unproven_link(|hint| {
            hint.text.is_empty() && NEXT_LINK_NAMES.contains(&bare(&hint.key).as_str())
        });
    };
    let trials = [
        first.link_trials(session),
        first.cursor_trials(&session.source),
        first.number_trials(&session.source),
        first.last_id_trials(&session.source, config),
    ];
    for Trial { paging, url } in trials.into_iter().flatten().take(MAX_TRIALS) {
        let edges = Page::fetch(session, &url, config).await.ok().and_then(|page| page.edges);
        // A server that does not know a parameter gives its first page again.
        if edges.is_some_and(|[record, _]| !first.identities.contains(&record)) {
            return (Some(paging), None);
        }
    }
    match first.unproven_link(|hint| hint.is_about_next() && hint.is_link()) {
        (None, _) => (
            None,
            Some(format!(
                "{sign}, so this may be only its first page, but no usual way to ask for a second one worked. Set `http.paging`"
            )),
        ),
        link => link,
    }
}

impl FirstPage {
    /// What suggests that the reply is one page of several.
    fn sign_of_more(&self, source: &Url) -> Option<String> {
        let hints = &self.hints;
        let total = hints
            .total()
            .or(hints.count(&["total", "count"]))
            .filter(|total| total.value > self.size);
        if let Some(count) = total.or(hints.page_count().filter(|pages| pages.value > 1)) {
            return Some(format!("`{}` is {}", count.hint.label(), count.value));
        }
        if hints.has_more() == Some(true) {
            return Some("it says that it has more".to_owned());
        }
        if let Some(hint) = hints.iter().find(|hint| self.leads_on(hint, source) || is_cursor(hint))
        {
            return Some(format!("it has `{}`", hint.label()));
        }
        if hints.total().is_some() || hints.page_count().is_some() || hints.has_more().is_some() {
            return None;
        }
        if page_size(source).is_some_and(|size| size as u64 == self.size) {
            return Some("it has just as many records as its URL asks for".to_owned());
        }
        let is_position =
            |name: &str| is_among(name, &PAGE_PARAMS) || is_among(name, &OFFSET_PARAMS);
        let name = self.names(source).into_iter().find(|name| is_position(name))?;
        Some(format!("it has `{name}`"))
    }

    /// Whether `hint` is a link to the next page: by its name, or by being this URL advanced by one
    /// page.
    fn leads_on(&self, hint: &Hint, source: &Url) -> bool {
        if !hint.is_link() || hint.is_about_next() {
            return hint.is_link();
        }
        let Some(url) = source.join(&hint.text).ok().filter(|url| url.path() == source.path())
        else {
            return false;
        };
        let changed =
            url.query_pairs().filter(|(name, value)| param(source, name).as_deref() != Some(value));
        let values = Vec::from_iter(changed.map(|(_, value)| value.parse::<u64>().ok()));
        let is_one_step = values.contains(&Some(2)) || values.contains(&Some(self.size));
        let is_opaque = values.contains(&None);
        (is_one_step || is_opaque) && !hint.has_word(&BACKWARD_WORDS)
    }

    fn link_trials(&self, session: &Session) -> Vec<Trial> {
        let mut links =
            Vec::from_iter(self.hints.iter().filter(|hint| self.leads_on(hint, &session.source)));
        links.sort_by_key(|hint| !hint.is_about_next());
        let trial = |hint: &Hint| {
            let url = session.follow(&session.source, &hint.text).ok()?;
            // Only a link that is named as the next is trusted to lead to another host.
            let is_trusted = hint.is_about_next() || url.origin() == session.source.origin();
            let path = hint.path.as_deref().filter(|_| is_trusted)?;
            Some(Trial::new(PagingKind::NextUrl, Some(path), None, url))
        };
        links.into_iter().filter_map(trial).collect()
    }

    fn cursor_trials(&self, source: &Url) -> Vec<Trial> {
        // A small number is tried as a page number rather than a cursor, since only then do
        // deletions wait for a second scan.
        let is_opaque =
            |hint: &&Hint| !hint.text.parse::<u64>().is_ok_and(|number| number <= self.size.max(2));
        let mut trials = Vec::new();
        for hint in self.hints.iter().filter(|hint| is_cursor(hint)).filter(is_opaque) {
            let Some(path) = hint.path.as_deref() else { continue };
            for name in
                unique([without_next(&hint.key), hint.key.clone(), "cursor".into(), "after".into()])
            {
                let url = with_param(source, &name, &hint.text);
                trials.push(Trial::new(PagingKind::Cursor, Some(path), Some(&name), url));
            }
        }
        trials
    }

    fn number_trials(&self, source: &Url) -> Vec<Trial> {
        let usual = ["page", "offset", "skip", "start"].map(str::to_owned);
        let mut trials = Vec::new();
        for name in unique(self.names(source).into_iter().chain(usual)) {
            let (kind, steps) = match &name {
                // Where pages are numbered from 0 and there are two, only number 1 shows it.
                name if is_among(name, &PAGE_PARAMS) => (PagingKind::Page, vec![2, 1]),
                name if is_among(name, &OFFSET_PARAMS) => (PagingKind::Offset, vec![self.size]),
                _ => continue,
            };
            let start = param(source, &name).and_then(|start| start.parse::<u64>().ok());
            for step in steps {
                let url =
                    with_param(source, &name, &start.unwrap_or(0).saturating_add(step).to_string());
                trials.push(Trial::new(kind, None, Some(&name), url));
            }
        }
        trials
    }

    fn last_id_trials(&self, source: &Url, config: &FeedConfig) -> Vec<Trial> {
        let (Some(id), [path]) = (&self.last_id, config.id.paths()) else {
            return Vec::new();
        };
        let trial = |name| {
            let url = with_param(source, name, id);
            Trial::new(PagingKind::LastValue, Some(path.as_str()), Some(name), url)
        };
        LAST_ID_PARAMS.map(trial).into()
    }

    /// The names that the API may know as parameters: those in its URL, its links and its reply.
    fn names(&self, source: &Url) -> Vec<String> {
        let links = self.hints.iter().filter(|hint| hint.is_link());
        let urls = [source.clone()]
            .into_iter()
            .chain(links.filter_map(|hint| source.join(&hint.text).ok()));
        let mut names = Vec::new();
        for url in urls {
            names.extend(url.query_pairs().map(|(name, _)| name.into_owned()));
        }
        names.extend(self.hints.iter().map(|hint| hint.key.clone()));
        names
    }

    /// Paging by the first link that `is_link` accepts, though no second page has confirmed it.
    fn unproven_link(&self, is_link: fn(&Hint) -> bool) -> (Option<PagingChoice>, Option<String>) {
        let Some(path) =
            self.hints.iter().filter(|hint| is_link(hint)).find_map(|hint| hint.path.clone())
        else {
            return (None, None);
        };
        let doubt =
            format!("`{path}` is taken for the link to the next page, but led to none today");
        (
            Some(PagingChoice { kind: PagingKind::NextUrl, path: Some(path), param: None }),
            Some(doubt),
        )
    }

    /// The path at which the reply states its total. With that, a scan that stops short fails.
    fn total_path(&self, has_paging: bool) -> Option<String> {
        // These also name sums and page sizes, so only a second page makes them credible.
        let vague = self
            .hints
            .count(&["total", "count"])
            .filter(|total| has_paging && total.value > self.size);
        let total = self.hints.total().or(vague).filter(|total| total.value >= self.size)?;
        let is_export = !has_paging && total.value == self.size && self.size > LARGEST_PAGE;
        total.hint.path.clone().filter(|_| !is_export)
    }
}

fn is_cursor(hint: &Hint) -> bool {
    let is_named = hint.is_about_next() || hint.has_word(&CURSOR_WORDS);
    let is_value = !matches!(hint.text.as_str(), "" | "0" | "true" | "false") && !hint.is_link();
    is_named && is_value && !hint.has_word(&BACKWARD_WORDS) && !hint.has_word(&SCHEDULE_WORDS)
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.contains(&bare(name).as_str())
}

/// A key without its leading "next", which is usually the cursor's parameter: `pageToken` for
/// `nextPageToken`.
fn without_next(key: &str) -> String {
    let rest = key.strip_prefix("next").unwrap_or(key).trim_start_matches(['_', '-']);
    let mut characters = rest.chars();
    match characters.next() {
        Some(first) => first.to_lowercase().chain(characters).collect(),
        None => key.to_owned(),
    }
}

fn unique(names: impl IntoIterator<Item = String>) -> indexmap::IndexSet<String> {
    names.into_iter().collect()
}
