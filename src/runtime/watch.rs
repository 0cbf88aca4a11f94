//! Watcher actors: list in pages, watch from there, and list again when the server no longer has the history.

use std::{collections::HashSet, sync::Arc, time::Duration};

use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    actors::Actors,
    client::{Client, PAGE_SIZE, Page, Selection, describe},
    error::{Error, Result, Streak},
    queue::{Backoff, Lane},
    store::revision,
    wire::WatchEvent,
};
use crate::api::{object::Name, resource::Resource, shard::Shards};

/// Servers send a bookmark every minute, so a longer silence may be a dead connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);
/// A page that took less than this may be followed by a larger one.
const QUICK_PAGE: Duration = Duration::from_secs(10);
const RETRY: Backoff = Backoff { base: Duration::from_millis(100), max: Duration::from_secs(4) };

/// Receives what a watcher sees.
pub trait Sink: Send + Sync + 'static {
    /// A list is about to be requested.
    fn begin_list(&self);
    /// The list is complete, so whatever was not put since it began is gone.
    fn end_list(&self, resource_version: &str);
    /// From now on the watch leaves out the objects whose label has any other shard.
    fn watch_only(&self, _shards: Shards) {}
    /// The shards that were added to the watch have been listed.
    fn end_list_of_shards(&self) {}
    fn put(&self, object: Value, lane: Lane);
    /// True if it has this very version already, and then the event needs no `put`.
    fn take_as_echo(&self, _event: &WatchEvent) -> bool {
        false
    }
    fn remove(&self, object: &Value);
    /// Every change up to this version has been delivered, or is on a page still to come.
    fn reached(&self, _resource_version: &str) {}
    /// A list or a watch has failed, and will be tried again. None once a watch has begun.
    fn note_failure(&self, _error: Option<&Error>) {}
    /// Says whether no list is under way, if it keeps track of that.
    fn sync_flag(&self) -> Option<watch::Receiver<bool>> {
        None
    }
}

pub fn start_watcher(actors: &Actors, client: &Client, selection: Selection, sink: Arc<impl Sink + ?Sized>) {
    actors.run(format!("watcher of {}", selection.resource.plural), follow(client.clone(), selection, sink));
}

/// Watches the objects of a kind that have one of `shards` in their label, or none.
pub fn start_sharded_watcher(
    actors: &Actors,
    client: &Client,
    resource: &Resource,
    shards: watch::Receiver<Shards>,
    sink: Arc<impl Sink + ?Sized>,
) {
    let watcher = follow_shards(client.clone(), Selection::all(resource), shards, sink);
    actors.run(format!("watcher of {}", resource.plural), watcher);
}

/// Rings whenever any object of a kind changes.
pub fn start_alarm(actors: &Actors, client: &Client, resource: &Resource, bell: Arc<Notify>) {
    start_watcher(actors, client, Selection::all(resource).metadata_only(), bell);
}

impl Sink for Notify {
    fn begin_list(&self) {}

    fn end_list(&self, _: &str) {
        self.notify_one();
    }

    fn put(&self, _: Value, _: Lane) {
        self.notify_one();
    }

    fn remove(&self, _: &Value) {
        self.notify_one();
    }
}

/// Keeps the sink up to date, forever.
pub async fn follow(client: Client, selection: Selection, sink: Arc<impl Sink + ?Sized>) {
    let always_all = watch::Sender::new(Shards::ALL);
    follow_shards(client, selection, always_all.subscribe(), sink).await;
}

async fn follow_shards(
    client: Client,
    selection: Selection,
    mut shards: watch::Receiver<Shards>,
    sink: Arc<impl Sink + ?Sized>,
) {
    let mut resyncs = client.resyncs();
    let (version, overtaken) = Default::default();
    let watcher = Watcher { client, selection, sink, version, overtaken, page_size: PAGE_SIZE.into() };
    let mut failures = Streak::default();
    loop {
        let began = Instant::now();
        let session = async {
            if let Err(error) = watcher.list_and_watch(&mut shards).await {
                if began.elapsed() > RETRY.max * 8 {
                    failures = Streak::default();
                }
                watcher.wait_after(&error, &mut failures).await;
            }
        };
        tokio::select! {
            () = session => {}
            _ = resyncs.changed() => {}
        }
    }
}

struct Watcher<S: ?Sized> {
    client: Client,
    selection: Selection,
    sink: Arc<S>,
    /// Where the watch resumes.
    version: Mutex<String>,
    /// While pages are still coming: the objects of which the watch has later news.
    overtaken: Mutex<Option<HashSet<Name>>>,
    page_size: Mutex<u32>,
}

impl<S: Sink + ?Sized> Watcher<S> {
    /// When the shards change, the watch resumes with a new selector, and only the shards that are new are listed.
    async fn list_and_watch(&self, wanted: &mut watch::Receiver<Shards>) -> Result<()> {
        // None until the first list has ended, which has the objects without a label too.
        let mut listed = None;
        loop {
            let shards = *wanted.borrow_and_update();
            listed = listed.map(|listed| listed & shards);
            self.sink.watch_only(shards);
            tokio::select! {
                ended = self.list_and_watch_shards(shards, &mut listed) => return ended,
                Ok(()) = wanted.changed() => {}
            }
        }
    }

    /// The watch does not wait for more than the first page, so that a new object does not wait for a long list.
    async fn list_and_watch_shards(&self, shards: Shards, listed: &mut Option<Shards>) -> Result<()> {
        let watched = self.selection.clone().in_no_other_shard(shards);
        *self.overtaken.lock() = Some(HashSet::new());
        let mut first = None;
        if listed.is_none() {
            self.sink.begin_list();
            let page = first.insert(self.page(&watched, None).await?);
            self.version.lock().clone_from(&page.resource_version);
            self.sink.reached(&page.resource_version);
        }
        let pages = async {
            if let Some(page) = first {
                let version = page.resource_version.clone();
                self.put_pages(&watched, page).await?;
                self.sink.end_list(&version);
            } else if let Some(gained) = listed.map(|listed| shards - listed).filter(|gained| !gained.is_empty()) {
                let gained = self.selection.clone().in_shards(gained);
                self.put_pages(&gained, self.page(&gained, None).await?).await?;
                self.sink.end_list_of_shards();
            }
            (*self.overtaken.lock(), *listed) = (None, Some(shards));
            Ok(())
        };
        tokio::try_join!(biased; pages, self.watch(&watched)).map(drop)
    }

    /// An outage costs the list only its latest page. That is asked for again, smaller if it may have been too large.
    async fn page(&self, selection: &Selection, token: Option<&str>) -> Result<Page> {
        let mut failures = Streak::default();
        loop {
            let (size, began) = (*self.page_size.lock(), Instant::now());
            let page = self.client.page_of(size, selection, token).await;
            *self.page_size.lock() = next_page_size(size, page.is_ok(), began.elapsed());
            match page {
                Err(error) if error.is_outage() => self.wait_after(&error, &mut failures).await,
                page => return page,
            }
        }
    }

    async fn put_pages(&self, selection: &Selection, mut page: Page) -> Result<()> {
        loop {
            for object in page.items() {
                if !self.overtaken.lock().as_ref().is_some_and(|names| names.contains(&Name::of(&object))) {
                    self.sink.put(object, Lane::Replay);
                }
            }
            let Some(token) = page.next else { return Ok(()) };
            page = self.page(selection, Some(&token)).await?;
        }
    }

    /// Resumes after every break, and returns only when the history is gone.
    async fn watch(&self, selection: &Selection) -> Result<()> {
        let (mut failures, mut is_in_doubt) = (Streak::default(), false);
        loop {
            let (began, from) = (Instant::now(), self.version.lock().clone());
            let resume = async {
                if is_in_doubt {
                    self.require_history(&from).await?;
                }
                self.stream(selection, &from).await
            };
            let ended = resume.await;
            if began.elapsed() > RETRY.max {
                failures = Streak::default();
            }
            let is_silent = began.elapsed() >= LONGEST_SILENCE && *self.version.lock() == from;
            is_in_doubt = ended.as_ref().map_or_else(Error::is_outage, |()| is_silent);
            match ended {
                Err(error) if matches!(error.code(), Some(404 | 410 | 504)) => return Err(error),
                Err(error) => self.wait_after(&error, &mut failures).await,
                Ok(()) if *self.version.lock() == from => sleep(RETRY.base).await,
                // A busy server ends a watch that falls behind, and a wait would put it further behind.
                Ok(()) => {}
            }
        }
    }

    /// A server that was restored from a backup accepts a watch from a version in its future, and sends it nothing.
    async fn require_history(&self, from: &str) -> Result<()> {
        let any = self.selection.clone().whatever_their_labels().metadata_only();
        if revision(&self.client.page_of(1, &any, None).await?.resource_version) < revision(from) {
            return Err(Error::from_status(410, &json!({"message": "the server has gone back in time"})));
        }
        Ok(())
    }

    async fn stream(&self, selection: &Selection, from: &str) -> Result<()> {
        let mut reconnects = self.client.reconnects();
        tokio::select! {
            ended = self.read_stream(selection, from) => ended,
            _ = reconnects.changed() => Err(Error::Unreachable("the connection was lost".into())),
        }
    }

    async fn read_stream(&self, selection: &Selection, from: &str) -> Result<()> {
        let mut body = self.client.watch(selection, from, fastrand::u32(300..600)).await?;
        self.sink.note_failure(None);
        let mut line = Vec::new();
        while let Ok(Some(frame)) = timeout(LONGEST_SILENCE, body.frame()).await {
            let frame = frame.map_err(|error| Error::Unreachable(describe(&error)))?;
            for piece in frame.data_ref().iter().flat_map(|data| data.split_inclusive(|byte| *byte == b'\n')) {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    // Taken, or each of a large fleet's watches would hold room for its longest event.
                    self.deliver(&std::mem::take(&mut line))?;
                }
            }
        }
        Ok(())
    }

    fn deliver(&self, line: &[u8]) -> Result<()> {
        let event = WatchEvent::read(line).ok_or_else(|| "a watch event is not JSON".to_owned())?;
        if event.type_ == "ERROR" {
            let status = event.object();
            let code = status["code"].as_u64().and_then(|code| code.try_into().ok());
            return Err(Error::from_status(code.unwrap_or(500), &status));
        }
        let mut version = self.version.lock();
        if !event.resource_version.is_empty() {
            version.clone_from(&event.resource_version);
        }
        if let Some(names) = &mut *self.overtaken.lock() {
            names.insert(event.name.clone());
        }
        match event.type_ {
            "ADDED" | "MODIFIED" if !self.sink.take_as_echo(&event) => self.sink.put(event.object(), Lane::Live),
            "DELETED" => {
                // First, so that a write's late reply cannot bring back what this event removes.
                self.sink.reached(&version);
                self.sink.remove(&event.object());
            }
            _ => {}
        }
        // Last, since a pass on another thread takes it to mean that the store has the change.
        self.sink.reached(&version);
        Ok(())
    }

    async fn wait_after(&self, error: &Error, failures: &mut Streak) {
        self.sink.note_failure(Some(error));
        if failures.lengthen() {
            tracing::warn!(resource = %self.selection.resource.plural, %error, "cannot watch; still trying");
        }
        sleep(RETRY.delay(failures.0)).await;
    }
}

fn next_page_size(size: u32, has_arrived: bool, took: Duration) -> u32 {
    match (has_arrived, took < QUICK_PAGE) {
        (true, true) => (size * 2).min(PAGE_SIZE),
        (false, false) => (size / 4).max(1),
        _ => size,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_shrink_only_after_a_slow_failure_and_grow_back() {
        for (size, has_arrived, seconds, next) in [
            (500, false, 60, 125),
            (2, false, 60, 1),
            (500, false, 0, 500),
            (125, true, 30, 125),
            (125, true, 1, 250),
            (500, true, 1, 500),
        ] {
            assert_eq!(next_page_size(size, has_arrived, Duration::from_secs(seconds)), next);
        }
    }
}
