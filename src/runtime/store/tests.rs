use parking_lot::Mutex;
use serde_json::json;

use super::*;

struct Fixture {
    store: Arc<Store<String>>,
    heard: Arc<Mutex<Vec<Option<String>>>>,
}

fn object(uid: &str, version: u64) -> Value {
    json!({"metadata": {"name": "a", "uid": uid, "resourceVersion": version.to_string()}})
}

impl Fixture {
    fn new() -> Self {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = heard.clone();
        let keep = |object: &Value| Ok(Meta::of(object).resource_version);
        let notify = move |change: Change<String>| log.lock().push(change.new.cloned());
        let fixture =
            Self { store: Store::new(&crate::api::resource::NODES, keep, |v| vec![v.clone()], notify), heard };
        fixture.list(1, &[]);
        fixture
    }

    fn list(&self, version: u64, objects: &[Value]) {
        self.store.begin_list();
        self.store.reached(&version.to_string());
        objects.iter().for_each(|object| self.store.put(object.clone(), Lane::Replay));
        self.store.end_list(&version.to_string());
    }

    fn watch(&self, uid: &str, version: u64, exists: bool) {
        self.store.reached(&version.to_string());
        if exists { self.store.put(object(uid, version), Lane::Live) } else { self.store.remove(&object(uid, version)) }
    }

    fn cached(&self) -> Option<String> {
        let held = self.store.get(&Name::global("a")).map(|version| (*version).clone());
        assert_eq!(self.store.terms_after(""), held.as_slice(), "the index follows the entries");
        held
    }
}

#[test]
fn a_write_is_read_at_once_and_its_echo_is_silent() {
    let f = Fixture::new();
    f.store.record(&object("u", 5)).unwrap();
    f.watch("u", 4, true);
    assert_eq!(f.cached().unwrap(), "5");
    f.watch("u", 5, true);
    f.watch("u", 6, true);
    assert_eq!(*f.heard.lock(), [Some("6".into())]);
}

#[test]
fn only_the_version_that_is_held_is_an_echo_and_it_counts_as_watched() {
    let f = Fixture::new();
    let is_echo = |uid, version| {
        let line = json!({"type": "MODIFIED", "object": object(uid, version)}).to_string();
        f.store.take_as_echo(&WatchEvent::read(line.as_bytes()).unwrap())
    };
    assert!(!is_echo("u", 5));
    f.store.record(&object("u", 5)).unwrap();
    f.store.begin_list();
    assert_eq!([is_echo("u", 4), is_echo("u", 6), is_echo("v", 5), is_echo("u", 5)], [false, false, false, true]);
    f.store.end_list("4");
    assert_eq!(f.cached().unwrap(), "5");
}

#[test]
fn a_late_reply_does_not_bring_back_a_deleted_object() {
    let f = Fixture::new();
    f.watch("u", 5, true);
    f.watch("u", 6, false);
    f.store.record(&object("u", 5)).unwrap();
    assert_eq!(f.cached(), None);
}

#[test]
fn a_late_delete_does_not_remove_the_next_object_of_that_name() {
    let f = Fixture::new();
    f.store.record(&object("new", 9)).unwrap();
    f.watch("old", 6, false);
    assert_eq!(f.cached().unwrap(), "9");
}

#[test]
fn an_object_that_we_finalized_stays_gone_while_the_watch_catches_up() {
    let f = Fixture::new();
    let mut last = object("u", 7);
    last["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    f.store.record(&last).unwrap();
    f.watch("u", 7, true);
    assert_eq!(f.cached(), None);
    f.watch("u", 8, false);
    f.watch("v", 9, true);
    assert_eq!(f.cached().unwrap(), "9");
}

#[test]
fn a_list_replaces_what_came_before_it_even_with_older_versions() {
    let f = Fixture::new();
    f.watch("u", 50, true);
    f.list(20, &[object("u", 10)]);
    assert_eq!(f.cached().unwrap(), "10");
    f.list(30, &[]);
    assert_eq!(f.cached(), None);
    assert_eq!(*f.heard.lock(), [Some("50".into()), Some("10".into()), None]);
}

#[test]
fn a_list_keeps_only_the_writes_that_are_newer_than_it() {
    for (written, kept) in [(15, None), (25, Some("25".to_owned()))] {
        let f = Fixture::new();
        f.store.begin_list();
        f.store.record(&object("u", written)).unwrap();
        f.store.end_list("20");
        assert_eq!(f.cached(), kept);
    }
}

#[test]
fn it_is_ahead_of_its_watch_from_a_writes_reply_until_its_echo() {
    let (fixture, name) = (Fixture::new(), Name::global("a"));
    let is_ahead = || fixture.store.is_ahead_of_watch(&name);
    assert!(!is_ahead());
    fixture.store.record(&object("x", 2)).unwrap();
    assert!(is_ahead());
    fixture.watch("x", 2, true);
    assert!(!is_ahead());
    let mut deleted = object("x", 2);
    deleted["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
    fixture.store.record(&deleted).unwrap();
    assert!(is_ahead());
    fixture.watch("x", 3, false);
    assert!(!is_ahead());
}

#[test]
fn an_object_that_cannot_be_read_is_known_to_be_there() {
    let (fixture, name) = (Fixture::new(), Name::global("a"));
    let deep = |version| {
        let text = object("u", version).to_string().replacen(
            '{',
            &format!(r#"{{"spec":{}{},"#, "[".repeat(200), "]".repeat(200)),
            1,
        );
        wire::object(text.as_bytes()).unwrap()
    };
    let state = || (fixture.cached(), fixture.store.fault(&name));
    let fault = Some("Node a: it is nested too deeply to read".to_owned());
    fixture.store.put(deep(2), Lane::Live);
    assert_eq!(state(), (None, fault.clone()));
    fixture.watch("u", 3, true);
    assert_eq!(state(), (Some("3".into()), None));
    fixture.store.put(deep(4), Lane::Live);
    assert_eq!(state(), (Some("3".into()), fault));
    fixture.watch("u", 5, false);
    assert_eq!(state(), (None, None));
}

#[test]
fn an_object_of_a_shard_that_is_not_watched_is_not_held_and_not_known_to_be_absent() {
    let (f, shard) = (Fixture::new(), Shard::of("a"));
    let (own, others) = (Shards::from_iter([shard]), Shards::ALL - Shards::from_iter([shard]));
    let labelled = |version| {
        let mut object = object("u", version);
        crate::api::json::set_label(&mut object, SHARD, &shard.to_string());
        object
    };
    f.store.put(labelled(2), Lane::Live);
    f.store.watch_only(others);
    assert_eq!((f.cached(), f.store.listed()), (None, others));
    f.store.record(&labelled(3)).unwrap();
    assert_eq!(f.cached(), None);

    f.store.watch_only(own);
    f.store.put(labelled(3), Lane::Replay);
    assert_eq!((f.cached().as_deref(), f.store.listed()), (Some("3"), Shards::NONE));
    f.store.end_list_of_shards();
    assert_eq!(f.store.listed(), own);
    f.watch("u", 4, true);
    f.store.watch_only(Shards::NONE);
    assert_eq!(f.cached().as_deref(), Some("4"), "one without a label is everybody's");
}

#[test]
fn it_vouches_for_no_revision_while_pages_are_still_to_come() {
    let Fixture { store, .. } = Fixture::new();
    let vouched = || (store.progress(), store.is_ahead_of_watch(&Name::global("a")));
    store.begin_list();
    store.reached("7");
    assert_eq!(vouched(), (0, true));
    store.end_list("7");
    assert_eq!(vouched(), (7, false));
}
