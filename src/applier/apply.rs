//! Creates, updates and removes one copy.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::member::{Member, StoredCopy};
use crate::{
    api::{
        common::Condition,
        json,
        names::execution_namespace,
        object::{Meta, Name, ObjectKey, type_of},
        resource::{NAMESPACES, Resource},
        work::{APPLIED, Work},
    },
    decide::{
        copy::{self, Owner},
        interpret::has_finished,
    },
    runtime::{
        client::{Client, Part},
        error::{Error, Result},
        store::Store,
    },
};

/// More repairs than this, with no calm between them, mean that something in the member is fighting back.
const REPAIRS_IN_A_ROW: u32 = 5;
const CALM: Duration = Duration::from_secs(10);

/// What the member made of our last write. Its webhooks and defaults may have changed it, and that is not drift.
#[derive(Clone, Copy)]
pub struct Settled {
    result: u64,
    repairs: u32,
    at: Instant,
}

/// One manifest of one Work, and where its copy lives.
struct Site<'a> {
    member: &'a Member,
    client: &'a Client,
    copies: &'a Store<StoredCopy>,
    work: &'a Work,
    key: ObjectKey,
}

impl Member {
    /// Returns the copy, or nothing if the Work is suspended and has none.
    pub async fn apply(&self, work: &Work, manifest: &Value) -> Result<Option<(Resource, Value)>> {
        let (client, catalog) = self.reach().await?;
        let (api_version, kind) = type_of(manifest);
        let unserved = || Error::Invalid(format!("the member does not serve {kind} in {api_version}"));
        let resource = &catalog.find(api_version, kind).ok_or_else(unserved)?.resource;
        let key = ObjectKey::of(manifest);
        if key.name.name.is_empty() || resource.namespaced != key.name.is_namespaced() {
            let needs = if resource.namespaced { "a name and a namespace" } else { "a name and no namespace" };
            return Err(Error::Invalid(format!("its metadata needs {needs} in this member")));
        }
        let copies = self.copies_of(client, resource);
        let copy = Site { member: self, client, copies: &copies, work, key }.apply(manifest).await?;
        Ok(copy.map(|copy| (resource.clone(), copy)))
    }

    /// For a Work that is being deleted, which is the recorded intent. Only that Work's own copy is touched.
    pub async fn remove(&self, work: &Work, manifest: &Value) -> Result<()> {
        let (client, catalog) = self.reach().await?;
        let (key, (api_version, kind)) = (ObjectKey::of(manifest), type_of(manifest));
        self.settled.remove(&key);
        let resource = match catalog.find(api_version, kind).or(catalog.find_any_version(&key.group, kind)) {
            Some(served) if !key.name.name.is_empty() && served.resource.namespaced == key.name.is_namespaced() => {
                &served.resource
            }
            None if catalog.has_failed_in(&key.group) => {
                return Err(Error::Invalid(format!("the member's {} API cannot be reached", key.group)));
            }
            _ => return Ok(()),
        };
        self.copies_of(client, resource);
        let Some(copy) = client.get(resource, &key.name).await? else { return Ok(()) };
        match copy::owner(&copy, &work.metadata, &self.origin) {
            Owner::Current | Owner::Earlier => {}
            Owner::Namesake => self.confirm(work).await?,
            Owner::OtherWork(_) | Owner::OtherHub | Owner::Member => return Ok(()),
        }
        let meta = Meta::of(&copy);
        if self.is_losing_its_works().await? {
            return mark(client, resource, &meta, copy::set_aside).await;
        }
        if work.spec.preserve_resources_on_deletion == Some(true)
            || (*resource == NAMESPACES && self.is_leaving().await?)
        {
            mark(client, resource, &meta, copy::released).await
        } else {
            client.delete(resource, &meta).await.map(drop)
        }
    }

    /// Works that go with their namespace are no intent: the engine is about to make them all again.
    pub async fn is_losing_its_works(&self) -> Result<bool> {
        let space = self.context.hub.get(&NAMESPACES, &Name::global(execution_namespace(&self.name))).await?;
        Ok(space.is_none_or(|space| Meta::of(&space).is_deleting()) && !self.is_leaving().await?)
    }

    async fn confirm(&self, Work { metadata, .. }: &Work) -> Result<()> {
        self.works.confirm(&self.context.hub, &metadata.key(), Some(&metadata.resource_version)).await
    }

    /// A member that leaves keeps its namespaces, since deleting one would take the member's own objects with it.
    pub async fn is_leaving(&self) -> Result<bool> {
        let cluster = self.context.clusters.fetch(&self.context.hub, &Name::global(&self.name)).await?;
        Ok(cluster
            .map(|cluster| Meta::of(&cluster))
            .is_none_or(|meta| meta.is_deleting() || meta.uid != self.origin.cluster))
    }
}

pub async fn mark(client: &Client, resource: &Resource, copy: &Meta, wanted: fn(&Meta) -> Meta) -> Result<()> {
    match copy.patch_to(&wanted(copy)) {
        Some(patch) => client.patch(resource, copy, Part::Main, patch).await.map(drop),
        None => Ok(()),
    }
}

impl Site<'_> {
    async fn apply(&self, manifest: &Value) -> Result<Option<Value>> {
        let cached = self.copies.get(&self.key.name).map(|copy| copy.body.unpack());
        if self.work.spec.suspend_dispatching == Some(true) {
            return Ok(cached);
        }
        let desired = copy::desired(manifest, self.work, &self.member.origin);
        let is_first_try = Condition::find(&self.work.status.conditions, APPLIED).is_none();
        let existing = match cached {
            None if is_first_try => None,
            None => self.read().await?,
            cached => cached,
        };
        let copy = match existing {
            Some(copy) => copy,
            None => {
                if let Some(finished) = self.finished(&desired) {
                    return Ok(Some(finished));
                }
                // The copy may be gone because a replica that saw the Work's deletion before we did has removed it.
                if !is_first_try {
                    self.member.confirm(self.work).await?;
                }
                match self.client.create(&self.copies.resource, desired.clone()).await {
                    Err(error) if error.code() == Some(409) => self.read().await?.ok_or(Error::Stale)?,
                    created => return self.settle(created?, &desired, 0).map(Some),
                }
            }
        };
        self.update(copy, &desired).await.map(Some)
    }

    /// What is left of a copy that ran to its end and was then removed. To make it again would run it again.
    fn finished(&self, desired: &Value) -> Option<Value> {
        let remembered = self.member.finished.get(&self.key).map(|copy| copy.unpack());
        let is_ours = |copy: &Value| copy::Stamp::on(copy).is_some_and(|stamp| stamp.work == self.work.metadata.uid);
        remembered.filter(is_ours).or_else(|| {
            let mut reports = self.work.status.manifest_statuses.iter();
            let report = reports.find(|report| report.identifier.key() == self.key)?.status.as_ref()?;
            let mut copy = desired.clone();
            json::set(&mut copy, &["status"], report.0.clone());
            has_finished(&self.key, &report.0).then_some(copy)
        })
    }

    async fn read(&self) -> Result<Option<Value>> {
        self.client.get(&self.copies.resource, &self.key.name).await
    }

    async fn update(&self, copy: Value, desired: &Value) -> Result<Value> {
        let (resource, seen) = (&self.copies.resource, Meta::of(&copy));
        if seen.is_deleting() {
            return Err(Error::Invalid("the member is still deleting an object of this name".into()));
        }
        let owner = copy::owner(&copy, &self.work.metadata, &self.member.origin);
        self.check_right_to_write(&owner, desired).await?;
        let (actual, mut repairs) = (copy::our_part(&copy, desired), 0);
        let last = self.member.settled.get(&self.key).map(|settled| *settled);
        if owner == Owner::Current && last.is_some_and(|last| last.result == actual) {
            return Ok(copy);
        }
        let update = self.member.context.interpreter.retain(desired, &copy).await?;
        if owner == Owner::Current {
            if actual == copy::our_part(&update, desired) {
                return Ok(copy);
            }
            repairs = last.filter(|last| last.at.elapsed() < CALM).map_or(0, |last| last.repairs);
            if repairs >= REPAIRS_IN_A_ROW {
                return Err(Error::Invalid("something in the member keeps changing it back".into()));
            }
            if actual == copy::our_part(&self.client.dry_run_replace(resource, &seen, update.clone()).await?, desired) {
                self.member.settled.insert(self.key.clone(), Settled { result: actual, repairs, at: Instant::now() });
                return Ok(copy);
            }
            repairs += 1;
        }
        self.settle(self.client.replace(resource, &seen, update).await?, desired, repairs)
    }

    /// The copy was read before this check and is replaced only at that version, so older never overwrites newer.
    async fn check_right_to_write(&self, owner: &Owner, desired: &Value) -> Result<()> {
        let may_overwrite = copy::may_overwrite(desired, &self.work.metadata);
        let refusal = match owner {
            Owner::Current | Owner::Earlier => return Ok(()),
            Owner::OtherWork(other) if other.namespace == self.work.metadata.namespace => {
                let exists = self.member.works.fetch(&self.member.context.hub, other).await?.is_some();
                exists.then(|| format!("it belongs to Work {}", other.name))
            }
            Owner::Namesake => None,
            _ if may_overwrite => None,
            Owner::Member => Some("the member has its own; set conflictResolution to Overwrite to take it over".into()),
            Owner::OtherHub | Owner::OtherWork(_) => {
                Some("another hub or Cluster manages it; set conflictResolution to Overwrite to take it over".into())
            }
        };
        match refusal {
            Some(reason) => Err(Error::Invalid(reason)),
            None => self.member.confirm(self.work).await,
        }
    }

    fn settle(&self, reply: Value, desired: &Value, repairs: u32) -> Result<Value> {
        let settled = Settled { result: copy::our_part(&reply, desired), repairs, at: Instant::now() };
        self.member.settled.insert(self.key.clone(), settled);
        self.copies.record(&reply).map(|_| reply)
    }
}
