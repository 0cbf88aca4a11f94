//! Finding one's way about the page.

use serde_json::json;

use super::{HOSTILE, NAMES, Scene};
use crate::harness::{eventually, objects::*};

pub fn the_stuck_come_first_and_the_view_is_live(scene @ Scene { browser, shop, .. }: &Scene) {
    scene.visit("");
    browser.expect("h2 small", json!(["2 of 2 ready", "57 in all, 1 stuck"]));
    browser.expect("#workloads tr:first-child td:nth-child(-n+2)", json!(["Stuck", "shop/web"]));
    eventually("each replica's shards", [64, 64], || {
        [".shards .colour0", ".shards .colour1"].map(|it| browser.count(it))
    });
    assert_eq!(browser.count(NAMES), 50);
    browser.click("#workloads a[rel=next]");
    browser.expect("#workloads nav span", json!(["51–57 of 57"]));

    browser.fill("#search", "WEB deploy");
    browser.expect(NAMES, json!(["shop/web"]));
    shop.patch("PropagationPolicy/nowhere", placed_on(&[1]));
    browser.expect("#workloads tr:first-child td:first-child", json!(["Unhealthy"]));
    shop.roll_out(1, "web", 1);
    browser.expect("#workloads h2 small", json!(["57 in all, 0 stuck"]));
    assert_eq!(scene.open.call("POST", "/view/fleet", &json!({})).0, 405);
}

pub fn names_stay_text(Scene { browser, .. }: &Scene) {
    browser.fill("#search", "<img");
    browser.expect(NAMES, json!([format!("shop-eu/{HOSTILE}")]));
    assert_eq!(browser.count("img"), 0);
    browser.click("#workloads td a");
    browser.expect("#explanation h2", json!([format!("Role shop-eu/{HOSTILE}")]));
    browser.expect_words("#explanation tr", &["member2", "applied"]);
    assert_eq!(browser.count("img"), 0);
}

pub fn filters_are_exact_and_in_the_address(scene @ Scene { browser, .. }: &Scene) {
    for (filter, shown) in [
        ("namespace=shop", "51–56 of 56"),
        ("cluster=member", "None to show."),
        ("q=shop", "51–56 of 56"),
        ("namespace=sho", "None to show."),
        ("kind=configmap", "51–55 of 55"),
        ("kind=Config", "None to show."),
        ("state=Applied", "51–57 of 57"),
        ("state=Stuck", "None to show."),
    ] {
        scene.visit(&format!("{filter}&workloads=1"));
        browser.expect("#workloads nav span, #workloads p", json!([shown]));
    }
    assert_eq!(browser.read("#filters select", "value"), json!(["Stuck"]));
    scene.visit("");
    browser.fill("#filters [name=cluster]", "member2");
    browser.expect(NAMES, json!([format!("shop-eu/{HOSTILE}")]));
    browser.expect(".card h3 a", json!(["member2"]));
    assert_eq!(browser.run("return location.hash"), "#cluster=member2");
}

pub fn place_and_focus_are_kept(scene @ Scene { browser, shop, .. }: &Scene) {
    const PLACE: &str =
        "const it = document.activeElement; return [it.textContent, Math.round(it.getBoundingClientRect().top)]";
    scene.visit("kind=ConfigMap");
    browser.expect("#workloads nav span", json!(["1–50 of 55"]));
    browser.run("document.querySelector('a[href$=map40]').focus()");
    let place = browser.run(PLACE);
    assert!(place[0] == "shop/map40" && browser.run("return scrollY > 500") == true, "{place}");
    shop.create(config_map("zero", "1"));
    browser.expect("#workloads h2 small, #workloads nav span", json!(["58 in all, 0 stuck", "1–50 of 56"]));
    assert_eq!(browser.run(PLACE)[0], place[0]);
    for back in ["document.getElementById('back').click()", "history.back()"] {
        let place = browser.run(PLACE);
        browser.run("document.activeElement.click()");
        browser.expect("#explanation h2", json!(["ConfigMap shop/map40"]));
        browser.run(back);
        eventually("the place", place, || browser.run(PLACE));
    }
}

pub fn a_trace_is_linked(Scene { browser, shop, .. }: &Scene) {
    let trace = "0af7651916cd43dd8448eb211c80319c";
    let change = json!({"at": i64::MAX, "parent": format!("00-{trace}-b7ad6b7169203331-01")}).to_string();
    shop.patch("ResourceBinding/web-deployment", annotated("fairlead.dev/change", change));
    for (field, text) in [("kind", "deploy"), ("namespace", "shop"), ("name", "web")] {
        browser.fill(&format!("#ask [name={field}]"), text);
    }
    browser.click("#ask button");
    eventually("the link", json!([format!("https://traces.example/{trace}")]), || browser.read("#trace", "href"));
}

/// The browser's window cannot be made this narrow, so the document is.
pub fn it_fits_a_phone(scene @ Scene { browser, .. }: &Scene) {
    let outside = "document.documentElement.style.width = '320px';
        const isOut = (it) => it.getBoundingClientRect().right > 321 || (it.matches('section') && it.scrollWidth > it.clientWidth);
        const found = [...document.querySelectorAll('body *')].filter(isOut).map((it) => it.outerHTML.slice(0, 80));
        document.documentElement.style.width = '';
        return found";
    for (view, part) in [("", "#holds code"), ("kind=deploy&namespace=shop&name=web", "#explanation td")] {
        scene.visit(view);
        browser.expect_words(part, &[]);
        assert_eq!(browser.run(outside), json!([]), "{view}");
    }
}
