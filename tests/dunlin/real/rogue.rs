//! A member that sends what no Dunlin would, to a real server whose memory is capped.

use std::sync::Arc;

use dunlin_common::message::{ProcessorRequest, StoreRequest};
use dunlin_common::shelf::MemoryShelf;
use dunlin_common::transport::{self, Handler, Member, Request, Role, Service, Transport};
use dunlin_common::{Result, codec};
use dunlin_network::{Identity, Network, Settings};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit};

use super::harness::Site;

/// Answers every request with the same bytes.
#[derive(Default)]
struct Parrot(Mutex<Vec<u8>>);

impl Handler for Parrot {
    fn handle(self: Arc<Self>, _: Member, _: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        Box::pin(std::future::ready(self.0.lock().clone()))
    }
}

#[test]
fn forged_and_outlandish_messages_are_refused_within_a_memory_cap() {
    const HEADROOM_BYTES: u64 = 200_000_000;
    const PEAK_BYTES_MAX: u64 = 120_000_000;
    let (site, parrot) = (Site::start("oxford", "coordinator,store"), Arc::new(Parrot::default()));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (rogue, _connections) = runtime.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, shelf) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(MemoryShelf::default()));
        let settings = Settings {
            identity: Identity::generate(),
            name: "rogue".into(),
            roles: vec![Role::Processor],
            url,
            certificate: None,
            shelf,
        };
        let network = Network::open(settings).unwrap();
        let connections = network.serve(listener, parrot.clone()).unwrap();
        network.join(&site.ok(&["invite"]), true).await.unwrap();
        (network, connections)
    });
    // The allocator reserves address space ahead, so the cap is on top of that.
    let cap = Some(site.memory_bytes("VmData") + HEADROOM_BYTES);
    rustix::process::prlimit(Pid::from_raw(site.pid() as i32), Resource::Data, Rlimit { current: cap, maximum: cap })
        .unwrap();

    let oxford = rogue.members().into_iter().find(|member| member.name == "oxford").unwrap().id;
    let refusal = |request: Vec<u8>| {
        codec::decode::<Result<()>>(&runtime.block_on(rogue.call(oxford, request)).unwrap())
            .unwrap()
            .unwrap_err()
            .to_string()
    };
    let genuine =
        codec::encode(&(StoreRequest::SERVICE, StoreRequest::Contribute { user: "ann".into(), name: "tas".into() }));
    assert!(refusal(genuine.clone()).contains("may not add"));
    (0..genuine.len()).for_each(|len| assert!(refusal(genuine[..len].into()).contains("cannot be decoded")));
    for service in [Service::Store, Service::Coordinator, Service::Users] {
        for (variant, length) in (0..4u8).flat_map(|variant| [2_000_000_000, u64::MAX].map(|length| (variant, length)))
        {
            assert!(!refusal(codec::encode(&(service, variant, length, length))).is_empty());
        }
    }
    assert!(refusal(codec::encode(&(ProcessorRequest::SERVICE, 0u8))).contains("not a processor"));

    // It is the only processor, so every run starts with its description.
    site.save("one.flow", "workflow one() { return (one: 1) }");
    let document = |inner: String| format!(r#"<services url="u" export-bytes-max="1">{inner}</services>"#);
    let replies = [
        (transport::reply(Ok(Some(document("<a>".repeat(500_000) + &"</a>".repeat(500_000))))), "nested"),
        (transport::reply(Ok(Some(document(" ".repeat(5_000_000))))), "over the limit"),
        (transport::reply(Ok(Some(&document("<function name=\"f\">".into())[..50]))), "cannot be read"),
        (codec::encode(&(0u8, 1u8, 2_000_000_000u64)), "cannot be decoded"),
    ];
    for (reply, words) in replies {
        *parrot.0.lock() = reply;
        site.run_fails(&["one.flow"], &["site rogue", words]);
    }
    assert_eq!(site.json(&["peers"]).as_array().unwrap().len(), 2);
    assert!(site.memory_bytes("VmHWM") < PEAK_BYTES_MAX, "{}", site.memory_bytes("VmHWM"));
}
