//! Finds what a step has asked for, in the cache, on the hub or from the interpreter.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{
    Pass,
    cache::Cache,
    cached::{Cached, RANK, group_terms, parent_term, rank_term},
    execute::IN_FLIGHT,
    revisions, traces,
};
use crate::{
    api::{
        binding::{AffinityGroups, Binding},
        interpreter::Dependency,
        names::{binding_names, execution_namespace, unique_name, work_names},
        object::{Meta, Name, ObjectKey, decode},
        resource::LEASES,
        time,
    },
    decide::{
        aggregate::WorkSummary,
        dependency,
        moves::living,
        reservation::Reservations,
        schedule::fleet::Peers,
        step::facts::{CopiesOf, Destination, Facts, Lookup, Need, Template},
    },
    runtime::{
        error::{Error, Result},
        store::{Store, revision},
    },
};

/// An interpreter's failure is an answer. One that is slow in coming ends the pass, and is ready for the next.
fn answer<T>(result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(Error::Stale) => Err(Error::Stale),
        other => Ok(other.map_err(|error| error.to_string())),
    }
}

/// Fails if reservations were dropped for bindings that our watch has yet to show.
/// A revision beyond that of the object that holds them is from another hub.
pub fn require_caught_up(bindings: &Store<Cached>, reservations: &Reservations, holder: &Meta) -> Result<()> {
    let unseen = bindings.progress() + 1..=revision(&holder.resource_version);
    if unseen.contains(&reservations.counted) { Err(Error::Stale) } else { Ok(()) }
}

impl Pass<'_> {
    pub async fn meet(&mut self, need: Need) -> Result<()> {
        let (host, cache, interpreter) = (self.host, self.host.cache(), self.host.interpreter());
        let Facts { key, template, answers, .. } = &mut self.facts;
        let (bindings, namespace) = (cache.bindings.of(&key.name), &key.name.namespace);
        let body = if let Lookup::Present(template) = template { &template.body } else { &Value::Null };
        match need {
            Need::Template(api_version) => return self.read_template(api_version.as_deref()).await,
            Need::BindingName => {
                let is_ours = |binding: &Cached| binding.template == *key;
                answers.binding_name = Some(free_name(bindings, binding_names(key), is_ours)?);
            }
            Need::Followers(parent) => {
                // One that has lost its binding as well still has its Works.
                let has_only_works =
                    |key: ObjectKey| cache.binding_of(&key).is_none() && living(&cache.works_of(&key)).next().is_some();
                let mut found = answer(interpreter.dependencies(body).await)?.ok().flatten().unwrap_or_default();
                found.retain(|needed| dependency::key(needed, namespace).is_some_and(has_only_works));
                // Read last, so that one whose binding another thread makes meanwhile is found either way.
                let followers = bindings.find_within(&parent_term(&parent.name), namespace);
                found.extend(followers.iter().map(|binding| as_dependency(binding)));
                answers.followers = Some(found);
            }
            Need::Profile(name) => {
                answers.profile = Some(cache.profiles.get(&Name::global(name)));
                answers.scores = cache.scores.all();
            }
            Need::Peers(groups) => self.facts.answers.peers = Some(self.peers(&groups, &[])),
            Need::GroupLeases(groups) => return self.read_group_leases(&groups).await,
            Need::Rivals(priority) => {
                let rivals = answers.rivals.insert(Vec::new());
                for store in cache.bindings.both() {
                    let ranks = store.terms_after(RANK).into_iter().filter_map(|rank| rank.parse().ok());
                    let higher = ranks.filter(|rank| *rank > priority).flat_map(|rank| store.find(&rank_term(rank)));
                    rivals.extend(higher.map(|rival| rival.shared_edges()));
                }
            }
            Need::EvictionSlot(priority) => answers.eviction_slot = Some(host.has_eviction_slot(key, priority)),
            Need::Quotas => {
                self.quota_lock = Some(cache.lock_quotas(namespace).await);
                answers.quotas = Some(cache.quotas.within(namespace));
            }
            Need::Brake => answers.brake = Some(super::brake::read_lease(host.hub()).await?),
            Need::Destinations(clusters) => {
                let destinations = destinations(cache, &self.facts, clusters)?;
                self.facts.answers.destinations.extend(destinations);
            }
            Need::Departing(dependencies, clusters) => {
                let looks: Vec<_> = dependencies.iter().map(|key| self.departing_from(key, &clusters)).collect();
                let found: Vec<Vec<_>> = stream::iter(looks).buffered(IN_FLIGHT).try_collect().await?;
                self.facts.answers.departing = Some(found.into_iter().flatten().collect());
            }
            Need::Strategy(name) => answers.strategy = Some(cache.rollouts.strategies.get(&Name::global(name))),
            Need::Found(named) => self.facts.answers.found = Some(revisions::find(host, &self.facts, &named).await?),
            Need::CopiesOf(keys) => {
                for key in keys {
                    let works =
                        cache.works_of(&key).into_iter().map(|work| (work.cluster().to_owned(), work)).collect();
                    let binding = cache.binding_of(&key).map(|binding| binding.shared_edges());
                    answers.copies_of.insert(key, CopiesOf { binding, works });
                }
            }
            Need::Revision(workload, name) => {
                let revision = revisions::load(host, &workload, &name).await?;
                answers.revisions.insert(name, revision.map(Arc::new));
            }
            Need::Packed(revision) => _ = answers.packed.insert(revision.name(), revisions::pack(&revision)),
            Need::Workload => answers.workload = Some(answer(interpreter.workload(body).await)?),
            Need::Dependencies => answers.dependencies = Some(answer(interpreter.dependencies(body).await)?),
            Need::Revised(shares) => {
                for share in shares {
                    answers.revised.insert(share, answer(interpreter.revise(body, share).await)?);
                }
            }
            Need::Restored(content) => answers.restored = Some(answer(interpreter.workload(&content.template).await)?),
            Need::RevisedContent(content, shares) => {
                for share in shares {
                    let revised = answer(interpreter.revise(&content.template, share).await)?;
                    answers.revised_contents.insert((content.digest.clone(), share), revised);
                }
            }
            Need::Scaled(work, share) => {
                let live = cache.works.fetch(host.hub(), &work.meta.key()).await?;
                let live = live.filter(|live| live["metadata"]["resourceVersion"] == work.meta.resource_version);
                let manifest = &live.ok_or(Error::Stale)?["spec"]["workload"]["manifests"][0];
                answers.scaled.insert(work.cluster().into(), answer(interpreter.revise(manifest, share).await)?);
            }
            Need::Status(copies) => {
                let now = time::format(host.now_millis() / 1000);
                answers.status = Some(answer(interpreter.aggregate_status(body, &copies, &now).await)?);
            }
        }
        Ok(())
    }

    /// The body of the very version that the pass began with.
    async fn read_template(&mut self, api_version: Option<&str>) -> Result<()> {
        let seen = self.facts.template().map(|template| &template.meta.resource_version);
        let (store, cached) = match self.host.find(&self.facts.key, api_version) {
            Lookup::Present((store, cached)) if Some(&cached.meta.resource_version) == seen => (store, cached),
            _ => return Err(Error::Stale),
        };
        let body = cached.whole(&store, self.host.hub()).await?;
        self.size = cached.size().unwrap_or_else(|| body.to_string().len());
        let mut resource = store.resource.clone();
        // A hub in memory has each template in one version, which stands for all.
        resource.api_version = api_version.map_or(resource.api_version, |version| version.to_owned().into());
        self.facts.template = Lookup::Present(Template { resource, meta: Meta::of(&body), body });
        self.templates = Some(store);
        traces::begin_change(&self.facts);
        Ok(())
    }

    /// Where the other workloads of the groups are, or by each group's reservations are about to be.
    pub fn peers(&self, groups: &AffinityGroups, reservations: &[Option<Reservations>]) -> Peers {
        let (key, terms) = (&self.facts.key, group_terms(groups));
        let blank = self.facts.answers.binding_name.as_ref().and_then(Option::as_ref).map(|name| &name.name);
        let own = self.facts.binding.as_ref().map(|binding| &binding.metadata.name).or(blank);
        let [together, apart] = [0, 1].map(|kind| {
            let bindings = self.host.cache().bindings.of(&key.name);
            let stored = terms[kind].iter().flat_map(|term| bindings.find_within(term, &key.name.namespace));
            let stored = stored.filter(|peer| !peer.meta.is_deleting());
            let mut places: BTreeMap<_, _> =
                stored.map(|peer| (peer.meta.name.clone(), peer.edges().clusters.clone())).collect();
            for (name, reservation) in reservations.get(kind).into_iter().flatten().flat_map(|it| &it.pending) {
                places.entry(name.clone()).or_default().extend_from_slice(&reservation.clusters);
            }
            places.into_iter().filter(|(name, _)| Some(name) != own).map(|(_, clusters)| clusters).collect()
        });
        Peers { together, apart }
    }

    async fn read_group_leases(&mut self, groups: &AffinityGroups) -> Result<()> {
        let (bindings, namespace) =
            (self.host.cache().bindings.of(&self.facts.key.name), &self.facts.key.name.namespace);
        let mut leases = [None, None];
        for (slot, term) in leases.iter_mut().zip(group_terms(groups)) {
            let Some(term) = term else { continue };
            let name = Name::new(namespace, unique_name("fairlead-group", &term));
            let live = self.host.hub().get(&LEASES, &name).await?;
            *slot = Some(live.map_or_else(|| Meta::named(name), |lease| Meta::of(&lease)));
        }
        let mut settled = [None, None];
        for (slot, lease) in settled.iter_mut().zip(&leases) {
            let Some(lease) = lease else { continue };
            let reservations = slot.insert(Reservations::on(lease));
            require_caught_up(bindings, reservations, lease)?;
            let peers: BTreeMap<_, _> = (reservations.pending.keys())
                .filter_map(|peer| Some((peer.clone(), bindings.get(&Name::new(namespace, peer))?)))
                .collect();
            reservations.settle(|name| peers.get(name).map_or(0, |peer| peer.meta.generation), self.facts.now());
            let revisions = peers.values().map(|peer| revision(&peer.meta.resource_version));
            reservations.counted = revisions.fold(reservations.counted, u64::max);
        }
        self.facts.answers.peers = Some(self.peers(groups, &settled));
        let both = leases.into_iter().zip(settled).filter_map(|(lease, reservations)| lease.zip(reservations));
        self.facts.answers.group_leases = Some(both.collect());
        Ok(())
    }

    /// Of `clusters`, those where a dependency has a Work that its binding does not keep there for this template.
    async fn departing_from(&self, dependency: &ObjectKey, clusters: &[String]) -> Result<Vec<(String, ObjectKey)>> {
        let (cache, hub) = (self.host.cache(), self.host.hub());
        let own = self.facts.binding.as_ref().map_or("", |binding| &binding.metadata.name);
        let mut entries = Vec::new();
        for name in binding_names(dependency) {
            let Some(live) = hub.get(&cache.bindings.namespaced.resource, &name).await? else { break };
            let binding: Binding = decode(&live)?;
            if binding.template() == *dependency {
                entries = if binding.metadata.is_deleting() { Vec::new() } else { binding.spec.required_by };
                break;
            }
        }
        let kept = dependency::required_by(&entries).remove(own).unwrap_or_default();
        let has_work = async |cluster: &String| {
            let is_its = |work: &WorkSummary| work.template == *dependency;
            let mut names = work_names(dependency, cluster).into_iter();
            let Some(name) = names.find(|name| cache.works.get(name).is_none_or(|work| is_its(&work))) else {
                return Ok(None);
            };
            Ok::<_, Error>(hub.read(&cache.works.resource, &name).await?.map(|_| (cluster.clone(), dependency.clone())))
        };
        let looks: Vec<_> = clusters.iter().filter(|cluster| !kept.contains(cluster.as_str())).map(has_work).collect();
        let found: Vec<_> = stream::iter(looks).buffered(IN_FLIGHT).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }
}

fn as_dependency(binding: &Cached) -> Dependency {
    let ObjectKey { kind, name: Name { namespace, name }, .. } = binding.template.clone();
    let api_version = binding.api_version.clone();
    Dependency { api_version, kind, namespace: Some(namespace), name: Some(name), label_selector: None }
}

/// The first of `names` that is not taken. Stale if the object itself arrived after the pass took its snapshot.
fn free_name<T: Send + Sync + 'static>(
    store: &Arc<Store<T>>,
    names: Vec<Name>,
    is_ours: impl Fn(&T) -> bool,
) -> Result<Option<Name>> {
    for name in names {
        match store.get(&name) {
            None => return Ok(Some(name)),
            Some(object) if is_ours(&object) => return Err(Error::Stale),
            Some(_) => {}
        }
    }
    Ok(None)
}

fn destinations(cache: &Cache, facts: &Facts, clusters: Vec<String>) -> Result<Vec<(String, Destination)>> {
    let with_work: HashSet<_> = facts.works.iter().map(|work| work.cluster()).collect();
    let destination = |cluster: String| {
        let namespace = cache.namespaces.get(&Name::global(execution_namespace(&cluster)));
        let is_open = namespace.is_some_and(|namespace| !namespace.meta.is_deleting())
            && facts.member(&cluster).is_some_and(|member| !member.metadata.is_deleting());
        let is_ours =
            |work: &WorkSummary| work.template == facts.key && work.is_of_a_template() && facts.is_of_a_template();
        let destination = match is_open {
            false => Destination::Closed,
            true if with_work.contains(cluster.as_str()) => Destination::Open(None),
            true => {
                let mut names = work_names(&facts.key, &cluster);
                names.retain(|name| !cache.taken_work_names.contains(name));
                Destination::Open(free_name(&cache.works, names, is_ours)?)
            }
        };
        Ok((cluster, destination))
    };
    clusters.into_iter().map(destination).collect()
}
