// Images must be pinned by digest, so that a tag that moves cannot change what runs.

#include "quarterdeck.h"

void QD(plugin_describe)(QD(plugin_description_t) *description) {
    *description = (QD(plugin_description_t)){.version = qd_format("0.1.0"), .summary = qd_format("Images need a digest")};
}

bool QD(plugin_validate_settings)(qd_string *error) {
    *error = qd_format("it has no settings");
    return json_is(qd_settings(), "{}");
}

void QD(admission_subscribe)(QD(admission_subscription_t) *subscription) {
    QD(admission_rule_t) pods = {
        QD_ONE(QD(admission_operation_t), QD_CASE(ADMISSION_OPERATION_CREATE)),
        QD_ONE(qd_string, {0}),
        QD_ONE(qd_string, qd_format("v1")),
        QD_ONE(qd_string, qd_format("pods")),
    };
    *subscription = (QD(admission_subscription_t)){QD_CASE(ADMISSION_PHASE_VALIDATE), QD_ONE(QD(admission_rule_t), pods)};
}

static json first_unpinned(json containers) {
    for (json container; json_next(&containers, NULL, &container);) {
        json image = json_text(json_get(container, "image"));
        if (image.start && !memchr(image.start, '@', image.length)) return image;
    }
    return (json){0};
}

bool QD(admission_review)(QD(admission_request_t) *request, QD(admission_decision_t) *decision, qd_string *error) {
    (void)error;
    json spec = request->object.is_some ? json_get(qd_json(request->object.val), "spec") : (json){0};
    json image = first_unpinned(json_get(spec, "initContainers"));
    if (!image.start) image = first_unpinned(json_get(spec, "containers"));

    *decision = (QD(admission_decision_t)){.verdict.tag = QD_CASE(ADMISSION_VERDICT_ALLOW)};
    if (image.start) {
        decision->verdict.tag = QD_CASE(ADMISSION_VERDICT_DENY);
        decision->verdict.val.deny = qd_format("%.*s needs a digest, as in @sha256:...", (int)image.length, image.start);
    }
    return true;
}
