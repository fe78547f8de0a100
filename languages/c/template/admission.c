// Pods must carry a label.

#include "quarterdeck.h"

void QD(admission_subscribe)(QD(admission_subscription_t) *subscription) {
    QD(admission_rule_t) pods = {
        .operations = QD_ONE(QD(admission_operation_t), QD_CASE(ADMISSION_OPERATION_CREATE)),
        .api_groups = QD_ONE(qd_string, {0}),
        .api_versions = QD_ONE(qd_string, qd_format("v1")),
        .resources = QD_ONE(qd_string, qd_format("pods")),
    };
    *subscription = (QD(admission_subscription_t)){
        .phase = QD_CASE(ADMISSION_PHASE_VALIDATE),
        .rules = QD_ONE(QD(admission_rule_t), pods),
    };
}

bool QD(admission_review)(QD(admission_request_t) *request, QD(admission_decision_t) *decision, qd_string *error) {
    if (!request->object.is_some) {
        *error = qd_format("the request has no object");
        return false;
    }
    const char *label = qd_setting("label", "team");
    json labels = json_get(json_get(qd_json(request->object.val), "metadata"), "labels");

    *decision = (QD(admission_decision_t)){.verdict.tag = QD_CASE(ADMISSION_VERDICT_ALLOW)};
    if (!json_get(labels, label).start) {
        decision->verdict.tag = QD_CASE(ADMISSION_VERDICT_DENY);
        decision->verdict.val.deny = qd_format("pods need the label %s", label);
    }
    return true;
}
