//! What a pod or a node says about being moved, in the words of Cluster Autoscaler and Karpenter.

use quarterdeck_cluster::Pod;
use serde_json::Value;

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const DO_NOT_EVICT: &str = "karpenter.sh/do-not-evict";

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// Karpenter also takes a duration, which counts as `true` here.
fn first_set(object: &Value, keys: [&'static str; 2]) -> Option<&'static str> {
    keys.into_iter().find(|key| annotation(object, key).is_some_and(|it| it != "false"))
}

pub(super) fn of_node(node: &Value) -> Option<String> {
    first_set(node, [SCALE_DOWN_DISABLED, DO_NOT_DISRUPT])
        .map(|key| format!("it has the annotation {key}"))
}

/// The end of a sentence about the pod.
pub(super) fn of_pod(pod: &Pod, json: &Value) -> Option<String> {
    let safe_volumes = Vec::from_iter(
        annotation(json, SAFE_VOLUMES).unwrap_or_default().split(',').map(str::trim),
    );
    let is_local = |it: &&Value| {
        let is_on_disk = it["hostPath"].is_object()
            || it["emptyDir"].is_object() && it["emptyDir"]["medium"] != "Memory";
        is_on_disk && !safe_volumes.iter().any(|name| it["name"] == *name)
    };
    let local = json["spec"]["volumes"].as_array().into_iter().flatten().find(is_local);
    match (first_set(json, [DO_NOT_DISRUPT, DO_NOT_EVICT]), annotation(json, SAFE_TO_EVICT)) {
        (Some(key), _) => Some(format!("has the annotation {key}")),
        _ if pod.gang.is_some() => Some("belongs to a gang".into()),
        (_, Some("true")) => None,
        (_, Some(_)) => Some(format!("has the annotation {SAFE_TO_EVICT}")),
        _ if !pod.is_service => Some("has no ReplicaSet or StatefulSet to replace it".into()),
        _ => local.map(|it| format!("has the local volume {}", it["name"])),
    }
}

#[cfg(test)]
mod tests {
    use quarterdeck_cluster::{Key, MIN_MEMBER};
    use serde_json::json;

    use super::*;

    fn why(owner: &str, annotations: &Value, volume: &Value) -> Option<String> {
        let owners = [
            json!({"apiVersion": "apps/v1", "kind": owner, "name": "a", "uid": "1", "controller": true}),
        ];
        let json = json!({"metadata": {"annotations": annotations, "ownerReferences": owners}, "spec": {"volumes": [volume]}});
        of_pod(&Pod::parse(Key::new(Some("team"), "a"), &json.to_string()).unwrap(), &json)
    }

    #[test]
    fn only_a_pod_that_loses_nothing_is_moved() {
        let (none, disk) = (json!({}), json!({"name": "cache", "emptyDir": {}}));
        assert_eq!(why("ReplicaSet", &none, &none), None);
        assert_eq!(why("StatefulSet", &none, &json!({"emptyDir": {"medium": "Memory"}})), None);
        assert_eq!(why("ReplicaSet", &json!({SAFE_VOLUMES: "logs, cache"}), &disk), None);
        assert_eq!(why("Job", &json!({SAFE_TO_EVICT: "true"}), &disk), None);
        for (owner, annotations, volume, end) in [
            ("Job", none.clone(), &none, "to replace it"),
            ("ReplicaSet", none.clone(), &disk, "volume \"cache\""),
            ("ReplicaSet", json!({SAFE_TO_EVICT: "false"}), &none, SAFE_TO_EVICT),
            (
                "ReplicaSet",
                json!({SAFE_TO_EVICT: "true", DO_NOT_DISRUPT: "true"}),
                &none,
                DO_NOT_DISRUPT,
            ),
            ("Job", json!({SAFE_TO_EVICT: "true", MIN_MEMBER: "2"}), &none, "a gang"),
        ] {
            assert!(why(owner, &annotations, volume).unwrap().ends_with(end), "{end}");
        }
    }
}
