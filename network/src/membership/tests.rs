//! Seeded properties of merging, and what a forger gains.

use dunlin_common::codec;
use dunlin_common::transport::Role;
use fastrand::Rng;

use super::*;

pub fn server(random: &mut Rng) -> Membership {
    let identity = Identity::from_bytes(&[(); 32].map(|()| random.u8(..))).unwrap();
    let own = Record {
        seat: Seat { id: identity.id(), term: 0 },
        stamp: 1,
        boot: 0,
        name: format!("site{}", random.u16(..)),
        url: "http://127.0.0.1:1".into(),
        certificate: None,
        roles: Role::ALL.into(),
        site: identity.id(),
        relay: None,
        rulings: BTreeMap::new(),
    };
    Membership::new(identity, own).unwrap()
}

fn servers<const N: usize>(random: &mut Rng) -> [Membership; N] {
    std::array::from_fn(|_| server(random))
}

fn terms(joiner: &Membership, inviter: &Membership, same_site: bool) -> Terms {
    Terms { inviter: inviter.own().seat, joiner: joiner.own().seat, site: same_site.then_some(inviter.own().site) }
}

pub fn admit(joiner: &mut Membership, inviter: &mut Membership, same_site: bool) {
    let terms = terms(joiner, inviter, same_site);
    assert!(inviter.admit(joiner.own().id(), same_site, joiner.apply(terms)));
    assert!(joiner.enter(terms, &inviter.bundle()));
    inviter.merge(&joiner.bundle());
}

fn join(joiner: &mut Membership, inviter: &mut Membership) {
    admit(joiner, inviter, false);
}

fn members(view: &Membership) -> BTreeSet<ServerId> {
    view.records().map(Record::id).collect()
}

fn keys<const N: usize>(servers: [&Membership; N]) -> BTreeSet<ServerId> {
    servers.into_iter().map(|server| server.own().id()).collect()
}

fn rewrite(server: &mut Membership, edit: impl FnOnce(&mut Record)) {
    let mut own = server.own().clone();
    edit(&mut own);
    server.keep(own.signed(&server.identity));
}

/// Servers that have joined up into one group, with restarts on the way, and the views they had.
fn history(random: &mut Rng) -> ([Membership; 5], Vec<Bundle>) {
    let mut group = servers::<5>(random);
    let mut pairs: Vec<_> = (1..group.len()).map(|joiner| [joiner, random.usize(..joiner)]).collect();
    pairs.push([4, 1]);
    random.shuffle(&mut pairs);
    let mut views = Vec::new();
    for pair in pairs {
        let [joiner, inviter] = group.get_disjoint_mut(pair).unwrap();
        // A restart from a backup can repeat a stamp.
        rewrite(joiner, |own| (own.stamp, own.boot) = (own.stamp + random.u64(0..2), random.u64(..)));
        join(joiner, inviter);
        views.push(inviter.bundle());
    }
    (group, views)
}

#[test]
fn order_and_repetition_of_merges_change_nothing() {
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let (mut group, views) = history(&mut random);
        let mut newcomer = server(&mut random);
        join(&mut newcomer, &mut group[0]);
        let mut results = Vec::new();
        for _ in 0..3 {
            let mut order: Vec<_> = views.iter().chain(&views).collect();
            random.shuffle(&mut order);
            let mut view = newcomer.clone();
            // A view of a group that is not yet known to be joined counts only when it comes again.
            while order.iter().filter(|bundle| view.merge(bundle)).count() > 0 {}
            assert_eq!(view.records().count(), 6, "seed {seed}");
            results.push(view.bundle());
        }
        assert!(results.iter().all(|result| *result == results[0]), "seed {seed}");
    }
}

#[test]
fn gossip_in_any_order_ends_in_one_view_with_every_servers_own_record() {
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let (mut group, _) = history(&mut random);
        let mut pairs: Vec<_> = (0..25).map(|pair| (pair / 5, pair % 5)).collect();
        let mut round = || {
            random.shuffle(&mut pairs);
            let merge = |&&(from, to): &&(usize, usize)| {
                let view = group[from].bundle();
                group[to].merge(&view)
            };
            pairs.iter().filter(merge).count()
        };
        assert!((0..8).any(|_| round() == 0), "seed {seed}");
        for server in &group {
            assert_eq!(server.bundle(), group[0].bundle(), "seed {seed}");
            assert_eq!(group[0].record(server.own().id()), Some(server.own()), "seed {seed}");
        }
    }
}

#[test]
fn nothing_with_a_changed_bit_is_stored() {
    let mut random = Rng::with_seed(1);
    let [mut a, mut b, mut c] = servers(&mut random);
    join(&mut b, &mut a);
    join(&mut c, &mut b);
    let truth = b.bundle();
    let mut decoded = 0;
    for _ in 0..100 {
        let mut bytes = codec::encode(&truth);
        let at = random.usize(..bytes.len());
        bytes[at] ^= 1 << random.u8(..8);
        let Ok(damaged) = codec::decode(&bytes) else { continue };
        decoded += 1;
        let mut view = a.clone();
        view.merge(&damaged);
        assert!(view.facts.values().all(|fact| truth.0.contains(fact)), "byte {at}");
    }
    assert!(decoded > 50);
}

#[test]
fn one_signature_attaches_nobody() {
    let [mut member, mut outsider, mut friend] = servers(&mut Rng::with_seed(2));
    join(&mut friend, &mut outsider);
    let (outside, before) = (outsider.own().id(), member.bundle());
    assert!(!member.merge(&outsider.bundle()));
    for terms in [terms(&member, &outsider, false), terms(&outsider, &member, false)] {
        let signature = outsider.identity.sign(&terms.claim());
        let mut forged = outsider.bundle();
        forged.0.push(Fact::Admission(Arc::new(Admission { terms, by_inviter: signature, by_joiner: signature })));
        assert!(!member.merge(&forged));
    }
    assert!(!member.admit(outside, false, outsider.apply(terms(&outsider, &friend, false))));
    assert!(!member.admit(outside, false, friend.apply(terms(&friend, &member, false))));
    assert!(!member.admit(outside, false, outsider.apply(terms(&outsider, &member, true))));
    assert_eq!(member.bundle(), before);
}

#[test]
fn a_member_can_write_only_its_own_record_and_only_a_valid_one() {
    let [mut a, mut b, mut c] = servers(&mut Rng::with_seed(3));
    join(&mut b, &mut a);
    join(&mut c, &mut a);
    for victim in [&a, &c].map(|server| server.own().clone()) {
        let forged = Record { stamp: 9, ..victim }.signed(&b.identity);
        assert!(!a.merge(&Bundle(vec![Fact::Record(forged)])));
    }
    let faults: [fn(&mut Record); 3] =
        [|own| own.name.push('\n'), |own| own.url.push('/'), |own| own.roles.push(Role::Store)];
    rewrite(&mut b, |own| own.stamp = 9);
    for fault in faults {
        let mut faulty = b.clone();
        rewrite(&mut faulty, fault);
        assert!(!a.merge(&faulty.bundle()));
    }
    assert!(a.merge(&b.bundle()));
}

#[test]
fn a_restored_server_jumps_past_its_own_later_record() {
    let [mut a, mut b] = servers(&mut Rng::with_seed(4));
    join(&mut b, &mut a);
    let mut restored = b.clone();
    rewrite(&mut b, |own| own.stamp = 7);
    a.merge(&b.bundle());
    rewrite(&mut restored, |own| own.url = "http://127.0.0.1:2".into());
    assert!(restored.merge(&a.bundle()));
    assert!(a.merge(&restored.bundle()));
    let record = a.record(b.own().id()).unwrap();
    assert_eq!((record.stamp, &*record.url), (8, "http://127.0.0.1:2"));
}

#[test]
fn a_proof_holds_only_the_chain_and_convinces_a_member_that_was_away() {
    let [mut away, mut b, mut c, mut d, mut aside] = servers(&mut Rng::with_seed(5));
    join(&mut b, &mut away);
    join(&mut aside, &mut b);
    join(&mut b, &mut c);
    join(&mut d, &mut c);
    let proof = d.proof_for(away.own().id());
    assert_eq!((proof.records().count(), proof.admissions().count()), (1, 3));
    away.merge(&proof);
    assert_eq!(away.record(d.own().id()), Some(d.own()));
}

#[test]
fn a_site_is_proved_by_admissions_and_never_by_a_claim_or_a_name() {
    let [mut first, mut second, mut third, mut liar, mut puppet] = servers(&mut Rng::with_seed(6));
    let (site, name) = (first.own().id(), first.own().name.clone());
    join(&mut liar, &mut first);
    let mut away = liar.clone();
    admit(&mut second, &mut first, true);
    admit(&mut third, &mut second, true);
    away.merge(&third.proof_for(away.own().id()));
    assert_eq!(away.site_of(third.own().id()), site);

    // The liar even takes another server into the site that it claims, and blocks in its name.
    liar.amend(|own| (own.site, own.name) = (site, name));
    liar.rule(second.own().id(), true).unwrap();
    admit(&mut puppet, &mut liar, true);
    first.merge(&third.bundle());
    first.merge(&puppet.bundle());
    for (server, site) in [(&second, site), (&third, site), (&liar, liar.own().id()), (&puppet, puppet.own().id())] {
        assert_eq!(first.site_of(server.own().id()), site);
    }
    assert_eq!(members(&first).len(), 5);
    assert!(first.check_can_move(second.own().id(), liar.own().id()).is_err());
    assert!(first.check_can_move(liar.own().id(), site).is_ok());
}

#[test]
fn a_block_takes_those_behind_it_and_holds_for_the_site_alone() {
    let [mut a, mut mate, mut bad, mut behind, mut both, mut other] = servers(&mut Rng::with_seed(7));
    admit(&mut mate, &mut a, true);
    join(&mut other, &mut a);
    join(&mut bad, &mut a);
    join(&mut behind, &mut bad);
    join(&mut both, &mut behind);
    join(&mut both, &mut other);
    a.merge(&both.bundle());
    a.rule(bad.own().id(), true).unwrap();
    assert_eq!(members(&a), keys([&a, &mate, &behind, &both, &other]));
    a.rule(both.own().id(), true).unwrap();
    mate.merge(&a.bundle());
    other.merge(&a.bundle());
    assert_eq!((members(&mate), members(&other).len()), (keys([&a, &mate, &other]), 6));

    mate.rule(bad.own().id(), false).unwrap();
    a.merge(&mate.bundle());
    assert_eq!(members(&a), keys([&a, &mate, &bad, &behind, &other]));
    a.leave();
    mate.merge(&a.card());
    assert_eq!(members(&mate), keys([&mate, &bad, &behind, &other]));
}

#[test]
fn a_blocked_server_of_the_site_can_vouch_for_nobody() {
    let [mut a, mut bad, mut puppet, mut other] = servers(&mut Rng::with_seed(8));
    admit(&mut bad, &mut a, true);
    join(&mut other, &mut a);
    a.rule(bad.own().id(), true).unwrap();
    admit(&mut puppet, &mut bad, true);
    join(&mut puppet, &mut other);
    a.merge(&other.bundle());
    assert_eq!((members(&a), a.site_of(puppet.own().id())), (keys([&a, &puppet, &other]), puppet.own().id()));
}

#[test]
fn a_bridge_that_leaves_neither_splits_its_old_group_nor_joins_it_to_its_next() {
    let [mut a, mut bridge, mut c, mut elsewhere] = servers(&mut Rng::with_seed(9));
    join(&mut bridge, &mut a);
    join(&mut c, &mut bridge);
    a.merge(&c.bundle());
    let mut restored = bridge.clone();
    bridge.leave();
    assert!(bridge.has_left(&a.proof_for(bridge.own().id())));
    join(&mut bridge, &mut elsewhere);
    a.merge(&bridge.bundle());
    bridge.merge(&a.bundle());
    assert_eq!((members(&a), members(&bridge)), (keys([&a, &c]), keys([&bridge, &elsewhere])));
    restored.merge(&a.bundle());
    assert_eq!(members(&restored), keys([&bridge]));
    join(&mut bridge, &mut c);
    a.merge(&c.bundle());
    assert_eq!(members(&a).len(), 4);
}
