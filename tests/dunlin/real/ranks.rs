//! Every kind of caller against every route.

use std::collections::BTreeSet;

use serde_json::Value;

use super::harness::Site;
use super::http::request;
use crate::in_project;

const RANKS: [&str; 5] = ["anyone", "viewer", "researcher", "operator", "admin"];

/// Written out apart from the routes themselves, so that a change to a rank has to be made twice.
/// Leaving and logging out come last, as they take no body and so really happen.
const LEAST: &str = "
    anyone POST /api/login
    viewer GET /api/session
    admin GET /api/users
    admin POST /api/users
    admin DELETE /api/users/{name}
    admin POST /api/users/{name}/role
    admin POST /api/users/{name}/links
    admin DELETE /api/users/{name}/logins
    admin GET /api/audit
    viewer GET /api/peers
    admin POST /api/tickets
    admin POST /api/join
    admin POST /api/peers
    operator GET /api/blocks
    admin POST /api/blocks
    operator GET /api/doctor
    viewer GET /api/workflows
    researcher POST /api/plan
    viewer GET /api/runs
    viewer GET /api/runs/{id}
    researcher PUT /api/runs/{id}
    researcher POST /api/runs/{id}/cancel
    researcher POST /api/runs/{id}/retry
    viewer GET /services.xml
    viewer GET /services.xsd
    viewer GET /functions/{namespace}/{name}
    viewer GET /data/{id}
    viewer GET /via/{key}/services.xml
    viewer GET /via/{key}/functions/{namespace}/{name}
    viewer GET /via/{key}/data/{id}
    viewer GET /api/value
    viewer GET /api/datasets
    admin POST /api/datasets
    viewer GET /api/dataset
    admin GET /api/indexing
    admin POST /api/unpublish
    admin GET /api/access
    admin POST /api/access
    viewer GET /api/functions
    admin POST /api/functions
    admin POST /api/leave
    viewer DELETE /api/session";

fn table() -> impl Iterator<Item = &'static str> {
    LEAST.trim().lines().map(str::trim)
}

#[test]
fn the_table_and_the_manual_list_every_route_with_its_rank() {
    let describe = |route: dunlin_web::Route| {
        format!("{} {} {}", route.rank.map_or("anyone".into(), |rank| rank.to_string()), route.method, route.path)
    };
    let routes: BTreeSet<String> = dunlin_web::routes().into_iter().map(describe).collect();
    let manual = std::fs::read_to_string(in_project("docs/http.md")).unwrap();
    let documented = manual.lines().filter_map(|line| {
        let (route, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        route.contains(" /").then(|| format!("{} {route}", rest.split(' ').next().unwrap()))
    });
    for (place, listed) in [("the table", table().map(String::from).collect()), ("the manual", documented.collect())] {
        let differences: Vec<_> = routes.symmetric_difference(&listed).collect();
        assert!(differences.is_empty(), "{place} and the routes differ in {differences:#?}");
    }
}

#[test]
fn each_route_lets_in_its_rank_and_those_above_and_nobody_else() {
    let [oxford, leeds] = ["oxford", "leeds"].map(|name| Site::start(name, "coordinator,store,processor"));
    leeds.join(&oxford);
    let mut callers: Vec<(&str, usize, Option<String>)> = vec![
        ("no token", 0, None),
        ("an empty token", 0, Some(String::new())),
        ("another server's token", 0, Some(leeds.token())),
        ("an admin of another site", 0, Some(leeds.user("an-admin", "admin").token())),
        ("a removed admin", 0, Some(oxford.user("gone", "admin").token())),
        ("the server's own token", 4, Some(oxford.token())),
    ];
    oxford.ok(&["user", "remove", "gone"]);
    callers.extend(
        (1..5).map(|rank| (RANKS[rank], rank, Some(oxford.user(&format!("an-{}", RANKS[rank]), RANKS[rank]).token()))),
    );

    let mut refusals = 0;
    for row in ["viewer GET /nowhere", "viewer PATCH /api/users"].into_iter().chain(table()) {
        let [least, method, path] = row.split(' ').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let url = format!("{}{}", oxford.url, path.replace(['{', '}'], ""));
        for (who, rank, token) in &callers {
            // Whoever is let in gets no further than a body that does not parse, or a name of nothing.
            let (status, body) = request(method, &url, token.as_deref(), if method == "GET" { "" } else { "{" });
            let context = format!("{who}, {row}: {status} {}", String::from_utf8_lossy(&body));
            match *rank {
                rank if RANKS[..=rank].contains(&least) => assert!([200, 400, 404].contains(&status), "{context}"),
                0 => assert!(status == 401 && context.contains("dunlin login"), "{context}"),
                _ => {
                    assert!(
                        status == 403 && context.contains(&format!("dunlin user role an-{who} {least}")),
                        "{context}"
                    );
                    refusals += 1;
                }
            }
            assert!(status == 200 || serde_json::from_slice::<Value>(&body).unwrap()["error"].is_string(), "{context}");
        }
    }
    let audit = oxford.json(&["audit"]);
    assert_eq!(audit.as_array().unwrap().iter().filter(|entry| entry["action"] == "request").count(), refusals);
}
