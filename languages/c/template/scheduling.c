// A node with the label is kept for pods with the same value. The emptiest node is best.

#include "quarterdeck.h"

// The number that the pod's own value has in the label's column, or 0.
static uint32_t own_id(const quarterdeck_policy_types_pod_t *pod, qd_string key) {
    uint32_t id = 0;
    for (size_t at = 0; at < pod->labels.len; at++) {
        if (json_is(qd_json(pod->labels.ptr[at].key), (const char *)key.ptr)) {
            return quarterdeck_policy_candidates_label_id(&key, &pod->labels.ptr[at].value, &id) ? id : 0;
        }
    }
    return 0;
}

bool QD(scheduling_place)(QD(scheduling_pod_t) *pod, uint32_t count, QD(scheduling_placement_t) *placement, qd_string *error) {
    (void)error;
    qd_string key = qd_format("%s", qd_setting("label", "team")), cpu = qd_format("cpu");
    quarterdeck_policy_candidates_list_value_id_t owners;
    project_list_s64_t offered, left;
    quarterdeck_policy_candidates_label_column(&key, &owners);
    quarterdeck_policy_candidates_allocatable(&cpu, &offered);
    quarterdeck_policy_candidates_free(&cpu, &left);

    uint32_t ours = own_id(pod, key);
    uint16_t *scores = qd_allocate(count * sizeof *scores);
    QD(scheduling_rejection_t) kept = {qd_format("it is kept for other pods"), {qd_allocate(count * sizeof count), 0}};
    for (uint32_t node = 0; node < count; node++) {
        if (owners.ptr[node] != 0 && owners.ptr[node] != ours) kept.nodes.ptr[kept.nodes.len++] = node;
        if (left.ptr[node] > 0) scores[node] = (uint16_t)(10000 * left.ptr[node] / offered.ptr[node]);
    }
    *placement = (QD(scheduling_placement_t)){.rejections = QD_ONE(QD(scheduling_rejection_t), kept), .scores = {scores, count}};
    return true;
}
