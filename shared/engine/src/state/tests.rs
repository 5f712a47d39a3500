//! The lock as a state machine, without any store. Times are minutes from the epoch.

use feedflip_core::config::FeedConfig;
use feedflip_core::hash::Hash;
use feedflip_store::monitor::Metric;

use super::*;
use crate::message::RunOptions;
use crate::report::{Outcome, RunKind};
use crate::usage::Usage;

fn at(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap()
}

struct Feed {
    config: FeedConfig,
    state: FeedState,
    requests: u64,
}

impl Feed {
    /// With a run that was asked for at minute 0, and a lease of 30 minutes.
    fn running() -> Self {
        let config =
            toml::from_str("source = 'a'\nid = 'id'\nlease = '30m'\nevery = '1h'").unwrap();
        let mut feed = Self { config, state: FeedState::default(), requests: 0 };
        assert_eq!(feed.request(0, None), Admission::Begun);
        feed
    }

    fn running_for_events() -> Self {
        let mut feed = Self::running();
        feed.end(0, Outcome::Published);
        feed.state.want("changes", 1);
        assert_eq!(feed.tick(1, None), Admission::Begun);
        assert_eq!(feed.lock().kind, RunKind::Events);
        feed
    }

    fn admit(&mut self, minute: i64, trigger: Trigger, stall: Option<Stall>) -> Admission {
        let (config, pinned) = (&self.config, Hash::default());
        let applicant = Applicant { config, pinned, holder: None, now: at(minute), inputs: None };
        self.state.admit(&applicant, trigger, stall.as_ref())
    }

    fn request(&mut self, minute: i64, stall: Option<Stall>) -> Admission {
        self.requests += 1;
        let request = Trigger::Request { number: self.requests, options: RunOptions::default() };
        self.admit(minute, request, stall)
    }

    fn tick(&mut self, minute: i64, slot: Option<i64>) -> Admission {
        self.admit(minute, Trigger::Tick { slot: slot.map(at) }, None)
    }

    fn lock(&mut self) -> &mut Lock {
        self.state.lock.as_mut().unwrap()
    }

    fn stall(&mut self, finished_batches: u64) -> Stall {
        let token = self.lock().token("");
        Stall { token, holder_is_gone: false, finished_batches, has_pending: true }
    }

    fn ending(&self, outcome: Outcome) -> Ending {
        Ending::counted(outcome, Tally::zero(&self.config))
    }

    fn end(&mut self, minute: i64, outcome: Outcome) -> Report {
        self.state.end(self.ending(outcome), at(minute)).unwrap()
    }

    fn has(&self, kind: AlertKind) -> bool {
        self.state.watch.conditions.contains_key(&kind)
    }
}

fn sealed() -> Phase {
    Phase::Sealed { seal: "seal".into() }
}

#[test]
fn a_takeover_shuts_out_the_holder_before_and_a_new_run_all_of_the_old() {
    let mut feed = Feed::running();
    feed.lock().phase = Phase::Finalizing { seal: "seal".into() };
    let (first, stall) = (feed.lock().token(""), feed.stall(0));
    assert_eq!(feed.request(30, Some(stall)), Admission::TakenOver);
    assert_eq!((feed.lock().lease.expires, feed.lock().phase.clone()), (at(60), sealed()));
    let second = feed.lock().token("");
    assert!(feed.state.locked(&first).is_err() && feed.state.locked(&second).is_ok());

    feed.end(31, Outcome::Published);
    feed.request(32, None);
    assert_eq!(feed.lock().epoch, first.epoch);
    assert!(feed.state.locked(&first).is_err());
}

#[test]
fn a_lease_is_renewed_well_before_its_end_and_outlasts_a_wait() {
    let mut feed = Feed::running();
    assert_eq!(feed.lock().renew_every().as_secs(), 10 * 60);
    for (wait_ends, expires) in [(20, 30), (21, 51)] {
        feed.lock().keep_until(at(wait_ends));
        assert_eq!(feed.lock().lease.expires, at(expires));
    }
}

#[test]
fn only_workers_that_are_getting_on_keep_a_run_whose_lease_has_ended() {
    type Change = fn(&mut Lock, &mut Stall);
    let cases: [(Change, Admission); 6] = [
        (|_, _| {}, Admission::None),
        (|lock, _| lock.finished = 2, Admission::TakenOver),
        (|lock, _| lock.phase = Phase::Scanning { checkpoint: None }, Admission::TakenOver),
        (|lock, _| lock.is_deferred = true, Admission::TakenOver),
        (|_, stall| stall.has_pending = false, Admission::TakenOver),
        (|_, stall| stall.holder_is_gone = true, Admission::TakenOver),
    ];
    for (case, (change, expected)) in cases.into_iter().enumerate() {
        let mut feed = Feed::running();
        feed.lock().phase = sealed();
        let mut stall = feed.stall(2);
        change(feed.lock(), &mut stall);
        assert_eq!(feed.request(40, Some(stall)), expected, "case {case}");
        assert_eq!(feed.lock().lease.expires, at(70), "case {case}");
    }
}

#[test]
fn a_run_that_is_put_off_answers_its_request_and_keeps_the_lock() {
    let mut feed = Feed::running();
    let token = feed.lock().token("");
    feed.lock().usage.note("s3:GetObject", 1, 1);
    feed.state.defer(at(90), Ending::failed("throttled"), at(1));
    // Its requests are counted once, when the run ends.
    assert_eq!(feed.state.ended[0].requests, Usage::default());
    let answer = feed.state.ended[0].run.clone();
    assert_eq!(feed.state.run_for(1), answer.as_ref());
    assert_ne!(answer, Some(token.run.clone()));
    assert_eq!((feed.lock().run.clone(), feed.lock().lease.expires), (token.run.clone(), at(90)));
    assert!(feed.state.locked(&token).is_err());

    assert_eq!(feed.request(2, None), Admission::None);
    assert!(feed.state.ended[1].reason.as_ref().unwrap().contains("has to wait for its source"));
}

#[test]
fn events_wait_for_a_live_run_and_for_a_paused_feed() {
    let mut feed = Feed::running();
    feed.state.want("changes", 1);
    assert_eq!(feed.tick(1, None), Admission::None);
    feed.end(2, Outcome::Published);
    feed.state.is_paused = true;
    assert_eq!(feed.tick(3, None), Admission::None);
    feed.state.is_paused = false;
    assert_eq!(feed.tick(4, None), Admission::Begun);
}

#[test]
fn a_scheduled_run_waits_for_a_run_for_events_rather_than_being_skipped() {
    let mut feed = Feed::running_for_events();
    assert_eq!((feed.tick(2, Some(2)), feed.state.skipped), (Admission::None, 0));
    feed.end(3, Outcome::Published);
    assert_eq!((feed.tick(4, Some(2)), feed.lock().kind), (Admission::Begun, RunKind::Sync));
    assert_eq!((feed.tick(5, Some(5)), feed.state.skipped), (Admission::None, 1));
    assert_eq!((feed.tick(6, Some(5)), feed.state.skipped), (Admission::None, 1));
}

#[test]
fn runs_for_photos_and_for_events_take_turns() {
    let mut feed = Feed::running_for_events();
    for batch in 2..6 {
        feed.end(2, Outcome::Published);
        feed.state.want("changes", batch);
        feed.state.photos.results = vec![Finished { file: Hash::default(), photos: 1, at: at(2) }];
        feed.tick(2, None);
        let expected = if batch % 2 == 0 { RunKind::Photos } else { RunKind::Events };
        assert_eq!(feed.lock().kind, expected);
    }
}

#[test]
fn a_run_for_events_settles_its_objects_but_is_no_success_of_the_scans() {
    for (outcome, is_settled) in [(Outcome::Published, true), (Outcome::Held, false)] {
        let mut feed = Feed::running_for_events();
        feed.end(2, outcome);
        assert_eq!(feed.state.waiting().is_empty(), is_settled);
        assert_eq!(feed.state.last_success, Some(at(0)));
    }
}

#[test]
fn a_run_is_slow_past_three_quarters_of_its_interval() {
    for (minutes, percent, is_slow) in [(45, 75, false), (48, 80, true)] {
        let mut feed = Feed::running();
        let share = feed.lock().share_of_interval(at(minutes));
        assert_eq!(share, Some((Metric::IntervalPercent, percent)));
        assert_eq!(feed.end(minutes, Outcome::Published).seconds, minutes as f64 * 60.0);
        assert_eq!(feed.has(AlertKind::Slow), is_slow);
    }
}

#[test]
fn a_skipped_run_clears_no_failure_and_has_no_share_of_its_interval() {
    for (outcome, has_run) in [(Outcome::Skipped, false), (Outcome::Published, true)] {
        let mut feed = Feed::running();
        feed.end(1, Outcome::Failed);
        feed.request(2, None);
        feed.end(3, outcome);
        assert_eq!(feed.has(AlertKind::Failed), !has_run);
        let measured = &feed.state.unmeasured.last().unwrap().values;
        assert_eq!(measured.contains_key(&Metric::IntervalPercent), has_run);
    }
}

#[test]
fn the_next_dropped_file_is_owed_a_run_unless_a_requester_will_ask_for_it() {
    for (is_requested, outcome, has_more, more_files, is_owed) in [
        (true, Outcome::Published, true, true, false),
        (false, Outcome::Published, true, true, true),
        (false, Outcome::Published, false, false, false),
        (false, Outcome::Held, true, false, false),
    ] {
        let mut feed = Feed::running();
        if !is_requested {
            feed.end(1, Outcome::Published);
            feed.tick(2, Some(2));
        }
        let ending = Ending { file: Some(("drop".into(), has_more)), ..feed.ending(outcome) };
        let report = feed.state.end(ending, at(3)).unwrap();
        assert_eq!(report.files, ["drop"]);
        assert_eq!((report.more_files, feed.state.is_sync_owed), (more_files, is_owed));
    }
}
