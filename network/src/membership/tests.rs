//! Seeded properties of merging, and what a forger gains.

use fastrand::Rng;

use super::*;

fn server(random: &mut Rng) -> Membership {
    let identity = Identity::from_bytes(&[(); 32].map(|()| random.u8(..))).unwrap();
    let (id, name) = (identity.id(), format!("site{}", random.u16(..)));
    let own = Record { stamp: 1, boot: 0, id, name, url: "http://127.0.0.1:1".into(), roles: Role::ALL.into() };
    Membership::new(identity, own).unwrap()
}

fn servers<const N: usize>(random: &mut Rng) -> [Membership; N] {
    std::array::from_fn(|_| server(random))
}

fn join(joiner: &mut Membership, inviter: &mut Membership) {
    assert!(inviter.admit(joiner.own().id, joiner.apply_to(inviter.own().id)));
    joiner.merge(&inviter.bundle());
    inviter.merge(&joiner.bundle());
}

fn rewrite(server: &mut Membership, edit: impl FnOnce(&mut Record)) {
    let mut own = server.own().clone();
    edit(&mut own);
    server.records.insert(own.id, own.signed(&server.identity));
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
            assert_eq!(server.bundle().digest(), group[0].bundle().digest(), "seed {seed}");
            assert_eq!(group[0].record(server.own().id), Some(server.own()), "seed {seed}");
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
        assert!(view.records.values().all(|record| truth.records.contains(record)), "byte {at}");
        assert!(view.admissions.values().all(|admission| truth.admissions.contains(admission)), "byte {at}");
    }
    assert!(decoded > 50);
}

#[test]
fn one_signature_attaches_nobody() {
    let [mut member, mut outsider, mut friend] = servers(&mut Rng::with_seed(2));
    join(&mut friend, &mut outsider);
    let (inside, outside) = (member.own().id, outsider.own().id);
    let before = member.bundle();
    assert!(!member.merge(&outsider.bundle()));
    for parties in [Parties { inviter: inside, joiner: outside }, Parties { inviter: outside, joiner: inside }] {
        let signature = outsider.identity.sign(&parties.claim());
        let mut forged = outsider.bundle();
        forged.admissions.push(Admission { parties, by_inviter: signature, by_joiner: signature });
        assert!(!member.merge(&forged));
    }
    assert!(!member.admit(outside, outsider.apply_to(friend.own().id)));
    assert!(!member.admit(outside, friend.apply_to(inside)));
    assert_eq!(member.bundle(), before);
}

#[test]
fn a_member_can_write_only_its_own_record_and_only_a_valid_one() {
    let [mut a, mut b, mut c] = servers(&mut Rng::with_seed(3));
    join(&mut b, &mut a);
    join(&mut c, &mut a);
    for victim in [&a, &c].map(|server| server.own().clone()) {
        let forged = Record { stamp: 9, ..victim }.signed(&b.identity);
        assert!(!a.merge(&Bundle { records: vec![forged], admissions: vec![] }));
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
    let record = a.record(b.own().id).unwrap();
    assert_eq!((record.stamp, &*record.url), (8, "http://127.0.0.1:2"));
}

#[test]
fn a_proof_holds_only_the_chain_and_convinces_a_member_that_was_away() {
    let [mut away, mut b, mut c, mut d, mut aside] = servers(&mut Rng::with_seed(5));
    join(&mut b, &mut away);
    join(&mut aside, &mut b);
    join(&mut b, &mut c);
    join(&mut d, &mut c);
    let proof = d.proof_for(away.own().id);
    assert_eq!((proof.records.len(), proof.admissions.len()), (1, 3));
    away.merge(&proof);
    assert_eq!(away.record(d.own().id), Some(d.own()));
}
