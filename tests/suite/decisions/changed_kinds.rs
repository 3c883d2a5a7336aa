//! A limit that is reloaded as another kind under the same name starts from zero.

use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    a_fair_limit_changes_kind_with_a_call_open,
    a_fair_share_of_slots_starts_from_zero,
    every_kind_starts_from_zero_after_every_other,
);

async fn a_fair_limit_changes_kind_with_a_call_open(store: StoreKind) {
    let policy = |size: &str| {
        format!("on_failure: deny\nlimits: [{{ name: guard, {size}, fair: [tenant] }}]")
    };
    let rig = Rig::start(store, &policy("concurrent: 100")).await;
    let open = rig.check("tenant=a").await;

    rig.set_policy(&policy("rate: 1000/s"));
    for call in ["tenant=a", "tenant=b", "tenant=a", "tenant=c"] {
        assert_eq!(rig.passes(6, call).await, 6, "{call}");
    }
    assert_eq!(rig.finish(&open, "").await.status, 200);
    assert_eq!(rig.metric("weir_store_errors_total").await, 0.0);
}

async fn a_fair_share_of_slots_starts_from_zero(store: StoreKind) {
    let policy = |size: &str| format!("limits: [{{ name: guard, {size}, fair: [tenant] }}]");
    let rig = Rig::start(store, &policy("rate: 1000/s")).await;
    assert_eq!(rig.passes(3, "tenant=modest").await, 3);

    // The last slots are kept for tenants within their share, which one that holds none is.
    rig.set_policy(&policy("concurrent: 100"));
    assert_eq!(rig.passes(100, "tenant=looping").await, 92);
    assert_eq!(rig.passes(8, "tenant=modest").await, 8);
}

/// The kinds in one list keep the same sort of count, so a change between them keeps it.
const KINDS: [&[&str]; 7] = [
    &["rate: 10/h", "rate: 10/h, fair: user"],
    &["concurrent: 10", "concurrent: 10, fair: user"],
    &["window: 10/h", "quota: 10/30d, overage: 5"],
    &[
        "window: 10/d, style: fixed",
        "window: 10/d, style: weighted",
    ],
    &["window: 10/h, style: fixed"],
    &["quota: 10/day, overage: 5"],
    &["quota: 10/month, outcome: { status: 401 }, block_for: 1h"],
];

async fn every_kind_starts_from_zero_after_every_other(store: StoreKind) {
    let policy = |kind: &str| {
        format!("on_failure: deny\nlimits: [{{ name: changing, per: tenant, {kind} }}]")
    };
    let mut changes = Vec::new();
    for old_kinds in KINDS {
        for new_kinds in KINDS.into_iter().filter(|kinds| *kinds != old_kinds) {
            for old in old_kinds {
                changes.extend(new_kinds.iter().map(|new| (old, new)));
            }
        }
    }

    let rig = Rig::start(store, "limits: []").await;
    for (number, (old, new)) in changes.into_iter().enumerate() {
        let call = format!("tenant=t{number} user=una");
        rig.set_policy(&policy(old));
        assert_eq!(rig.passes(3, &call).await, 3, "{old}");
        rig.set_policy(&policy(new));
        let first = rig.check(&call).await;
        assert_eq!(first.status, 200, "{old}, then {new}: {first:?}");
        assert_eq!(first.left("changing"), 9, "{old}, then {new}");
    }
}
