//! A portal that throttles, fails and refuses, and that checks the rate of what arrives.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use feedflip_core::config::{Destination, Method};
use feedflip_core::error::SinkError;
use feedflip_core::record::Object;
use feedflip_engine::ports::{Portal, Reply, Request, Sinks};
use futures::stream::BoxStream;
use jiff::Timestamp;
use serde_json::Value;

use super::actor::Actor;
use super::world::{CoveragePoint, World};

pub const PORTAL: &str = "portal";

/// Requests, and seconds.
pub const RATES: [(usize, u64); 2] = [(5, 2), (20, 30)];
pub const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Listings {
    pub objects: BTreeMap<String, Value>,
    arrivals: Vec<Timestamp>,
    /// The request that each idempotency key stands for, and the status that it has had.
    answered: BTreeMap<String, (String, u16)>,
}

/// It never takes such an object.
pub fn is_refused(object: &Value) -> bool {
    object["price"] == 5
}

impl Listings {
    fn arrive(&mut self, now: Timestamp) {
        self.arrivals.push(now);
        for (most, seconds) in RATES {
            let earliest = self.arrivals.iter().rev().nth(most);
            let is_apart = earliest.is_none_or(|at| *at + Duration::from_secs(seconds) < now);
            assert!(is_apart, "over {most} requests arrived within {seconds} s");
        }
    }

    /// It does not act twice on one key, so a key that came back for a later change would lose that.
    fn apply(&mut self, request: &Request) -> u16 {
        let content = format!("{request:?}");
        if let Some((first, status)) = self.answered.get(&request.idempotency_key) {
            assert_eq!(*first, content, "one idempotency key stands for two requests");
            return *status;
        }
        let id = request.url.rsplit('/').next().unwrap_or_default();
        let object = request.body.as_ref().and_then(|(_, body)| serde_json::from_slice(body).ok());
        let status = match (request.method, object) {
            (Method::Put, Some(object)) if is_refused(&object) => 422,
            (Method::Put, Some(object)) => {
                self.objects.insert(id.to_owned(), object).map_or(201, |_| 200)
            }
            _ => self.objects.remove(id).map_or(404, |_| 204),
        };
        self.answered.insert(request.idempotency_key.clone(), (content, status));
        status
    }
}

#[async_trait]
impl Sinks for Actor {
    async fn open(&self, _: &Destination, _: Timestamp) -> Result<Box<dyn Portal>, SinkError> {
        self.travel("open the portal").await;
        Ok(Box::new(Line(Arc::clone(&self.world))))
    }

    async fn write(
        &self,
        _: &Destination,
        _: u64,
        _: BoxStream<'_, Result<Object, SinkError>>,
    ) -> Result<(), SinkError> {
        unreachable!("the simulated feed has no file destination")
    }

    fn is_missing(&self, _: &Destination) -> bool {
        false
    }
}

struct Line(Arc<World>);

#[async_trait]
impl Portal for Line {
    async fn send(&self, request: Request, _: Timestamp) -> Result<Reply, SinkError> {
        let world = &self.0;
        let half = TIMEOUT.as_millis() as u64 / 2;
        let journey = || 1..if world.one_in(8) { half } else { 20 };
        world.pause(journey()).await;
        world.trace(format_args!("{:?} {}", request.method, request.url));
        world.shared().portal.arrive(world.now());
        let mut reply = Reply::default();
        if world.has_fault(4.0) {
            reply.status = [429, 429, 500, 503, 503, 401][world.pick(0..6) as usize];
            let pause = Duration::from_secs(world.pick(0..40));
            reply.retry_after = world.one_in(2).then(|| world.now() + pause);
        } else {
            reply.status = world.shared().portal.apply(&request);
        }
        if reply.status == 422 {
            world.see(CoveragePoint::ObjectParked);
        }
        world.pause(journey()).await;
        if world.has_fault(3.0) {
            world.see(CoveragePoint::PortalReplyLost);
            return Err(SinkError::Interrupted("its reply was lost".to_owned()));
        }
        Ok(reply)
    }
}
