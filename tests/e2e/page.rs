//! The fleet page, in a real browser.

mod access;
mod browser;
mod explaining;
mod incidents;
mod reading;

use std::path::Path;

use fairlead::local::free_port;
use serde_json::{Value, json};

use self::browser::Browser;
use crate::harness::{
    api::Api,
    eventually,
    objects::*,
    world::{FAIRLEAD, Space, World},
};

const HOSTILE: &str = "<img src=x onerror=\"document.title='pwned'\">&kind=#";
const NAMES: &str = "#workloads td:nth-child(2)";

/// One fleet and one browser serve for all the steps, which depend on their order.
struct Scene<'a> {
    world: &'a World,
    browser: Browser,
    /// The page that asks for no token.
    open: Api,
    /// 55 ConfigMaps and a Deployment, on member1.
    shop: Space<'a>,
    /// One Role, on member2.
    other: Space<'a>,
}

/// A replica that has no shards, and only serves the page.
fn serve(world: &World, name: &str, kubeconfig: &str, flags: &[&str]) -> Api {
    let (address, processes) = (format!("127.0.0.1:{}", free_port().unwrap()), &world.fleet.processes);
    let args = [&["run", "--roles=api", "--kubeconfig", kubeconfig, "--listen", &address], flags].concat();
    processes.start(name, Path::new(FAIRLEAD), &args.into_iter().map(String::from).collect::<Vec<_>>()).unwrap();
    let page = Api::new(name, &format!("http://{address}"), "", processes.dir());
    eventually("the page", 200, || page.call("GET", "/", &Value::Null).0);
    page
}

impl Scene<'_> {
    fn visit(&self, view: &str) {
        self.browser.open(&format!("{}/#{view}", self.open.url));
    }
}

#[test]
fn the_page_shows_the_fleet_as_it_is_and_each_user_only_their_own() {
    let world = &World::running(2, &["a", "b"], &["--cluster-status-update-frequency=1s"]);
    let (shop, other) = (world.space_named("shop"), world.space_named("shop-eu"));
    shop.create(policy("maps", "ConfigMap", &[1]));
    (0..55).for_each(|n| drop(shop.create(config_map(&format!("map{n:02}"), "1"))));
    shop.create(policy("nowhere", "Deployment", &[9]));
    shop.create(deployment("web", 1));
    let labelled_roles = selector("Role").with(json!({"labelSelector": {"matchLabels": {"goes": "yes"}}}));
    other.create(policy("roles", "Role", &[2]).with(selecting(&[labelled_roles])));
    other.create(object("Role", HOSTILE).with(labelled("goes", "yes")));
    let open = serve(world, "open", "hub.kubeconfig", &["--trace-url=https://traces.example/{}"]);
    let scene = &Scene { world, browser: Browser::start(world), open, shop, other };

    reading::the_stuck_come_first_and_the_view_is_live(scene);
    reading::names_stay_text(scene);
    reading::filters_are_exact_and_in_the_address(scene);
    reading::place_and_focus_are_kept(scene);
    reading::a_trace_is_linked(scene);
    access::a_token_shows_what_it_may_read(scene);
    incidents::a_fault_of_the_hub_is_not_a_missing_right(scene);
    incidents::what_waits_is_shown_with_its_command(scene);
    reading::it_fits_a_phone(scene);
    incidents::a_frozen_server_is_noticed(scene);
    incidents::a_dead_members_workloads_come_first(scene);
    incidents::old_data_is_called_old(scene);
}
